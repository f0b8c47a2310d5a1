"""The ranking ensemble: long histories, band fallbacks, item counts and ONNX export."""

import json
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from heavy_users import compute_rare_item_fraction, read_purchases

import reflectrec as rr
from reflectrec.data.events import EventLog
from reflectrec.execution.context import RunContext
from reflectrec.execution.threads import use_threads
from reflectrec.metrics.ranking import compute_ndcg, find_hits
from reflectrec.models.ensemble import bands, ranking
from reflectrec.models.ensemble.model import Auto
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.models.training_data import TrainingData


@pytest.fixture(scope="module")
def purchases():
    """Customers buy most of a product range at once; popularity and activity are log-normal."""
    rng = np.random.default_rng(1)
    user_count, range_count, range_size = 2000, 300, 4
    popularity, activity = rng.lognormal(0, 1.5, range_count), rng.lognormal(1.3, 1, user_count)

    def sample_pairs(user_rates, weights):
        rates = np.outer(user_rates, weights / weights.sum())
        return rng.random(rates.shape) < 1 - np.exp(-rates)

    is_bought = np.repeat(sample_pairs(activity, popularity), range_size, axis=1)
    is_bought &= rng.random(is_bought.shape) < 0.8
    item_popularity = np.repeat(popularity, range_size) * rng.lognormal(0, 0.5, is_bought.shape[1])
    users, items = (is_bought | sample_pairs(2 * activity, item_popularity)).nonzero()
    return pl.DataFrame({"user": users, "item": items})


@pytest.fixture(scope="module")
def model(purchases):
    return rr.train(purchases, Auto(ranking_members=("ease", "als")), threads=1)


@pytest.fixture(scope="module")
def ensemble(model):
    return model.model_state.ranking.ranker


@pytest.fixture(scope="module")
def item_counts(model):
    return np.bincount(model.model_state.histories.matrix.indices)


def test_heavy_users_are_not_recommended_rare_items(model, purchases):
    assert compute_rare_item_fraction(model, purchases, min_history_length=100) < 0.05
    assert isinstance(model.model_state.ranking.ranker, ranking.RankingEnsemble)


def test_heavy_retail_customers_are_not_recommended_rare_items(real_data):
    purchases = read_purchases(real_data, "from 2011-09-14")
    assert compute_rare_item_fraction(rr.train(purchases, threads=1), purchases) < 0.05


@dataclass(frozen=True)
class LengthRestrictedRanker(Ranker):
    """`base`, with negated scores for histories of `reversed_lengths` (inclusive bounds)."""

    base: Ranker
    reversed_lengths: tuple[int, int]

    def score_items(self, queries):
        low, high = self.reversed_lengths
        scores, lengths = self.base.score_items(queries), queries.matrix.row_lengths
        scores[(low <= lengths) & (lengths <= high)] *= -1
        return scores


def compute_user_ndcg(ranker, queries, relevant):
    hits = find_hits(ranker.recommend_top_k(queries, 10)[0], relevant)
    return compute_ndcg(hits, relevant.row_lengths, 10)


@pytest.mark.parametrize("quantiles", [(0, 0.04), (0.5, 0.55), (0.975, 1)])
def test_only_bands_that_lose_to_a_member_fall_back(model, ensemble, quantiles):
    # The members were trained on these rows, which only makes their NDCG higher.
    histories = model.model_state.histories
    is_validation = np.random.default_rng(0).random(len(histories.matrix.indices)) < 0.2
    queries = QueryBatch.from_histories(histories.select_events(~is_validation))
    relevant = histories.matrix.select_entries(is_validation)
    low, high = np.quantile(queries.matrix.row_lengths, quantiles).astype(int)
    member = ensemble.members[0]
    faulty = replace(
        ensemble,
        members=(LengthRestrictedRanker(member, (low, high)), member),
        weights=np.array([[1, 0, 0], [0, 0, 0], [0, 0, 0]], dtype=np.float32),
        band_starts=(),
        band_weights=(),
    )
    member_ndcg = np.array([compute_user_ndcg(m, queries, relevant) for m in faulty.members])

    actual, actual_ndcg = ranking.apply_band_fallbacks(faulty, queries, relevant, member_ndcg)

    np.testing.assert_allclose(actual_ndcg, compute_user_ndcg(actual, queries, relevant))
    np.testing.assert_allclose(actual_ndcg, member_ndcg[1])
    fallback_weights = actual.compute_coefficients(queries.matrix.row_lengths)[0][:, 1]
    assert 0 < (fallback_weights > 0).mean() < 0.3


def test_fallback_stops_at_the_even_mixture_if_that_removes_the_loss():
    member_ndcg = np.array([np.full(20, 0.1), np.full(20, 0.5)])
    weights = np.array([[2, 1, 1], [0, 0, 0], [1, 1, 1]], dtype=np.float32)
    actual, _ = bands.select_band_weights(
        weights, member_ndcg, lambda weights: np.full(20, 0.6 if weights[1, 0] else 0.2)
    )
    assert actual.tolist() == [[1, 0.5, 0.5], [1, 0, 0], [0.5, 0.5, 0.5]]


@pytest.mark.parametrize("lengths", [[3], [5] * 100, [1] * 99 + [500], range(20)])
def test_few_users_or_equal_lengths_form_one_band(lengths):
    assert bands.find_band_starts(np.array(lengths)) == ()


def test_validation_sample_includes_the_longest_histories():
    lengths = np.full(20_000, 2)
    lengths[1:200:2] = 50
    users = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    items = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths])
    events = EventLog(users, items, np.ones(len(users), np.float32), None, len(lengths), 50)
    training_data = TrainingData(events, is_validation=items == 0)
    sample_lengths = training_data.validation_queries[0].matrix.row_lengths
    extended_lengths = training_data.ensemble_validation_queries[0].matrix.row_lengths
    assert (sample_lengths == 49).sum() < (extended_lengths == 49).sum() == 100
    assert extended_lengths[: len(sample_lengths)].tolist() == sample_lengths.tolist()


def test_weights_are_non_zero_exactly_for_members_at_any_thread_count(model):
    events = model.model_state.histories.to_events()
    training_data = TrainingData(events).split(np.random.default_rng(0))
    result = Auto(ranking_members=("ease", "als")).fit_ranking(training_data, RunContext())
    assert sum(member.weight != 0 for member in result.members) == len(result.final_scorer.members)

    class ConstantRanker(Ranker):
        def score_items(self, queries):
            return np.zeros((len(queries), queries.n_items), dtype=np.float32)

    members, fitted_weights = [ConstantRanker(), *result.validation_scorer.members], []
    for thread_count in 1, 2:
        with use_threads(thread_count):
            ensemble, weights = ranking.fit_ranking_ensemble(
                members, training_data, np.random.default_rng(0)
            )
        assert weights[0] == 0
        assert list(map(id, ensemble.members)) == [id(members[i]) for i in np.flatnonzero(weights)]
        fitted_weights.append(ensemble.weights)
    np.testing.assert_allclose(*fitted_weights, atol=1e-3)


def test_popularity_depends_only_on_item_counts(ensemble, item_counts):
    assert np.array_equal(ensemble.with_item_counts(item_counts).popularity, ensemble.popularity)
    cleared = replace(ensemble, popularity=np.zeros(3, dtype=np.float32))
    for items in np.arange(10, 500)[::-1], np.arange(2000) % len(item_counts):
        actual = cleared.with_item_counts(item_counts[items])
        assert np.array_equal(actual.popularity, ensemble.popularity[items])


@pytest.mark.parametrize("size_change", [-30, 0, 30])
def test_popularity_frame_is_recovered_for_version_1_ensembles(ensemble, item_counts, size_change):
    items = np.argsort(-item_counts)[: len(item_counts) + min(size_change, 0)]
    counts = np.append(item_counts[items], np.ones(max(size_change, 0), dtype=int))
    actual = replace(ensemble, popularity_frame=()).with_item_counts(counts)
    assert len(actual.popularity) == len(counts)
    np.testing.assert_allclose(
        actual.popularity[: len(items)], ensemble.popularity[items], atol=0.01
    )


def test_band_weights_survive_saving_and_onnx_export(model, ensemble, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    band_weights = rng.normal(size=(len(ensemble.band_starts), *ensemble.weights.shape))
    banded = replace(ensemble, band_weights=tuple(band_weights.astype(np.float32)))
    rr.Recommender(model.model_state.with_ranker(banded)).save(tmp_path / "model.rrec")
    loaded = rr.load(tmp_path / "model.rrec")
    loaded.export(tmp_path / "model.onnx", "onnx", head="ranking")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    items = json.loads(session.get_modelmeta().custom_metadata_map["items"])
    users = model.model_state.users.ids.to_numpy()[::10]

    actual, _ = session.run(None, {"user": users})

    queries = model.model_state.build_queries().select_rows(np.arange(len(users)) * 10)
    expected = banded.score_items(queries)
    assert actual.shape == (len(users), len(items))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
