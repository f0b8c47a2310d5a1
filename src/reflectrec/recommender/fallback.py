"""Predicts the rating of a pair whose user or item is unknown to the model.

The prediction is the global mean plus the bias of the known entity. If cold-start pairs are common,
that bias is shifted towards the model's predictions for the rarest items or users, by an amount
that is fitted to the validation rows.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.baselines.scorer import BiasPredictor
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.fit_result import FitResult
from reflectrec.models.removal import Removal
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData
from reflectrec.serialization.base import declare_array

_MIN_COLD_START_ROWS = 200
_PROBE_ITEM_COUNT = 16

type PairScorer = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class FallbackPredictor(BiasPredictor, kind="fallback"):
    """The baseline's biases, and the shift of each when the pair's other entity is unknown."""

    user_shift: Array = declare_array("user")
    item_shift: Array = declare_array("item")

    @cached_property
    def cold_start_biases(self) -> tuple[Array, Array]:
        """The shifted user biases and item biases, each followed by 0 for index -1."""
        users, items = self.user_bias + self.user_shift, self.item_bias + self.item_shift
        return np.append(users, 0), np.append(items, 0)


class _UserView(NamedTuple):
    """A model and its baseline, indexed by user. Transposed, the same code handles items."""

    pairs: Interactions  # to which both were fitted
    score_pairs: PairScorer
    baselines: Array  # the global mean plus each user's bias


def fit_fallback(training_data: TrainingData, result: FitResult[Predictor]) -> FallbackPredictor:
    train, validation, full = training_data.train, training_data.validation, training_data.full
    biases = solve_biases(full)
    train_users, train_items = _create_views(train, result.validation_scorer, solve_biases(train))
    full_users, full_items = _create_views(full, result.final_scorer, biases)
    return FallbackPredictor(
        **asdict(biases),
        user_shift=_fit_shift(validation, train_users, full_users),
        item_shift=_fit_shift(validation.transpose(), train_items, full_items),
    )


def refit_fallback(
    fallback: FallbackPredictor,
    previous_predictor: Predictor,
    predictor: Predictor,
    removal: Removal,
) -> FallbackPredictor:
    """Return the fallback for the data that `removal` leaves, and its refitted `predictor`.

    `fallback` and `previous_predictor` are from before the removal.
    """
    previous_pairs, pairs = removal.previous_interactions, removal.training_data.full
    biases = solve_biases(pairs)
    previous_users, previous_items = _create_views(previous_pairs, previous_predictor, fallback)
    users, items = _create_views(pairs, predictor, biases)
    return FallbackPredictor(
        **asdict(biases),
        user_shift=_transfer_shift(fallback.user_shift, previous_users, users),
        item_shift=_transfer_shift(fallback.item_shift, previous_items, items),
    )


def _create_views(
    pairs: Interactions, predictor: Predictor, biases: BiasPredictor
) -> tuple[_UserView, _UserView]:
    """Return the view of the users, and the transposed view of the items."""

    def score_transposed(items: Array, users: Array) -> Array:
        return predictor.score_pairs(users, items)

    return (
        _UserView(pairs, predictor.score_pairs, biases.mean + biases.user_bias),
        _UserView(pairs.transpose(), score_transposed, biases.mean + biases.item_bias),
    )


def _fit_shift(validation: Interactions, train: _UserView, full: _UserView) -> Array:
    """Return what to add to each user's baseline for an unknown item."""
    is_known_user = train.pairs.user_counts[validation.users] > 0
    is_unknown_item = train.pairs.item_counts[validation.items] == 0
    cold_pairs = validation.select_rows(is_known_user & is_unknown_item)
    if len(cold_pairs) < _MIN_COLD_START_ROWS:
        return np.zeros(full.pairs.n_users, dtype=np.float32)
    deviations = _compute_deviations(train)[cold_pairs.users]
    residuals = cold_pairs.ratings - train.baselines[cold_pairs.users]
    # A zero-mean prior, with a standard deviation of about 1 for the slope and 0.1 for the offset.
    slope, offset = _fit_line(deviations, residuals, penalties=(1, 100))
    return (slope * _compute_deviations(full) + offset).astype(np.float32)


def _transfer_shift(shift: Array, previous: _UserView, current: _UserView) -> Array:
    """`shift` is linear in the deviations of `previous`. Apply that line to those of `current`."""
    if not shift.any():
        return np.zeros(current.pairs.n_users, dtype=np.float32)
    slope, offset = _fit_line(_compute_deviations(previous), shift, penalties=(1e-3, 0))
    return (slope * _compute_deviations(current) + offset).astype(np.float32)


def _fit_line(inputs: Array, targets: Array, penalties: tuple[float, float]) -> Array:
    """Return the slope and offset of a ridge regression, with one of `penalties` for each."""
    design = np.column_stack([inputs, np.ones(len(inputs))])
    return np.linalg.solve(design.T @ design + np.diag(penalties), targets @ design)


def _compute_deviations(view: _UserView) -> Array:
    """Return each user's mean prediction for the rarest items, minus the user's baseline."""
    item_counts = view.pairs.item_counts
    rarest_items = np.flatnonzero(item_counts == item_counts[item_counts > 0].min())
    probe_items = rarest_items[np.linspace(0, len(rarest_items) - 1, _PROBE_ITEM_COUNT).astype(int)]
    users = np.arange(view.pairs.n_users)
    predictions = [view.score_pairs(users, np.full(len(users), item)) for item in probe_items]
    deviations = np.mean(predictions, axis=0)
    deviations -= view.baselines
    # Centering removes the probe items' biases, which shift all users equally.
    return deviations - np.average(deviations, weights=view.pairs.user_counts)
