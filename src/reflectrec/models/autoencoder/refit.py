"""A trained rating autoencoder after users and items are removed from its data.

Its gradient-trained weights are unchanged. Every other array is a function of the ratings, and is
recomputed: its difference from that function of the remaining data would reveal the removed data.
"""

from dataclasses import replace

import numpy as np

from reflectrec.data.rows import Entity
from reflectrec.models.autoencoder.encoding import Baseline, EncoderFoldIn
from reflectrec.models.factors import FactorPredictor, GaussianPrior
from reflectrec.models.removal import Removal


def refit_factors(
    factors: FactorPredictor, baseline_kind: str, removal: Removal
) -> FactorPredictor:
    """Return `factors` with its baseline, hidden codes and priors computed from the remaining data.

    `factors` has only the rows of the users and items that remain.
    """
    orientation: Entity = "user"
    pairs, column_indices = removal.training_data.full, removal.item_indices
    if isinstance(factors.item_fold_in, EncoderFoldIn):
        factors, column_indices, orientation = factors.transpose(), removal.user_indices, "item"
    fold_in, prior = factors.user_fold_in, factors.item_fold_in
    assert isinstance(fold_in, EncoderFoldIn) and isinstance(prior, GaussianPrior)

    baseline, previous_baseline = (
        Baseline.from_interactions(each, orientation, baseline_kind)
        for each in (pairs, removal.previous_interactions)
    )
    # A column's last coordinate is its bias in the baseline plus a gradient-trained bias.
    column_vectors = factors.item_vectors.copy()
    column_vectors[:, -1] += baseline.column_bias.weight
    column_vectors[:, -1] -= previous_baseline.column_bias.weight[column_indices]

    pairs = pairs if orientation == "user" else pairs.transpose()
    ratings = pairs.by_user
    row_offsets, residuals = baseline.split_ratings(ratings)
    inputs = ratings.with_values(residuals) if fold_in.centered else ratings
    encoder = fold_in.encoder.recompute_statistics(ratings, inputs, orientation)
    fold_in = replace(fold_in, encoder=encoder, baseline=baseline)
    row_vectors = fold_in.encode_vectors(inputs, row_offsets)

    # A column that an update added has no encoder weights, and was folded in from its ratings.
    is_trained = encoder.projection.weight.any(axis=1)
    weights = pairs.item_counts * is_trained
    prior = prior.refit_moments(column_vectors, weights if weights.any() else pairs.item_counts)
    if len(added_columns := np.flatnonzero(~is_trained)):
        column_ratings = pairs.select_items(added_columns).transpose().by_user
        column_vectors[added_columns] = prior.fold_in(column_ratings, row_vectors)
    factors = FactorPredictor(row_vectors, column_vectors, fold_in, prior)
    return factors if orientation == "user" else factors.transpose()
