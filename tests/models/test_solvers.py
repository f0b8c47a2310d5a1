"""The models that are solved or sampled, against dense linear algebra."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import nnls

from reflectrec import ALS, EASE, SLIM, Auto, BayesMF, GraphFilter, TrainingError
from reflectrec.data.histories import Histories
from reflectrec.data.rows import MICROSECONDS_PER_SECOND
from reflectrec.execution import memory
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.bayes.posterior_mean import PosteriorMean
from reflectrec.models.ensemble.rating import fit_ensemble_weights
from reflectrec.models.linear import als, ease
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_rmse


def build_binary_matrix(events):
    return (events.by_user.to_scipy().toarray() != 0).astype(float)


def fit_and_score(model, events, context):
    """Return users × items scores of `model`, fitted to all `events` as positives."""
    ranker = model.fit_ranking(TrainingData(events), context).final_scorer
    return ranker.score_items(QueryBatch.from_histories(Histories.from_events(events)))


def measure_rmse(model, training_data, context):
    predictor = model.fit_rating(training_data, context).validation_scorer
    return compute_validation_rmse(predictor, training_data)


def test_bias_matches_ridge_solution(training_data):
    pairs = training_data.full
    design = np.hstack([np.eye(pairs.n_users)[pairs.users], np.eye(pairs.n_items)[pairs.items]])
    damping = np.diag([20.0] * pairs.n_users + [30.0] * pairs.n_items)
    centered = pairs.ratings - pairs.ratings.mean()
    expected = np.linalg.solve(design.T @ design + damping, centered @ design)
    biases = solve_biases(pairs, user_damping=20, item_damping=30)
    np.testing.assert_allclose(np.r_[biases.user_bias, biases.item_bias], expected, atol=2e-3)


@pytest.mark.parametrize("user_count", [240, 30], ids=["primal", "dual"])
def test_ease_matches_closed_form(training_data, context, user_count):
    events = training_data.events.select_users(np.arange(user_count))
    matrix = build_binary_matrix(events)
    inverse = np.linalg.inv(matrix.T @ matrix + 25 * np.eye(events.n_items))
    expected = matrix @ (np.eye(events.n_items) - inverse / inverse.diagonal())
    actual = fit_and_score(EASE(l2=25, heavy_user_power=0), events, context)
    np.testing.assert_allclose(actual[matrix == 0], expected[matrix == 0], atol=1e-4)


def test_slim_matches_non_negative_ridge_regression(training_data, context):
    matrix, item_count = build_binary_matrix(training_data.events), training_data.events.n_items
    weights = np.zeros((item_count, item_count))
    for item in range(item_count):
        is_feature = np.arange(item_count) != item
        design = np.vstack([matrix[:, is_feature], 5 * np.eye(item_count - 1)])
        targets = np.r_[matrix[:, item], np.zeros(item_count - 1)]
        weights[is_feature, item] = nnls(design, targets)[0]
    model = SLIM(l2=25, heavy_user_power=0, neighbors=item_count, sweeps=1000)
    actual = fit_and_score(model, training_data.events, context)
    np.testing.assert_allclose(actual, matrix @ weights, atol=1e-3)


def test_graph_filter_matches_neighbors_plus_projection(training_data, context):
    matrix = build_binary_matrix(training_data.events)
    degrees = matrix.sum(axis=0)
    normalized = matrix / np.sqrt(matrix.sum(axis=1, keepdims=True) * degrees)
    basis = np.linalg.svd(normalized)[2][:1]
    projection = (basis / np.sqrt(degrees)).T @ (basis * np.sqrt(degrees))
    expected = matrix * degrees**-0.2 @ (normalized.T @ normalized) + 0.3 * matrix @ projection
    model = GraphFilter(user_power=0.5, popularity_power=0, rank=1, projection_weight=0.3)
    actual = fit_and_score(model, training_data.events, context)
    np.testing.assert_allclose(actual[matrix == 0], expected[matrix == 0], rtol=0.02)


def test_als_step_minimizes_weighted_error(training_data):
    matrix, rows = build_binary_matrix(training_data.events), training_data.full.by_user
    items = np.random.default_rng(0).normal(size=(matrix.shape[1], 5)).astype(np.float32)
    inputs = rows.with_values(np.ones(len(rows.values)))
    users = als._solve_factors(ALS(confidence=4, l2=3), inputs, items)
    gradient = ((1 + 4 * matrix) * (users @ items.T - matrix)) @ items + 3 * users
    np.testing.assert_allclose(gradient, 0, atol=2e-3)


def test_posterior_mean_is_exact_at_full_rank():
    rng = np.random.default_rng(0)
    posterior, total = PosteriorMean((rng.integers(9, size=30), rng.integers(9, size=8)), 8), 0
    for _ in range(20):
        users, items = (rng.standard_normal((count, 4), dtype=np.float32) for count in (30, 8))
        posterior.add_sample(users, items)
        total = total + users[:, :3] @ items[:, :3].T + users[:, 3:] + items[:, 3]
    users, items = posterior.compute_embeddings(mean_rating=3)
    np.testing.assert_allclose(users @ items.T, 3 + total / 20, atol=1e-4)


def test_rank_truncation_costs_under_0_001_rmse(training_data, context):
    truncated_rmse, exact_rmse = (
        measure_rmse(BayesMF(rank=6, stored_rank=rank), training_data, context)
        for rank in (None, 90)
    )
    assert truncated_rmse < exact_rmse + 0.001


@pytest.mark.parametrize("bias_deviation", [0.0, 0.7])
def test_temporal_bias_is_used_only_if_predictive(training_data, context, bias_deviation):
    events, rng = training_data.events, np.random.default_rng(0)
    sessions = rng.integers(3, size=len(events))
    biases = bias_deviation * rng.standard_normal((events.n_users, 3))[events.users, sessions]
    seconds = sessions * 10**7 + rng.integers(1000, size=len(events))
    ratings = (events.ratings + biases).clip(1, 5).astype(np.float32)
    events = replace(events, timestamps=seconds * MICROSECONDS_PER_SECOND, ratings=ratings)
    timed_data = replace(training_data, events=events)
    temporal_rmse, static_rmse = (
        measure_rmse(BayesMF(sweeps=20, use_time=use_time), timed_data, context)
        for use_time in (True, False)
    )
    if bias_deviation:
        assert temporal_rmse < static_rmse - 0.05
    else:
        assert temporal_rmse == pytest.approx(static_rmse, abs=0.003)


def test_uninformative_member_gets_zero_weight(training_data, context):
    member = BayesMF(sweeps=20).fit_rating(training_data, context).validation_scorer
    permuted = replace(member, user_vectors=member.user_vectors[::-1].copy())
    baseline = solve_biases(training_data.train)
    weights = fit_ensemble_weights([member, permuted], baseline, training_data)
    assert weights[0] > 0.8 and weights[1] == 0 and weights.sum() == pytest.approx(1)


def test_member_that_exceeds_memory_is_omitted_with_reason(training_data, context, monkeypatch):
    monkeypatch.setattr(ease, "estimate_memory_bytes", lambda _: 2 * memory.get_total_bytes())
    with pytest.raises(TrainingError, match=r"needs about .* GB.*Use slim"):
        EASE().fit_ranking(training_data, context)
    members = Auto(ranking_members="ease,als").fit_ranking(training_data, context).members
    assert [(member.name, member.weight) for member in members] == [("ease", 0), ("als", 1)]
    assert "needs about" in members[0].settings["left_out"]
    default_members = Auto().fit_ranking(training_data, context).members
    assert "ease" not in [member.name for member in default_members]
