"""CRANet's ranking loss: mask part of each history, and predict the positive items in that part."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models import signals
from reflectrec.models.autoencoder.encoding import LengthNormalization
from reflectrec.models.autoencoder.inputs import sample_bernoulli
from reflectrec.models.autoencoder.parameters import convert_to_arrays
from reflectrec.models.baselines.scorer import PopularityRanker
from reflectrec.models.cranet.config import CRANetConfig
from reflectrec.models.cranet.parameters import CRANetwork
from reflectrec.models.cranet.scorer import CRANetRanker, encode_history
from reflectrec.models.training_data import TrainingData, is_positive
from reflectrec.ops import sparse
from reflectrec.ops.backend import convert_like
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.embedding import convert_to_array, gather_rows, matmul
from reflectrec.ops.spectral import compute_truncated_svd, normalize_by_degree

_MASKED_LOGIT = -1e4
_SPECTRAL_EMBEDDING_NORM = 2.5


class RankingNetwork(CRANetwork):
    def __init__(
        self, config: CRANetConfig, training_data: TrainingData, rng: np.random.Generator
    ) -> None:
        pairs, threshold = training_data.train, training_data.positive_threshold
        histories, uses_ratings = pairs.to_csr("user"), signals.has_rating_variance(pairs.ratings)
        inputs = signals.encode_pairs(histories, pairs.group_strengths("user"), uses_ratings)
        super().__init__(config, "user", inputs, rng, pairs.n_items)
        self.uses_ratings, self.positive_threshold = uses_ratings, threshold
        self.length_normalization = LengthNormalization(config.length_power or 0, length=1.0)
        popularity = PopularityRanker.from_interactions(pairs, threshold)
        counts = popularity.positive_counts.astype(np.float64) + 1
        # The square root flattens the distribution, so that rare items are negatives too.
        self.sampling_probabilities = np.sqrt(counts) / np.sqrt(counts).sum()
        with torch.no_grad():
            self.output_bias.add_(
                convert_like(np.log(counts / (pairs.n_users + 2)), self.output_bias)
            )
            if config.start == "spectral":
                self._initialize_from_svd(histories, rng)

    def compute_ranking_loss(
        self, pairs: Interactions, user_indices: Array, rng: np.random.Generator
    ) -> Tensor:
        """Return the summed loss of `user_indices`. Items in a history are never negatives."""
        extra_values = [] if (values := pairs.group_strengths("user")) is None else [values]
        histories, *extras = sparse.select_rows(pairs.to_csr("user"), user_indices, *extra_values)
        strengths = extras[0].values if extras else None
        keep_probability = 1 - (self.config.dropout or 0)
        is_visible = sample_bernoulli(rng, len(histories.indices), keep_probability)
        inputs = signals.encode_pairs(
            sparse.select_entries(histories, is_visible),
            None if strengths is None else strengths[is_visible],
            self.uses_ratings,
        )
        codes = encode_history(self.encoder, inputs, keep_probability)
        visible_weight = (self.config.visible_weight or 0) if keep_probability < 1 else 1
        is_target = is_positive(histories.values, self.positive_threshold)
        entry_weights = np.where(is_visible, visible_weight, 1) * is_target
        entry_weights = entry_weights if strengths is None else entry_weights * strengths
        targets = sparse.select_entries(histories.with_values(entry_weights), entry_weights > 0)
        positives, weights = self.decode(codes, targets), convert_like(targets.values, codes)
        items, importance_weights = self._sample_negatives(rng)
        if self.config.loss == "sigmoid":
            losses = softplus(self._score_negatives(codes, items, histories, np.zeros(len(items))))
            item_weights = convert_like(importance_weights, codes)
            return softplus(-positives) @ weights + losses.sum(dim=0) @ item_weights
        # Sampled softmax: each positive against all negatives, weighted by history_length ** -0.5.
        negatives = self._score_negatives(codes, items, histories, np.log(importance_weights))
        negative_logsumexp = negatives.logsumexp(dim=1)
        length_weights = np.repeat(histories.row_lengths.clip(1) ** -0.5, targets.row_lengths)
        losses = softplus(gather_rows(negative_logsumexp, targets.row_indices) - positives)
        return losses @ (weights * convert_like(length_weights, codes))

    def export_ranker(self, copy: bool = True) -> CRANetRanker:
        outputs = np.column_stack(
            [convert_to_array(self.decoder.weight), convert_to_array(self.output_bias)]
        )
        return CRANetRanker(convert_to_arrays(self.encoder, None, copy), self.uses_ratings, outputs)

    def _initialize_from_svd(self, histories: CSRMatrix, rng: np.random.Generator) -> None:
        """Set V and W to the items' singular vectors, since rare items get too few gradients."""
        rank = self.decoder.weight.shape[1]
        embeddings = compute_truncated_svd(normalize_by_degree(histories), rank, rng, 3).right
        embeddings[:, :1] = 0  # the first singular vector is only popularity
        norms = np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-6
        embeddings *= _SPECTRAL_EMBEDDING_NORM / norms
        for table in self.projection, self.decoder:
            table.weight[: len(embeddings), : embeddings.shape[1]] = torch.from_numpy(embeddings)

    def _sample_negatives(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the negative items that the batch shares, and their importance weights."""
        sample_size, item_count = self.config.sampled_outputs or 0, len(self.sampling_probabilities)
        if sample_size >= item_count:
            return np.arange(item_count), np.ones(item_count)
        # Systematic sampling, whose sample is never empty.
        probabilities = np.minimum(sample_size * self.sampling_probabilities, 1)
        items = np.flatnonzero(np.diff(np.floor(probabilities.cumsum() + rng.random()), prepend=0))
        return items, 1 / probabilities[items]

    def _score_negatives(
        self, codes: Tensor, items: Array, histories: CSRMatrix, offsets: Array
    ) -> Tensor:
        """Return users × `items` logits plus `offsets`, with each history's items masked."""
        is_whole_catalog = len(items) == histories.column_count
        outputs = self.decoder.weight if is_whole_catalog else self.decoder.select_rows(items)
        logits = matmul(codes, outputs.T) + (
            gather_rows(self.output_bias, items) + convert_like(offsets, codes)
        )
        item_columns = np.full(histories.column_count, -1)
        item_columns[items] = np.arange(len(items))
        columns = item_columns[histories.indices]
        seen_entries = histories.row_indices[columns >= 0].astype(np.int64), columns[columns >= 0]
        with torch.no_grad():  # a masked logit has no gradient
            logits[tuple(map(torch.from_numpy, seen_entries))] = _MASKED_LOGIT
        return logits
