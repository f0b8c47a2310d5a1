"""`ModelContract`: the tests of a model's heads, and of a `Recommender` that is trained with it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl
import pytest

from reflectrec.arrays import Array
from reflectrec.data.histories import Histories
from reflectrec.data.rows import MICROSECONDS_PER_SECOND
from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.baselines.popular import Popular
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.fit_result import FitResult
from reflectrec.models.head import Head
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.registry import register_model
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_ndcg, compute_validation_rmse
from reflectrec.recommender.api import train
from reflectrec.recommender.loading import load
from reflectrec.recommender.recommender import Recommender
from reflectrec.testing.datasets import (
    EDGE_CASE_TABLES,
    END_SECONDS,
    generate_event_table,
    generate_training_data,
)

type _Test = Callable[..., None]

_CONTEXT = RunContext(device="cpu")
_BATCHES = np.array([7]), np.array([8, 7, 7]), np.arange(200, 100, -1)
_HISTORY = {"i0": 5, "i2": 4, "i4": 5, "i1": 1}
# By test name, the head and the flag without which the test is not collected.
_REQUIREMENTS: dict[str, tuple[Head, str | None]] = {}


def _require_head(head: Head, flag_name: str | None = None) -> Callable[[_Test], _Test]:
    def register_test(test: _Test) -> _Test:
        _REQUIREMENTS[test.__name__] = head, flag_name
        return test

    return register_test


class ModelContract:
    """Subclass it as a pytest class, and set `model`. Only the tests of its heads are collected.

    Attributes:
        model: An instance. Its class is registered, if it is not installed.
        beats_baseline: False omits the tests that the model is more accurate than `bias` or
            `popular` on low-rank data.
        matches_baseline_on_noise: False omits the test that the RMSE on shuffled ratings is
            within 1% of that of `bias`.
    """

    model: ClassVar[Model]
    beats_baseline: ClassVar[bool] = True
    matches_baseline_on_noise: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "model"):  # an intermediate base class
            return
        if not isinstance(cls.model, Model):
            raise TypeError(f"{cls.__name__}.model is {cls.model!r}, expected a Model instance.")
        for name, (head, flag_name) in _REQUIREMENTS.items():
            if head not in cls.model.heads or not (flag_name is None or getattr(cls, flag_name)):
                setattr(cls, name, None)
            elif getattr(cls, name) is None and name not in vars(cls):
                setattr(cls, name, getattr(ModelContract, name))

    @classmethod
    def train_recommender(cls, table: pl.DataFrame, **options: Any) -> Recommender:
        register_model(type(cls.model))
        defaults: dict[str, Any] = {"seed": 3, "threads": 2, "device": "cpu", "progress": False}
        return train(table, cls.model, **defaults | options)

    @classmethod
    @cache
    def get_recommender(cls) -> Recommender:
        """Return the model, trained once on `generate_event_table`."""
        return cls.train_recommender(generate_event_table())

    @classmethod
    @cache
    def get_updated_recommender(cls) -> Recommender:
        """Return `get_recommender` with a new user, a new item and a repeated pair."""
        rows = [("new-user", item, float(rating)) for item, rating in _HISTORY.items()]
        rows += [(user, "new-item", 5.0) for user in ("u2", "u4", "u6")]
        known_user, known_item = generate_event_table().row(50)[:2]
        rows.append((known_user, known_item, 3.0))
        table = pl.DataFrame(rows, ["user", "item", "rating"], orient="row")
        recommender = cls.get_recommender()
        expected = recommender.recommend()
        updated = recommender.update(table.with_columns(timestamp=END_SECONDS))
        assert recommender.recommend().equals(expected), "update must not modify the original head"
        return updated

    @classmethod
    @cache
    def get_fit_result(cls, head: Head) -> FitResult[Any]:
        """Return `head`, fitted once to `generate_training_data`."""
        training_data = generate_training_data()
        if head == "rating":
            training_data = replace(training_data, positive_threshold=None)
        return cls.model.fit_head(head, training_data, _CONTEXT)

    @classmethod
    def get_ranker(cls) -> Ranker:
        return cls.get_fit_result("ranking").final_scorer

    @classmethod
    def get_predictor(cls) -> Predictor:
        return cls.get_fit_result("rating").final_scorer

    # The ranking head.

    @_require_head("ranking")
    def test_ranker_returns_new_finite_float32_array(self) -> None:
        ranker, queries = self.get_ranker(), _build_queries()
        _check_scores(lambda: ranker.score_items(queries), (len(queries), queries.n_items))

    @_require_head("ranking")
    def test_ranker_scores_anonymous_and_empty_histories(self) -> None:
        ranker, known_queries = self.get_ranker(), _build_queries()
        for rows in [-1], [7, -1]:
            histories = known_queries.histories.select_rows(np.array(rows))
            queries = QueryBatch.from_histories(histories, known_queries.timestamp)
            _check_array(ranker.score_items(queries), (len(rows), queries.n_items))

    @_require_head("ranking")
    def test_ranker_scores_do_not_depend_on_batch(self) -> None:
        ranker, queries = self.get_ranker(), _build_queries()
        expected = ranker.score_items(queries)
        for rows in _BATCHES:
            _assert_close(ranker.score_items(queries.select_rows(rows)), expected[rows])

    @_require_head("ranking")
    def test_ranker_candidate_scores_match_item_scores(self) -> None:
        ranker, queries = self.get_ranker(), _build_queries()
        candidates = np.random.default_rng(0).integers(-1, queries.n_items, (len(queries), 12))
        expected = np.take_along_axis(ranker.score_items(queries), candidates, axis=1)
        expected[candidates < 0] = -np.inf
        _assert_close(ranker.score_candidates(queries, candidates), expected)

    @_require_head("ranking")
    def test_ranker_embeddings_match_item_scores(self) -> None:
        ranker, queries = self.get_ranker(), _build_queries()
        if (embeddings := ranker.get_embeddings(queries)) is not None:
            _assert_close(embeddings[0] @ embeddings[1].T, ranker.score_items(queries))

    @_require_head("ranking")
    def test_ranker_top_k_matches_item_scores(self) -> None:
        ranker, queries = self.get_ranker(), _build_queries()
        scores = ranker.score_items(queries)
        scores[queries.seen.row_indices, queries.seen.indices] = -np.inf
        expected = -np.sort(-scores, axis=1)[:, :5]
        items, top_scores = ranker.recommend_top_k(queries, 5)
        _assert_close(top_scores, expected)
        _assert_close(np.where(items < 0, -np.inf, np.take_along_axis(scores, items, 1)), expected)

    @_require_head("ranking", "beats_baseline")
    def test_ranker_beats_popular(self) -> None:
        training_data = generate_training_data()
        results = self.get_fit_result("ranking"), Popular().fit_ranking(training_data, _CONTEXT)
        ndcg, baseline_ndcg = (
            compute_validation_ndcg(result.validation_scorer, training_data) for result in results
        )
        assert ndcg > baseline_ndcg

    @_require_head("ranking")
    def test_ranker_trains_without_ratings_or_timestamps(self) -> None:
        table = generate_event_table().select("user", "item").head(300)
        recommendations = self.train_recommender(table, threads=1).recommend(k=2)
        assert len(recommendations) == 2 * table["user"].n_unique()
        assert recommendations["score"].is_finite().all()

    # The rating head.

    @_require_head("rating")
    def test_predictor_returns_new_finite_float32_array(self) -> None:
        predictor, pairs = self.get_predictor(), generate_training_data().full
        users = np.arange(pairs.n_users)
        shape = pairs.n_users, pairs.n_items
        _check_scores(lambda: predictor.score_items(users, pairs.n_items), shape)
        for timestamps in None, pairs.timestamps:
            _check_array(predictor.score_pairs(pairs.users, pairs.items, timestamps), (len(pairs),))

    @_require_head("rating")
    def test_predictor_scores_do_not_depend_on_batch(self) -> None:
        predictor, pairs = self.get_predictor(), generate_training_data().full
        expected = predictor.score_items(np.arange(pairs.n_users), pairs.n_items)
        for rows in _BATCHES:
            _assert_close(predictor.score_items(rows, pairs.n_items), expected[rows])
            users, items = pairs.users[rows], pairs.items[rows]
            _assert_close(predictor.score_pairs(users, items), expected[users, items])

    @_require_head("rating")
    def test_predictor_embeddings_match_item_scores(self) -> None:
        predictor, pairs = self.get_predictor(), generate_training_data().full
        if (embeddings := predictor.get_embeddings()) is not None:
            expected = predictor.score_items(np.arange(pairs.n_users), pairs.n_items)
            _assert_close(embeddings[0] @ embeddings[1].T, expected)

    @_require_head("rating")
    def test_predictor_fold_in_does_not_depend_on_batch(self) -> None:
        predictor, pairs = self.get_predictor(), generate_training_data().full

        def score_fold_in_users(users: Array) -> Array:
            # The last user has no ratings.
            selected = replace(pairs.select_users(users), n_users=len(users) + 1)
            scores = predictor.fold_in_users(selected).score_items(
                np.arange(selected.n_users), pairs.n_items
            )
            _check_array(scores, (selected.n_users, pairs.n_items))
            return scores

        def score_fold_in_items(items: Array) -> Array:
            selected = replace(pairs.select_items(items), n_items=len(items) + 1)
            scores = predictor.fold_in_items(selected).score_items(
                np.arange(pairs.n_users), selected.n_items
            )
            _check_array(scores, (pairs.n_users, selected.n_items))
            return scores.T

        for score_fold_in in score_fold_in_users, score_fold_in_items:
            _assert_close(score_fold_in(np.array([7])), score_fold_in(np.arange(50))[[7, -1]])

    @_require_head("rating", "beats_baseline")
    def test_predictor_beats_bias(self) -> None:
        training_data, result = generate_training_data(), self.get_fit_result("rating")
        predictors = (
            solve_biases(training_data.train),
            result.validation_scorer,
            result.final_scorer,
        )
        baseline_rmse, validation_rmse, final_rmse = (
            compute_validation_rmse(predictor, training_data) for predictor in predictors
        )
        assert validation_rmse < baseline_rmse - 0.1
        assert final_rmse < validation_rmse, "final_scorer must also fit the validation rows"

    @_require_head("rating", "matches_baseline_on_noise")
    def test_predictor_matches_bias_on_noise(self) -> None:
        events, rng = generate_training_data().events, np.random.default_rng(0)
        events = replace(events, ratings=rng.permutation(events.ratings))
        test_data = TrainingData(events).split(rng, fraction=0.3)
        training_data = TrainingData(test_data.train_events).split(rng)
        predictor = self.model.fit_rating(training_data, _CONTEXT).final_scorer
        baseline_rmse = compute_validation_rmse(solve_biases(test_data.train), test_data)
        assert compute_validation_rmse(predictor, test_data) < 1.01 * baseline_rmse

    @_require_head("rating")
    def test_predictions_follow_affine_transform_of_ratings(self) -> None:
        table = generate_event_table()
        transformed = table.with_columns(pl.col("rating") * 5 - 15)
        pairs = table.select("user", "item")
        actual = self.train_recommender(transformed, task="rating").predict(pairs)["prediction"]
        expected = 5 * self.get_recommender().predict(pairs)["prediction"] - 15
        np.testing.assert_allclose(actual, expected, atol=1e-4)

    # The recommender.

    def test_settings_round_trip_through_json(self) -> None:
        settings = self.model.model_dump(mode="json")
        assert type(self.model)(**settings).model_dump() == self.model.model_dump()

    def test_same_seed_and_threads_give_same_file(self) -> None:
        retrained = self.train_recommender(generate_event_table())
        assert retrained.checksum == self.get_recommender().checksum

    def test_expired_time_limit_still_gives_model(self) -> None:
        recommender = self.train_recommender(generate_event_table(), time_limit=1e-6)
        recommendations = recommender.recommend(k=2)
        assert len(recommendations) == 2 * generate_event_table()["user"].n_unique()
        assert recommendations["score"].is_finite().all()

    @pytest.mark.parametrize("table_name", EDGE_CASE_TABLES)
    def test_results_are_finite_and_in_range_on_edge_cases(
        self, table_name: str, tmp_path: Path
    ) -> None:
        table = EDGE_CASE_TABLES[table_name]
        self.train_recommender(table, threads=1).save(tmp_path / "model.rrec")
        recommender = load(tmp_path / "model.rrec")
        recommendations = recommender.recommend(k=3, include_seen=True)
        assert len(recommendations) == table["user"].n_unique() * min(3, table["item"].n_unique())
        assert recommendations["score"].is_finite().all()
        if "rating" in self.model.heads:
            pairs = table.select("user").unique().join(table.select("item").unique(), how="cross")
            values = recommender.predict(pairs, interval=0.9)[
                "prediction", "low", "high"
            ].to_numpy()
            assert ((table["rating"].min() <= values) & (values <= table["rating"].max())).all()

    def test_loaded_model_gives_same_results(self, tmp_path: Path) -> None:
        self._check_round_trip(self.get_recommender(), tmp_path)

    def test_query_history_is_used_and_excluded(self) -> None:
        recommender = self.get_recommender()
        anonymous = recommender.recommend(history=_HISTORY, k=100)
        assert set(anonymous["item"]) == set(generate_event_table()["item"]) - set(_HISTORY)
        assert set(anonymous["source"]) == {"history"}
        assert anonymous["score"].is_finite().all()

        unseen_items = recommender.recommend("u1", k=100)["item"]
        with_history = recommender.recommend("u1", k=100, history={unseen_items[0]: 5})
        assert set(with_history["item"]) == set(unseen_items[1:])
        assert with_history["score"].is_finite().all()

        if self.beats_baseline:
            odd_history = {"i1": 5, "i3": 4, "i5": 5, "i0": 1}
            even_items, odd_items = (
                recommender.recommend(history=each, include_seen=True)["item"].to_list()
                for each in (_HISTORY, odd_history)
            )
            assert even_items != odd_items, "the ranking must depend on the history"

    def test_update_adds_users_and_items(self, tmp_path: Path) -> None:
        updated = self.get_updated_recommender()
        expected_items = {*generate_event_table()["item"], "new-item"}
        for user in "new-user", "u1":
            recommendations = updated.recommend(user, k=100, include_seen=True)
            assert set(recommendations["item"]) == expected_items
            assert set(recommendations["source"]) == {"model"}
            assert recommendations["score"].is_finite().all()
        self._check_round_trip(updated, tmp_path)

    def test_forget_removes_user_and_private_item(self, tmp_path: Path) -> None:
        forgotten = self.get_updated_recommender().forget("u0", threads=1, progress=False)
        assert set(forgotten.recommend("u0")["source"]) == {"fallback"}
        recommendations = forgotten.recommend(["u1", "new-user"], k=100, include_seen=True)
        expected_items = {*generate_event_table()["item"], "new-item"} - {"private"}
        assert len(recommendations) == 2 * len(expected_items)
        assert set(recommendations["item"]) == expected_items
        assert recommendations["score"].is_finite().all()
        self._check_round_trip(forgotten, tmp_path)

    def _check_round_trip(self, recommender: Recommender, directory: Path) -> None:
        recommender.save(directory / "model.rrec")
        loaded = load(directory / "model.rrec")
        assert loaded.recommend().equals(recommender.recommend())
        assert loaded.recommend(history=_HISTORY).equals(recommender.recommend(history=_HISTORY))
        if "rating" in self.model.heads:
            pairs = generate_event_table().select("user", "item")
            predictions = loaded.predict(pairs)
            assert predictions.equals(recommender.predict(pairs))
            assert predictions["prediction"].is_finite().all()


def _build_queries() -> QueryBatch:
    """Return one query per user of `generate_training_data`."""
    events = generate_training_data().events
    user_indices = np.arange(events.n_users, dtype=np.int32)
    timestamp = END_SECONDS * MICROSECONDS_PER_SECOND
    return QueryBatch(Histories.from_events(events), user_indices, timestamp=timestamp)


def _check_array(scores: Array, expected_shape: tuple[int, ...]) -> None:
    assert isinstance(scores, np.ndarray)
    assert scores.shape == expected_shape
    assert scores.dtype == np.float32
    assert np.isfinite(scores).all()


def _check_scores(compute_scores: Callable[[], Array], expected_shape: tuple[int, ...]) -> None:
    """Check that `compute_scores` is repeatable, and that callers may overwrite its result."""
    first, second = compute_scores(), compute_scores()
    _check_array(first, expected_shape)
    assert first.flags.writeable, "score_items must return a writable array"
    assert not np.shares_memory(first, second), "score_items must return a new array"
    np.testing.assert_array_equal(first, second)


def _assert_close(actual: Array, expected: Array) -> None:
    """Allow for float32 rounding, relative to the largest finite value of `expected`."""
    assert actual.shape == expected.shape
    tolerance = 1e-4 * np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
