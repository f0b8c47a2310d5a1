"""Traces each kind of scorer into an ONNX graph. One with embeddings needs no registration."""

from functools import singledispatch

import numpy as np

from reflectrec.arrays import Array
from reflectrec.errors import SettingsError
from reflectrec.models.autoencoder.encoding import OFFSET_COLUMN
from reflectrec.models.dccr.network import apply_activation
from reflectrec.models.dccr.scorer import ActivatedPredictor, DCCRPredictor
from reflectrec.models.ensemble.scorer import RankingEnsemble, RatingEnsemble
from reflectrec.models.linear.scorer import DenseItemRanker, SparseItemRanker
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.wrappers.funnel import FunnelRanker, compute_interests
from reflectrec.models.wrappers.new_items import NewItemRanker
from reflectrec.models.wrappers.temporal_bias import TemporalBiasPredictor
from reflectrec.ops.csr import CSRMatrix
from reflectrec.recommender.export.graph import Symbol
from reflectrec.recommender.export.vectors import compute_ranking_embeddings
from reflectrec.serialization.base import Serializable


@singledispatch
def trace_pair_scores(predictor: Predictor, users: Symbol, items: Symbol) -> Symbol:
    """Trace `predictor.score_pairs(users, items)`."""
    if (embeddings := predictor.get_embeddings()) is None:
        raise _create_unsupported_error(predictor)
    products = users.gather_from(embeddings[0]) * items.gather_from(embeddings[1])
    return products.apply_op("ReduceSum", [1], keepdims=0)


@trace_pair_scores.register
def _trace_activated(predictor: ActivatedPredictor, users: Symbol, items: Symbol) -> Symbol:
    scores = trace_pair_scores(predictor.factors, users, items)
    return apply_activation(predictor.activation, scores)


@trace_pair_scores.register
def _trace_dccr(predictor: DCCRPredictor, users: Symbol, items: Symbol) -> Symbol:
    user_branch, item_branch = predictor.branches
    user_offsets = users.gather_from(user_branch.user_vectors[:, OFFSET_COLUMN])
    offsets = user_offsets + items.gather_from(item_branch.item_vectors[:, OFFSET_COLUMN])
    features = [trace_pair_scores(branch, users, items) for branch in predictor.branches]
    features.append(offsets - predictor.fusion.center)
    terms = users.gather_from(predictor.user_terms) + items.gather_from(predictor.item_terms)
    pair_features = users.graph.add_node("Concat", *map(Symbol.unsqueeze, features), axis=1)
    return predictor.fusion(terms, pair_features)


@trace_pair_scores.register
def _trace_rating_ensemble(predictor: RatingEnsemble, users: Symbol, items: Symbol) -> Symbol:
    terms = [
        trace_pair_scores(member, users, items) * weight
        for member, weight in zip(predictor.members, predictor.weights, strict=True)
    ]
    return users.graph.add_node("Sum", *terms)


@trace_pair_scores.register
def _trace_temporal_bias(predictor: TemporalBiasPredictor, users: Symbol, items: Symbol) -> Symbol:
    biases = predictor.compute_biases(np.arange(len(predictor.residuals)))
    return trace_pair_scores(predictor.base, users, items) + users.gather_from(biases)


@singledispatch
def trace_item_scores(ranker: Ranker, queries: QueryBatch, users: Symbol) -> Symbol:
    """Trace `ranker.score_items(queries.select_rows(users))`."""
    if (embeddings := compute_ranking_embeddings(ranker, queries)) is None:
        raise _create_unsupported_error(ranker)
    return users.gather_from(embeddings[0]) @ embeddings[1].T


@trace_item_scores.register
def _trace_new_items(ranker: NewItemRanker, queries: QueryBatch, users: Symbol) -> Symbol:
    base_scores = trace_item_scores(ranker.base, ranker.map_to_trained_items(queries), users)
    neighbors = ranker.neighbors.astype(np.int64)
    neighbor_terms = base_scores.apply_op("Gather", neighbors, axis=1) * ranker.weights
    mean_terms = base_scores.apply_op("ReduceMean", [1]) * (1 - ranker.weights.sum(axis=1))
    new_scores = neighbor_terms.apply_op("ReduceSum", [2], keepdims=0) + mean_terms
    return base_scores.apply_op("Concat", new_scores, axis=1)


@trace_item_scores.register
def _trace_dense_weights(ranker: DenseItemRanker, queries: QueryBatch, users: Symbol) -> Symbol:
    items, input_weights = _gather_entries(ranker.weighting.weigh_queries(queries), users)
    return _scatter_entries(items, input_weights, users, queries.n_items) @ ranker.weights


@trace_item_scores.register
def _trace_sparse_weights(ranker: SparseItemRanker, queries: QueryBatch, users: Symbol) -> Symbol:
    items, input_weights = _gather_entries(ranker.weighting.weigh_queries(queries), users)
    neighbors, weights = _gather_entries(ranker.weights, items)
    columns = neighbors.apply_op("Flatten")
    values = (weights * input_weights.unsqueeze()).apply_op("Flatten")
    scores = _scatter_entries(columns, values, users, queries.n_items)
    if ranker.projection is None:
        return scores
    return scores + trace_item_scores(ranker.projection, queries, users)


@trace_item_scores.register
def _trace_ranking_ensemble(ranker: RankingEnsemble, queries: QueryBatch, users: Symbol) -> Symbol:
    intercepts, slopes = ranker.compute_coefficients(queries.matrix.row_lengths)
    features: list[Symbol | Array] = [
        _normalize_scores(trace_item_scores(member, queries, users), ranker.compression)
        for member in ranker.members
    ]
    features.append(ranker.popularity)
    terms = []
    for feature, intercept, slope in zip(features, intercepts.T, slopes.T, strict=True):
        popularity_weights = users.gather_from(slope).unsqueeze() * ranker.popularity
        terms.append((popularity_weights + users.gather_from(intercept).unsqueeze()) * feature)
    return users.graph.add_node("Sum", *terms)


@trace_item_scores.register
def _trace_funnel(ranker: FunnelRanker, queries: QueryBatch, users: Symbol) -> Symbol:
    items, values = _gather_entries(compute_interests(queries.histories), users)
    interests = _scatter_entries(items, values, users, queries.n_items) * ranker.interest_weight
    conversions = ranker.log_conversions * np.float32(ranker.conversion_weight)
    scores = trace_item_scores(ranker.base, queries, users)
    if ranker.compression is not None:
        scores = _normalize_scores(scores, ranker.compression)
    return scores + interests + conversions


def _normalize_scores(values: Symbol, compression: float) -> Symbol:
    mean = values.apply_op("ReduceMean", [1])
    centered = values - mean
    variance = (centered * centered).apply_op("ReduceMean", [1]).apply_op("Max", mean * mean * 1e-6)
    z_scores = centered / (variance + 1e-20).apply_op("Sqrt")
    return z_scores / (z_scores.apply_op("Abs") * compression + 1).apply_op("Sqrt")


def _gather_entries(matrix: CSRMatrix, rows: Symbol) -> tuple[Symbol, Symbol]:
    """Return the column indices and values of `rows` along a new last axis, padded with zeros."""
    row_lengths = rows.gather_from(matrix.row_lengths)
    offsets = rows.graph.add_node("Range", 0, row_lengths.apply_op("ReduceMax", keepdims=0), 1)
    entries = rows.gather_from(matrix.indptr).unsqueeze().apply_op("Add", offsets)
    entries = offsets.apply_op("Less", row_lengths.unsqueeze()).where(entries, len(matrix.indices))
    columns = entries.gather_from(np.append(matrix.indices, np.int32(0)))
    return columns, entries.gather_from(np.append(matrix.values, 0))


def _scatter_entries(columns: Symbol, values: Symbol, users: Symbol, column_count: int) -> Symbol:
    """Return a dense row for each of `users`, with `values` summed into `columns`."""
    shape = users.apply_op("Shape").apply_op("Concat", [column_count], axis=0)
    zeros = shape.apply_op("ConstantOfShape")
    return zeros.apply_op("ScatterElements", columns, values, axis=1, reduction="add")


def _create_unsupported_error(scorer: Serializable) -> SettingsError:
    return SettingsError(
        f"A scorer of the kind {scorer.kind!r} cannot be exported to ONNX. Use `format='vectors'`."
    )
