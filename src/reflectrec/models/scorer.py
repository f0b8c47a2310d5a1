"""The interfaces of a trained head: a frozen dataclass of arrays that scores without PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.scale import MAX_RATING, MIN_RATING
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.training_data import TrainingData
from reflectrec.ops.top_k import select_top_k
from reflectrec.serialization.base import Serializable


class Predictor(Serializable, ABC):
    """A rating head. Its ratings are on the models' scale, from `MIN_RATING` to `MAX_RATING`."""

    @abstractmethod
    def score_pairs(self, users: Array, items: Array, timestamps: Array | None = None) -> Array:
        """Return the unclipped float32 rating of each pair of a user index and an item index.

        `timestamps` are epoch microseconds. None means the latest time in the training data.
        """

    @abstractmethod
    def fold_in_users(self, interactions: Interactions) -> Self:
        """Return this head with its users replaced by those of `interactions`.

        The items are this head's, and every row has a rating. A user without rows gets the prior.
        """

    @abstractmethod
    def fold_in_items(self, interactions: Interactions) -> Self:
        """Return this head with its items replaced by those of `interactions`."""

    def predict(self, users: Array, items: Array, timestamps: Array | None = None) -> Array:
        """Return `score_pairs`, clipped to the scale."""
        return self.score_pairs(users, items, timestamps).clip(MIN_RATING, MAX_RATING)

    def score_items(self, users: Array, n_items: int) -> Array:
        """Return a new users × items array of unclipped ratings."""
        items = np.tile(np.arange(n_items, dtype=np.int32), len(users))
        return self.score_pairs(np.repeat(users, n_items), items).reshape(len(users), n_items)

    def get_embeddings(self) -> tuple[Array, Array] | None:
        """Return user and item vectors whose dot products are the ratings, if there are such."""
        return None

    def refit_components(
        self, refit: Callable[[Predictor], Predictor], training_data: TrainingData
    ) -> Predictor:
        """Apply `refit` to each separately trained part. Only a composite head overrides it."""
        return refit(self)


class Ranker(Serializable, ABC):
    """A ranking head. Known users and new ones take the same path: both come with a history."""

    @abstractmethod
    def score_items(self, queries: QueryBatch) -> Array:
        """Return a new float32 array of queries × items. A higher score ranks first."""

    def score_candidates(self, queries: QueryBatch, item_indices: Array) -> Array:
        """Return the scores of `item_indices`, which is queries × candidates. -1 scores -inf."""
        if (embeddings := self.get_embeddings(queries)) is None:
            scores = np.take_along_axis(self.score_items(queries), item_indices, axis=1)
        else:
            scores = np.matvec(embeddings[1][item_indices], embeddings[0])
        return np.where(item_indices < 0, np.float32(-np.inf), scores)

    def get_embeddings(self, queries: QueryBatch) -> tuple[Array, Array] | None:
        """Return query and item vectors whose dot products are the scores, if there are such."""
        return None

    def recommend_top_k(self, queries: QueryBatch, k: int) -> tuple[Array, Array]:
        """Return each query's top `k` unseen item indices, padded with -1, and their scores."""
        return select_top_k(
            lambda rows: self.score_items(queries.select_rows(rows)), k, queries.seen
        )

    @property
    def supports_new_items(self) -> bool:
        """Whether `apply_update` extends the catalog.

        If not, it gets only the events of the trained items, and each new item is scored from
        its nearest trained items.
        """
        return False

    @property
    def is_expensive(self) -> bool:
        """Whether scoring is slow enough for the model to cache each user's top items."""
        return False

    @property
    def uses_query_time(self) -> bool:
        """Whether scores may depend on `queries.timestamp`, so that cached lists expire with it."""
        return True

    @property
    def returns_logits(self) -> bool:
        """Whether scores are log-odds, to which other terms can be added without normalization."""
        return False

    def apply_update(self, training_data: TrainingData) -> Ranker:
        """Return this head after `update`, given all old and new events. By default, `self`."""
        return self

    def refit_components(
        self, refit: Callable[[Ranker], Ranker], training_data: TrainingData
    ) -> Ranker:
        """Apply `refit` to each separately trained part. Only a composite head overrides it."""
        return refit(self)

    def refit_model_ranker(
        self, refit: Callable[[Ranker], Ranker], training_data: TrainingData
    ) -> Ranker:
        """Apply `refit` to what `Model.fit_ranking` returned, inside any wrapper added later."""
        return refit(self)


class MatrixRanker(Ranker, ABC):
    """A ranker that reads only `queries.matrix` and `queries.strengths`."""

    @property
    def uses_query_time(self) -> bool:
        return False
