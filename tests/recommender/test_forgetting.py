"""After `forget`, only gradient-trained weights may depend on the forgotten rows."""

from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.factors import GaussianPrior
from reflectrec.models.wrappers.funnel import compute_log_conversions
from reflectrec.serialization.base import Serializable
from reflectrec.serialization.codec import encode_tree

FIXTURE_PATHS = sorted((Path(__file__).parent / "formats").glob("*/*.rrec"))
USER_ID = "7"
EXCLUSIVE_ITEM_ID = "only-rated-by-7"


def generate_ratings(user_count, item_count, row_count):
    """Return ratings sorted by user, as a model stores them. Only `USER_ID` rates one item."""
    ratings = SyntheticRatings(
        user_count, item_count, row_count, rank=2, factor_scale=1.2
    ).generate_frame()
    extra_row = ratings.filter(user=int(USER_ID))[:1].with_columns(item=pl.lit(EXCLUSIVE_ITEM_ID))
    ratings = pl.concat([ratings.cast({"item": pl.String}), extra_row])
    return ratings.sort("user", maintain_order=True).cast({"user": pl.String})


def find_nodes(node, kind):
    """Yield every stored object of `kind` in a tree."""
    if isinstance(node, tuple):
        for child in node:
            yield from find_nodes(child, kind)
    elif isinstance(node, Serializable):
        if node.kind == kind:
            yield node
        for field in fields(node):
            yield from find_nodes(getattr(node, field.name), kind)


def assert_same_arrays(actual, expected):
    actual, expected = encode_tree(actual), encode_tree(expected)
    assert actual.keys() == expected.keys()
    for name in actual.keys() - {"description"}:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


def compute_weighted_histories(model_state):
    """Return the dense users × items input of a linear ranker."""
    return (
        model_state.ranking.ranker.weighting.weigh_queries(model_state.build_queries())
        .to_scipy()
        .toarray()
    )


@pytest.fixture(scope="module")
def ratings():
    return generate_ratings(80, 30, 1200)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (rr.EASE(l2=20), (80, 30, 1200)),
        (rr.EASE(l2=20), (20, 90, 400)),  # solved through the users
        (rr.SLIM(l2=20), (80, 30, 1200)),
        (rr.GraphFilter(popularity_power=0.3, rank=8, projection_weight=1), (80, 30, 1200)),
        (rr.ALS(), (80, 30, 1200)),
        (rr.BayesMF(rank=2, sweeps=10), (80, 30, 1200)),
        (rr.Bias(), (80, 30, 1200)),
        (rr.Popular(), (80, 30, 1200)),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_forget_equals_retraining_for_models_without_network(model, shape):
    ratings = generate_ratings(*shape)
    actual = rr.train(ratings, model, seed=3, threads=1).forget(USER_ID, threads=1).model_state
    remaining_ratings = ratings.filter(pl.col("user") != USER_ID)
    expected = rr.train(remaining_ratings, model, seed=3, threads=1).model_state
    if actual.rating is not None:  # the intervals are calibrated once, at training
        actual = replace(actual, rating=replace(actual.rating, intervals=expected.rating.intervals))
    assert actual.items.ids.equals(expected.items.ids)
    assert_same_arrays(actual, expected)


def test_ease_basis_does_not_span_forgotten_history():
    model = rr.load(FIXTURE_PATHS[0].parent / "ease-users.rrec")
    original, forgotten = model.model_state, model.forget(USER_ID).model_state
    history = compute_weighted_histories(original)[original.users.ids.index_of(USER_ID)]

    def measure_residual(model_state):
        vector = history[original.items.find(model_state.items.ids)]
        basis = np.linalg.qr(model_state.ranking.ranker.basis)[0]
        return np.linalg.norm(vector - basis @ (basis.T @ vector)) / np.linalg.norm(vector)

    assert measure_residual(original) < 0.01
    assert measure_residual(forgotten) > 0.3
    assert forgotten.ranking.ranker.basis.shape[1] == len(forgotten.users)


def test_forget_reverts_update_of_same_user(ratings):
    user_ratings = ratings.filter(user=USER_ID)
    for model in rr.EASE(l2=20), rr.Bias():
        expected = rr.train(ratings.filter(pl.col("user") != USER_ID), model)
        actual = expected.update(user_ratings).forget(USER_ID)
        assert_same_arrays(actual.model_state, expected.model_state)


def test_forget_removes_exclusive_items_from_file(ratings, tmp_path):
    titles = {EXCLUSIVE_ITEM_ID: "A Private Title", "1": "A Public Title"}
    model = rr.train(ratings, "cranet", items=titles, threads=1).forget(USER_ID)
    model.save(tmp_path / "model.rrec")
    content = (tmp_path / "model.rrec").read_bytes()
    assert b"A Public Title" in content
    assert b"A Private Title" not in content and EXCLUSIVE_ITEM_ID.encode() not in content
    assert model.info()["changes"]["forgotten_items"] == 1
    assert model.recommend("1", k=99, include_seen=True)["item"].n_unique() == 30


def test_forget_removes_id_from_enum_dtype(ratings, tmp_path):
    ratings = ratings.with_columns(user="user-" + pl.col("user") + "-id")
    ratings = ratings.cast({"user": pl.Enum(ratings["user"].unique())})
    rr.train(ratings, "bias").forget("user-7-id").save(tmp_path / "model.rrec")
    assert b"user-7-id" not in (tmp_path / "model.rrec").read_bytes()


@pytest.fixture(
    scope="module", params=FIXTURE_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def models_before_and_after(request, tmp_path_factory):
    """A model of each stored kind and format version, before and after `forget`."""
    path, model = tmp_path_factory.mktemp("forgotten") / "model.rrec", rr.load(request.param)
    model.forget(USER_ID, threads=1).save(path)
    return model, rr.load(path)


def test_forget_preserves_quality_of_every_stored_kind(models_before_and_after):
    before, after = models_before_and_after
    user_ids = after.model_state.users.ids
    assert after.model_state.get_interactions().item_counts.min() > 0
    old, new = before.recommend(user_ids, k=5), after.recommend(user_ids, k=5)
    assert len(old.join(new, ["user", "item"])) > 0.7 * len(old)
    if before.model_state.rating is not None:
        pairs = new.select("user", "item")
        old, new = (model.predict(pairs, interval=0.9)["prediction"] for model in (before, after))
        assert (old - new).abs().mean() < 0.15


def test_forget_recomputes_every_statistic(models_before_and_after):
    """A stale statistic minus that of the remaining rows would reveal the forgotten rows."""
    model_state = models_before_and_after[1].model_state
    pairs = model_state.get_interactions()
    biases = solve_biases(pairs)
    for node in [*find_nodes(model_state, "biases"), *find_nodes(model_state, "fallback")]:
        np.testing.assert_allclose(node.item_bias, biases.item_bias, atol=1e-6)
    for node in find_nodes(model_state, "drifting"):
        expected = node.from_interactions(node.base, pairs, node.latest_seconds, node.weights)
        np.testing.assert_allclose(node.residuals.values, expected.residuals.values, atol=0.01)
    for node in find_nodes(model_state, "list-blend"):
        item_counts = model_state.get_active_interactions().item_counts
        order = np.argsort(item_counts)
        increments = np.diff(node.popularity[order])
        assert (increments >= 0).all()
        assert not increments[np.diff(item_counts[order]) == 0].any()
    for node in find_nodes(model_state, "funnel"):
        expected = compute_log_conversions(model_state.get_active_interactions())
        np.testing.assert_allclose(node.log_conversions, expected)
    for node in find_nodes(model_state, "dccr"):
        for terms, readout, vectors in zip(
            (node.user_terms, node.item_terms),
            node.readouts,
            (node.branches[0].user_vectors, node.branches[1].item_vectors),
            strict=True,
        ):
            np.testing.assert_allclose(terms, readout(vectors), atol=0.01)
    for node in find_nodes(model_state, "factors"):
        if node.item_fold_in.kind == "encoding":
            assert_autoencoder_is_current(node.transpose(), pairs.transpose(), biases.user_bias)
        elif node.user_fold_in.kind == "encoding":
            assert_autoencoder_is_current(node, pairs, biases.item_bias)


def assert_autoencoder_is_current(factors, pairs, column_bias):
    rule, ratings = factors.user_fold_in, pairs.by_user
    encoder, baseline = rule.encoder, rule.baseline
    np.testing.assert_allclose(baseline.column_bias.weight, column_bias, atol=1e-3)
    np.testing.assert_allclose(factors.user_vectors, rule.fold_in(ratings, None), atol=0.005)
    weights = pairs.item_counts * encoder.projection.weight.any(axis=1)
    expected_mean = GaussianPrior.from_embeddings(factors.item_vectors, 1, weights).mean
    np.testing.assert_allclose(factors.item_fold_in.mean, expected_mean, atol=1e-5)
    inputs = ratings.with_values(baseline.split_ratings(ratings)[1]) if rule.centered else ratings
    if encoder.kind == "dae-encoder":
        recomputed = encoder.recompute_statistics(ratings, inputs, None)
        np.testing.assert_allclose(encoder(inputs), recomputed(inputs), atol=0.002)
    for neighbors in find_nodes(rule, "neighbors"):
        expected = neighbors.from_vectors(ratings, None)
        assert np.array_equal(neighbors.nearest.weight, expected.nearest.weight)


def test_forget_removes_ratings_from_decoder_bias(ratings):
    model = rr.train(ratings, rr.CRANet(orientation="user"), task="rating", threads=1)

    def compute_trained_biases(model_state):
        baseline = solve_biases(model_state.get_interactions())
        return model_state.rating.predictor.item_vectors[:, -1] - baseline.item_bias

    original, forgotten = model.model_state, model.forget(USER_ID).model_state
    expected = compute_trained_biases(original)[original.items.find(forgotten.items.ids)]
    np.testing.assert_allclose(compute_trained_biases(forgotten), expected, atol=1e-5)


@pytest.mark.parametrize("is_trained_on_user", [True, False])
def test_forget_removes_positives_from_ranking_bias(is_trained_on_user):
    pairs = generate_ratings(200, 300, 1500).select("user", "item")
    item_ids = pairs.filter(pl.len().over("item").is_between(2, 3))["item"].unique().sort()[:20]
    user_pairs = pl.DataFrame({"user": "ann", "item": item_ids})
    config = rr.CRANet(learning_rate=1e-4)
    if is_trained_on_user:
        model = rr.train(pl.concat([pairs, user_pairs]), config, threads=1)
    else:
        model = rr.train(pairs, config, threads=1).update(user_pairs)
    forgotten = model.forget("ann").model_state
    biases = forgotten.ranking.ranker.outputs[:, -1]
    residuals = biases - np.log1p(forgotten.popular.positive_counts)
    # One positive event changes the bias of such an item by at least 0.22.
    assert abs(np.median(residuals[forgotten.items.find(item_ids)]) - np.median(residuals)) < 0.05


def test_forgetting_every_trained_item_leaves_working_model():
    initial_rows = pl.DataFrame(
        {"user": ["a", "a", "b", "b"], "item": list("wxxy"), "rating": [5, 1, 4, 5]}
    )
    new_rows = [("c", "p", 5), ("c", "q", 2), ("d", "p", 4), ("d", "r", 5)]
    model = rr.train(initial_rows, "cranet", threads=1).update(new_rows).forget(["a", "b"])
    assert model.recommend("c")["item"].to_list() == ["r"]
    assert model.predict([("c", "r")])["prediction"].is_between(1, 5).all()


def test_ml_latest_small_user_300_cannot_be_reconstructed(real_data):
    model = rr.train(real_data / "ml-latest-small" / "ratings.csv", rr.EASE(l2=200))
    forgotten = model.forget("300").model_state
    # A basis direction outside the span of the stored histories would reveal the forgotten one.
    span = np.linalg.qr(compute_weighted_histories(forgotten).T)[0]
    basis = forgotten.ranking.ranker.basis
    assert np.linalg.norm(basis - span @ (span.T @ basis), ord=2) < 0.01
