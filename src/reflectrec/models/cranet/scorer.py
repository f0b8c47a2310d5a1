"""CRANet's trained ranking head. Its rating head is a `FactorPredictor`."""

from dataclasses import dataclass, replace

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.autoencoder.encoding import EmbeddingMatrix, Encoder
from reflectrec.models.cranet.network import ReflectiveEncoder
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import MatrixRanker
from reflectrec.models.signals import encode_pairs
from reflectrec.ops.backend import ArrayOrTensor
from reflectrec.ops.csr import CSRMatrix
from reflectrec.serialization.base import declare_array


def encode_history(
    encoder: Encoder, inputs: CSRMatrix, keep_probability: float = 1.0
) -> ArrayOrTensor:
    """Return each history's hidden code minus 0.5, which only moves part of W·code into b."""
    return encoder(inputs, keep_probability) - 0.5


@dataclass(frozen=True)
class CRANetRanker(MatrixRanker, kind="code-ranker"):
    """scores = W·code(history) + b."""

    encoder: ReflectiveEncoder
    uses_ratings: bool
    outputs: Array = declare_array(half=True)  # W, with b as its last column

    def score_items(self, queries: QueryBatch) -> Array:
        codes, outputs = self.get_embeddings(queries)
        return codes @ outputs.T

    def get_embeddings(self, queries: QueryBatch) -> tuple[Array, Array]:
        inputs = encode_pairs(queries.matrix, queries.strengths, self.uses_ratings)
        codes = encode_history(self.encoder, inputs)
        return np.column_stack([codes, np.ones(len(codes), dtype=np.float32)]), self.outputs

    def select_items(self, item_indices: Array, pairs: Interactions) -> CRANetRanker:
        """Return this head for only `item_indices`, given all users' `pairs` of those items."""
        columns = item_indices
        if self.uses_ratings:
            columns = np.append(item_indices, item_indices + len(self.outputs))
        encoder = replace(
            self.encoder, projection=EmbeddingMatrix(self.encoder.projection.weight[columns])
        )
        if encoder.reflection == "untied":
            encoder = replace(
                encoder,
                reflection_weight=EmbeddingMatrix(encoder.reflection_weight.weight[columns]),
            )
        inputs = encode_pairs(
            pairs.to_csr("user"), pairs.group_strengths("user"), self.uses_ratings
        )
        return CRANetRanker(
            encoder.recompute_statistics(inputs, inputs, None),
            self.uses_ratings,
            self.outputs[item_indices],
        )

    def downdate_biases(self, previous_counts: Array, counts: Array) -> CRANetRanker:
        """Return this head with b adjusted from each item's `previous_counts` to its `counts`.

        b stays near the log of the count of positives, so it would reveal a removed positive.
        """
        biases = self.outputs[:, -1]
        powers = [np.vander(np.log1p(each), 3) for each in (previous_counts, counts)]
        coefficients = np.linalg.lstsq(powers[0], biases)[0]
        previous_trend, trend = (each @ coefficients for each in powers)
        # A positive that was a validation row, or that an update added, was never counted in b.
        was_counted = np.abs(biases - previous_trend) < np.abs(biases - trend)
        outputs = self.outputs.copy()
        outputs[:, -1] += was_counted * (trend - previous_trend)
        return replace(self, outputs=outputs)
