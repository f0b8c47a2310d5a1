"""The trained rating heads of `dae` and `dccr`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.autoencoder.encoding import OFFSET_COLUMN
from reflectrec.models.dccr.network import Fusion, apply_activation
from reflectrec.models.dccr.readout import Readout
from reflectrec.models.factors import FactorPredictor
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData
from reflectrec.serialization.base import declare_array

_PAIR_BLOCK_SIZE = 4096


@dataclass(frozen=True)
class ActivatedPredictor(Predictor, kind="activated"):
    """An autoencoder whose output activation is not a clip."""

    factors: Predictor
    activation: str

    def score_pairs(self, users: Array, items: Array, timestamps: Array | None = None) -> Array:
        return apply_activation(self.activation, self.factors.score_pairs(users, items))

    def score_items(self, users: Array, n_items: int) -> Array:
        return apply_activation(self.activation, self.factors.score_items(users, n_items))

    def fold_in_users(self, interactions: Interactions) -> Self:
        return replace(self, factors=self.factors.fold_in_users(interactions))

    def fold_in_items(self, interactions: Interactions) -> Self:
        return replace(self, factors=self.factors.fold_in_items(interactions))

    def refit_components(
        self, refit: Callable[[Predictor], Predictor], training_data: TrainingData
    ) -> Predictor:
        return replace(self, factors=refit(self.factors))


@dataclass(frozen=True)
class DCCRPredictor(Predictor, kind="dccr"):
    branches: tuple[FactorPredictor, FactorPredictor]  # U-DAE, I-DAE
    readouts: tuple[Readout, Readout]
    fusion: Fusion
    user_terms: Array = declare_array("user")
    item_terms: Array = declare_array("item")

    @classmethod
    def from_branches(
        cls,
        branches: tuple[FactorPredictor, FactorPredictor],
        readouts: tuple[Readout, Readout],
        fusion: Fusion,
    ) -> Self:
        user_terms = readouts[0].apply_in_blocks(branches[0].user_vectors)
        item_terms = readouts[1].apply_in_blocks(branches[1].item_vectors)
        return cls(branches, readouts, fusion, user_terms, item_terms)

    def score_pairs(self, users: Array, items: Array, timestamps: Array | None = None) -> Array:
        pair_features = self.compute_pair_features(users, items)
        scores = np.empty(len(users), dtype=np.float32)
        for start in range(0, len(users), _PAIR_BLOCK_SIZE):
            block = slice(start, start + _PAIR_BLOCK_SIZE)
            terms = self.user_terms[users[block]] + self.item_terms[items[block]]
            scores[block] = self.fusion(terms, pair_features[block])
        return scores

    def score_items(self, users: Array, n_items: int) -> Array:
        branch_scores = [branch.score_items(users, n_items) for branch in self.branches]
        baselines = self._compute_baselines(users[:, None], np.arange(n_items))
        pair_features = np.stack([*branch_scores, baselines], axis=2)
        scores = np.empty((len(users), n_items), dtype=np.float32)
        for row, user in enumerate(users):
            scores[row] = self.fusion(self.user_terms[user] + self.item_terms, pair_features[row])
        return scores

    def compute_pair_features(self, users: Array, items: Array) -> Array:
        """Return pairs × 3: each branch's reconstruction of the pair, and their baseline."""
        branch_scores = [branch.score_pairs(users, items) for branch in self.branches]
        return np.column_stack([*branch_scores, self._compute_baselines(users, items)])

    def fold_in_users(self, interactions: Interactions) -> Self:
        user_branch, item_branch = (branch.fold_in_users(interactions) for branch in self.branches)
        terms = self.readouts[0].apply_in_blocks(user_branch.user_vectors)
        return replace(self, branches=(user_branch, item_branch), user_terms=terms)

    def fold_in_items(self, interactions: Interactions) -> Self:
        user_branch, item_branch = (branch.fold_in_items(interactions) for branch in self.branches)
        terms = self.readouts[1].apply_in_blocks(item_branch.item_vectors)
        return replace(self, branches=(user_branch, item_branch), item_terms=terms)

    def refit_components(
        self, refit: Callable[[Predictor], Predictor], training_data: TrainingData
    ) -> Predictor:
        user_branch, item_branch = (cast(FactorPredictor, refit(each)) for each in self.branches)
        readouts = (
            self.readouts[0].with_decoder(user_branch.item_vectors, self.fusion.center),
            self.readouts[1].with_decoder(item_branch.user_vectors, self.fusion.center),
        )
        return self.from_branches((user_branch, item_branch), readouts, self.fusion)

    def _compute_baselines(self, users: Array, items: Array) -> Array:
        user_offsets = self.branches[0].user_vectors[users, OFFSET_COLUMN]
        item_offsets = self.branches[1].item_vectors[items, OFFSET_COLUMN]
        return user_offsets + item_offsets - np.float32(self.fusion.center)
