"""The mean of many sampled rating matrices, stored as one pair of low-rank factors."""

from dataclasses import dataclass, field

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops import dense
from reflectrec.ops.spectral import compute_principal_axes


@dataclass
class PosteriorMean:
    """Σ p·qᵀ over the samples, whose factors are concatenated and periodically truncated.

    The truncation keeps the `max_rank` largest singular values, with each row weighted by its
    rating count. Every sequence of two has the users at index 0 and the items at index 1.
    """

    rating_counts: tuple[Array, Array]
    max_rank: int
    sample_count: int = 0
    factor_blocks: tuple[list[Array], list[Array]] = field(default_factory=lambda: ([], []))
    bias_sums: list[Array] = field(default_factory=list)

    def add_sample(self, user_vectors: Array, item_vectors: Array) -> None:
        """Add one sample. Each vector has its factors, then its bias."""
        sample = user_vectors, item_vectors
        self.bias_sums = self.bias_sums or [np.zeros(len(vectors)) for vectors in sample]
        for index, vectors in enumerate(sample):
            self.factor_blocks[index].append(vectors[:, :-1] * self._compute_row_weights(index))
            self.bias_sums[index] += vectors[:, -1]
        self.sample_count += 1
        if sum(block.shape[1] for block in self.factor_blocks[0]) >= 2.5 * self.max_rank:
            self._truncate_rank()

    def compute_embeddings(self, mean_rating: float) -> tuple[Array, Array]:
        """Return user and item vectors whose dot products are the mean predictions."""
        self._truncate_rank()
        users, items = (
            blocks[0] / self._compute_row_weights(index) / self.sample_count**0.5
            for index, blocks in enumerate(self.factor_blocks)
        )
        user_bias, item_bias = (
            (total / self.sample_count).astype(np.float32) for total in self.bias_sums
        )
        return (
            np.column_stack([users, user_bias + np.float32(mean_rating), np.ones_like(user_bias)]),
            np.column_stack([items, np.ones_like(item_bias), item_bias]),
        )

    def export_arrays(self) -> dict[str, Array]:
        if not self.sample_count:
            return {}
        arrays = [np.hstack(blocks) for blocks in self.factor_blocks] + self.bias_sums
        arrays_by_name = {str(index): array for index, array in enumerate(arrays)}
        return {"samples": np.array(self.sample_count)} | arrays_by_name

    def restore_arrays(self, arrays: dict[str, Array]) -> None:
        if "samples" in arrays:
            self.sample_count = int(arrays["samples"])
            self.factor_blocks = [arrays["0"]], [arrays["1"]]
            self.bias_sums = [arrays["2"], arrays["3"]]

    def _compute_row_weights(self, index: int) -> Array:
        return np.sqrt(self.rating_counts[index] + 5, dtype=np.float32)[:, None]

    def _truncate_rank(self) -> None:
        factors = [np.hstack(blocks) for blocks in self.factor_blocks]
        # With users = Q·rootᵀ for orthonormal Q, the product has the singular values of items·root.
        singular_values, axes = compute_principal_axes(factors[0])
        root = (axes * singular_values).astype(np.float64)
        eigenvalues, rotation = np.linalg.eigh(root.T @ dense.compute_gram(factors[1]) @ root)
        is_significant = eigenvalues > 1e-10 * eigenvalues.max(initial=0)
        selected_indices = np.flatnonzero(is_significant)[::-1][: self.max_rank]
        rotation, scales = rotation[:, selected_indices], eigenvalues[selected_indices] ** 0.25
        projections = (axes / singular_values) @ rotation * scales, root @ rotation / scales
        for blocks, matrix, projection in zip(
            self.factor_blocks, factors, projections, strict=True
        ):
            blocks[:] = [dense.matmul(matrix, projection.astype(np.float32))]
