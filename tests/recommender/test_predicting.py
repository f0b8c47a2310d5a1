import numpy as np
import polars as pl
import pytest

import reflectrec as rr


@pytest.fixture(scope="module")
def model_and_test_rows():
    """A model and test rows, where half of the users have few ratings and half are noisy."""
    rng = np.random.default_rng(0)
    counts = np.where(np.arange(1200) < 600, 4, 40)
    users = np.repeat(np.arange(1200), counts)
    items = np.concatenate([rng.permutation(60)[:count] for count in counts])
    noise = rng.normal(size=len(users)) * np.where(users % 2, 1.5, 0.5)
    ratings = rng.normal(size=1200)[users] * 1.5 + rng.normal(size=60)[items] + noise
    table = pl.DataFrame({"user": users, "item": items, "rating": ratings})
    is_test = rng.random(len(table)) < 0.15
    return rr.train(table.filter(~is_test), "bias", scale=(-15, 15)), table.filter(is_test)


def test_predict_keeps_row_order_and_labels_fallbacks(get_trained_model, two_cluster_ratings):
    pairs = [("u0", "i1"), ("nobody", "i0"), ("u0", "i0"), ("u0", "new"), ("u0", "i1"), ("a", "b")]
    table = get_trained_model("bayes-mf").predict(pairs)
    assert table.select("user", "item").rows() == pairs
    assert table["source"].to_list() == ["model", "fallback"] * 3
    assert table["prediction"][0] < 2.5 and table["prediction"][2] > 3.5
    assert table["prediction"][5] == pytest.approx(two_cluster_ratings["rating"].mean(), abs=1e-5)
    assert table["title"][3] is None


def test_predict_returns_empty_table_for_no_pairs(get_trained_model):
    assert get_trained_model("bias").predict([], interval=0.9).shape == (0, 7)


def test_history_applies_only_to_its_users(get_trained_model):
    model = get_trained_model("bayes-mf")
    history = pl.DataFrame({"user": "new", "item": ["i1", "i3", "i0"], "rating": [5, 5, 1]})
    table = model.predict([("new", "i5"), ("new", "i4"), ("u0", "i4")], history=history)
    assert table["source"].to_list() == ["history", "history", "model"]
    assert table["prediction"][0] > 3.5 and table["prediction"][1] < 2.5
    assert table[2:].equals(model.predict([("u0", "i4")]))


def test_predictions_are_equivariant_to_rating_scale(two_cluster_ratings):
    rescaled_ratings = two_cluster_ratings.with_columns(pl.col("rating") * 5 - 15)
    original, rescaled = (
        rr.train(rows, "bias").predict(two_cluster_ratings, interval=0.8)
        for rows in (two_cluster_ratings, rescaled_ratings)
    )
    for column in "prediction", "low", "high":
        np.testing.assert_allclose(rescaled[column], original[column] * 5 - 15, atol=1e-4)


@pytest.mark.parametrize("confidence_level", [0.5, 0.9])
def test_interval_coverage_matches_confidence_level(model_and_test_rows, confidence_level):
    model, test_rows = model_and_test_rows
    table = model.predict(test_rows, interval=confidence_level)
    is_covered = test_rows["rating"].is_between(table["low"], table["high"])
    assert is_covered.mean() == pytest.approx(confidence_level, abs=0.04)
    assert is_covered.filter(test_rows["user"] < 600).mean() == pytest.approx(
        confidence_level, abs=0.1
    )


def test_intervals_are_wider_for_sparse_and_noisy_users(model_and_test_rows):
    model, test_rows = model_and_test_rows
    table = model.predict(test_rows, interval=0.9).with_columns(
        width=pl.col("high") - pl.col("low")
    )
    is_sparse, is_noisy = pl.col("user") < 600, pl.col("user") % 2 == 1
    for mask in is_sparse, is_noisy:
        assert table.filter(mask)["width"].mean() > 1.1 * table.filter(~mask)["width"].mean()


def test_interval_spans_scale_without_validation_rows():
    model = rr.train(pl.DataFrame({"user": [1, 2], "item": [1, 1], "rating": [2, 4]}), "bias")
    assert model.predict([(1, 1)], interval=0.9).select("low", "high").row(0) == (2, 4)


def test_invalid_predict_query_is_rejected(get_trained_model, two_cluster_ratings):
    with pytest.raises(rr.SettingsError, match="between 0 and 1"):
        get_trained_model("bias").predict(two_cluster_ratings, interval=90)
    with pytest.raises(rr.SettingsError, match="only ranks"):
        get_trained_model("popular").predict(two_cluster_ratings)
    with pytest.raises(rr.SettingsError, match="no ratings"):
        rr.train(two_cluster_ratings.drop("rating"), "popular").predict(two_cluster_ratings)


def test_fallback_learns_lower_ratings_of_unknown_items():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(1000), 20)
    is_popular = np.arange(len(users)) % 20 < 12
    items = np.where(is_popular, np.arange(len(users)) % 20, np.arange(len(users)) + 20)
    ratings = np.where(is_popular, 4.0, 2.0) + rng.uniform(-1, 1, len(users))
    model = rr.train(pl.DataFrame({"user": users, "item": items, "rating": ratings}), "bias")
    assert model.predict([(user, -1) for user in range(100)])["prediction"].mean() < 2.6
