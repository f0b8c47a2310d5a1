"""Weight matrices under autograd whose products cost time proportional to the sparse entries.

Float32 products on the CPU use the Numba kernels. Other devices and dtypes use PyTorch's
operations, which are also the tests' reference.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function

from reflectrec.arrays import Array
from reflectrec.ops import dense, sparse
from reflectrec.ops.csr import CSRMatrix


def uses_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def convert_to_array(tensor: Tensor) -> Array:
    """Return `tensor` as a NumPy array, which shares its memory if it is contiguous on the CPU."""
    return tensor.detach().cpu().contiguous().numpy()


class EmbeddingTable(nn.Module):
    """A weight matrix with one row for each column of the data.

    Its gradient is `entries.T @ vectors`, for a batch's sparse entries and dense vectors. If an
    optimizer has set `gradient_factors` to a list, the backward pass appends those two factors to
    it instead of multiplying them, and the optimizer forms each gradient row during its update.
    """

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.gradient_factors: list[tuple[CSRMatrix, Array]] | None = None

    def embed_bags(self, rows: CSRMatrix, values: Tensor | None = None) -> Tensor:
        """Return `rows @ weight`. Differentiable `values`, if passed, replace `rows.values`."""
        if values is None:
            values = torch.from_numpy(rows.values).to(self.weight)
        if uses_kernels(self.weight):
            return _EmbedBags.apply(self.weight, values, rows, self)
        return nn.functional.embedding_bag(
            self._convert_indices(rows.indices),
            self.weight,
            self._convert_indices(rows.indptr),
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )

    def compute_sampled_products(self, codes: Tensor, entries: CSRMatrix) -> Tensor:
        """Return `codes @ weight.T` at `entries` only, as one value per entry."""
        if uses_kernels(self.weight):
            return _SampledProducts.apply(self.weight, codes, entries, self)
        if len(entries) * entries.column_count < len(entries.indices) * codes.shape[1]:
            # The dense product is smaller than a pair of vectors for each entry.
            row_offsets = entries.row_indices.astype(np.int64) * entries.column_count
            return gather_rows((codes @ self.weight.T).ravel(), row_offsets + entries.indices)
        vectors = nn.functional.embedding(self._convert_indices(entries.indices), self.weight)
        entry_codes = nn.functional.embedding(self._convert_indices(entries.row_indices), codes)
        return (entry_codes * vectors).sum(dim=1)

    def select_rows(self, indices: Array) -> Tensor:
        """Return `weight[indices]`."""
        ones = np.ones(len(indices), dtype=np.float32)
        indptr = np.arange(len(indices) + 1)
        one_hot = CSRMatrix(indptr, indices.astype(np.int32), ones, len(self.weight))
        return self.embed_bags(one_hot)

    def compute_gram(self, other: EmbeddingTable) -> Tensor:
        """Return `weight.T @ other.weight`."""
        if other is self and uses_kernels(self.weight):
            return _Gram.apply(self.weight)
        return matmul(self.weight.T, other.weight)

    def compute_gradient(self, entries: CSRMatrix, vectors: Array) -> Tensor | None:
        """Return `entries.T @ vectors`, or None after appending both to `gradient_factors`."""
        if self.gradient_factors is None:
            return torch.from_numpy(sparse.multiply_dense(sparse.transpose(entries), vectors))
        self.gradient_factors.append((entries, vectors))
        return None

    def _convert_indices(self, indices: Array) -> Tensor:
        return torch.from_numpy(indices).to(self.weight.device).long()


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`. NumPy's BLAS is up to three times as fast as PyTorch's on AMD CPUs."""
    return _Matmul.apply(left, right) if uses_kernels(left) else left @ right


def gather_rows(tensor: Tensor, row_indices: Array) -> Tensor:
    """Return `tensor[row_indices]`, with a fast and deterministic backward pass on the CPU."""
    return tensor.index_select(0, torch.from_numpy(row_indices).to(tensor.device).long())


class _EmbedBags(Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, values: Tensor, rows: CSRMatrix, table: EmbeddingTable
    ) -> Tensor:
        ctx.rows, ctx.table = rows.with_values(convert_to_array(values)), table
        return torch.from_numpy(sparse.multiply_dense(ctx.rows, convert_to_array(weight)))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        vectors, grad_values = convert_to_array(grad_output), None
        if ctx.needs_input_grad[1]:
            weight = convert_to_array(ctx.table.weight)
            products = sparse.compute_sampled_products(vectors, weight, ctx.rows)
            grad_values = torch.from_numpy(products)
        return ctx.table.compute_gradient(ctx.rows, vectors), grad_values, None, None


class _SampledProducts(Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, codes: Tensor, entries: CSRMatrix, table: EmbeddingTable
    ) -> Tensor:
        ctx.codes, ctx.entries, ctx.table = convert_to_array(codes), entries, table
        products = sparse.compute_sampled_products(ctx.codes, convert_to_array(weight), entries)
        return torch.from_numpy(products)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        entries = ctx.entries.with_values(convert_to_array(grad_output))
        weight = convert_to_array(ctx.table.weight)
        grad_codes = torch.from_numpy(sparse.multiply_dense(entries, weight))
        return ctx.table.compute_gradient(entries, ctx.codes), grad_codes, None, None


class _Matmul(Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _multiply_tensors(left, right)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), needs_grad = ctx.saved_tensors, ctx.needs_input_grad
        grad_left = _multiply_tensors(grad_output, right.T) if needs_grad[0] else None
        if needs_grad[1] and not right.is_contiguous():
            # In the memory layout of `right`, to avoid a copy.
            return grad_left, _multiply_tensors(grad_output.T, left).T
        return grad_left, _multiply_tensors(left.T, grad_output) if needs_grad[1] else None


class _Gram(Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.from_numpy(dense.compute_gram(convert_to_array(weight)))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return _multiply_tensors(ctx.saved_tensors[0], grad_output + grad_output.T)


def _multiply_tensors(left: Tensor, right: Tensor) -> Tensor:
    return torch.from_numpy(dense.matmul(left.detach().numpy(), right.detach().numpy()))
