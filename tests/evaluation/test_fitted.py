"""Several fitted models in one evaluation."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import root_mean_squared_error

import reflectrec as rr

PAIR = ["user", "item"]


@pytest.fixture(scope="module")
def rows(ratings):
    """Disjoint `old`, `added` and `test` rows. `old` lacks some users and items."""
    fractions = np.random.default_rng(0).random(len(ratings))
    train, test = ratings.filter(fractions >= 0.2), ratings.filter(fractions < 0.2)
    old = train.filter(pl.col("user") % 7 > 0, pl.col("item") % 9 > 0).gather_every(2)
    return {"old": old, "added": train.join(old, PAIR, "anti"), "new": train, "test": test}


@pytest.fixture(scope="module")
def models(rows):
    return {label: rr.train(rows[label], "bias") for label in ("old", "new")}


def test_command_compares_every_fitted_file(run_command, rows, models, tmp_path):
    rows["test"].write_csv(tmp_path / "test.csv")
    arguments = ["evaluate", tmp_path / "test.csv"]
    for label, model in models.items():
        model.save(tmp_path / f"{label}.rrec")
        arguments += ["--fitted", tmp_path / f"{label}.rrec"]
    result = json.loads(run_command(*arguments, "--json").out)
    assert list(result["models"]) == ["old.rrec", "new.rrec", "bias", "popular"]
    difference = result["differences"][0]
    assert (difference["model"], difference["against"]) == ("old.rrec", "new.rrec")
    assert 0 < difference["low"] < difference["difference"] < difference["high"]
    for label in models:
        assert (
            "also an input" in run_command(*arguments, "--report", tmp_path / f"{label}.rrec").err
        )


def test_labels_are_distinct(rows, models, tmp_path):
    def list_labels(fitted, unfitted=None):
        return list(rr.evaluate(rows["test"], unfitted, fitted=fitted, task="rating")["models"])

    paths = [tmp_path / name / "model.rrec" for name in models]
    for path, model in zip(paths, models.values(), strict=True):
        path.parent.mkdir()
        model.save(path)
    assert list_labels(paths) == ["old/model.rrec", "new/model.rrec", "bias"]
    assert list_labels([paths[0], str(paths[0])]) == ["bias (fitted)", "bias"]
    assert list_labels(list(models.values())) == ["bias (fitted)", "bias-2", "bias"]
    assert list_labels(models, {"old": "bias"}) == ["old (fitted)", "new", "old", "bias"]


def test_training_pairs_of_any_model_are_excluded_from_test_set(rows, models):
    result = rr.evaluate(pl.concat([rows["added"], rows["test"]]), fitted=models)
    assert result["protocol"]["left_out_rows"] == len(rows["added"])
    for label, model in models.items():
        predictions = model.predict(rows["test"])["prediction"]
        expected = root_mean_squared_error(rows["test"]["rating"], predictions)
        assert result["models"][label]["rmse"] == pytest.approx(expected)


@pytest.mark.parametrize(("name", "k"), [("bias", 5), ("bias", 500), ("ease", 5)])
def test_lists_exclude_training_pairs_of_any_model(rows, name, k):
    models = {label: rr.train(rows[label], name) for label in ("old", "new")}
    result = rr.evaluate(rows["test"], fitted=models, k=k)
    positives = rows["test"].filter(pl.col("rating") >= 4)
    for label, model in models.items():
        top_k = model.recommend(positives["user"].unique(), k=500)
        top_k = top_k.join(rows["new"], PAIR, "anti").sort("user", "rank").group_by("user").head(k)
        expected = len(top_k.join(positives, PAIR)) / (k * positives["user"].n_unique())
        assert result["models"][label][f"precision@{k}"] == pytest.approx(expected)


def test_baselines_and_groups_come_from_the_largest_model_in_any_order(rows, models):
    expected = rr.evaluate(rows["test"], fitted={"new": models["new"]})
    for fitted in models, dict(reversed(models.items())):
        actual = rr.evaluate(rows["test"], fitted=fitted)
        assert actual["protocol"] == expected["protocol"] | {"reference": "new"}
        assert actual["details"]["old"]["train_rows"] == len(rows["old"])
        for label, scores in expected["models"].items():
            assert actual["models"][label] == scores
        for key in "by_user_rows", "by_item_rows":
            for group in actual[key]:
                del group["models"]["old"]
            assert actual[key] == expected[key]


def test_different_thresholds_require_liked_from(rows, models):
    fitted = {"implicit": rr.train(rows["new"].select(PAIR), "popular"), "rated": models["old"]}
    with pytest.raises(rr.SettingsError, match=r"implicit: any, rated: 4.*`liked_from`"):
        rr.evaluate(rows["test"], fitted=fitted)
    result = rr.evaluate(rows["test"], fitted=fitted, liked_from=5)
    positives = rows["test"].filter(pl.col("rating") == 5)
    top_k = fitted["implicit"].recommend(positives["user"].unique())
    expected = len(top_k.join(positives, PAIR)) / len(top_k)
    assert result["models"]["implicit"]["precision@10"] == pytest.approx(expected)
    assert result["protocol"]["liked_rows"] == len(positives)
    assert [label for label, scores in result["models"].items() if "rmse" in scores] == [
        "rated",
        "bias",
    ]
    with pytest.raises(rr.SettingsError, match="cannot score implicit"):
        rr.evaluate(rows["test"], fitted=fitted, task="rating")


def test_different_scales_allow_only_ranking_metrics(rows, models):
    doubled = rr.train(rows["new"].with_columns(pl.col("rating") * 2), "bias")
    fitted = {"doubled": doubled, "new": models["new"]}
    with pytest.raises(rr.DataError, match="one scale"):
        rr.evaluate(rows["test"], fitted=fitted, task="rating")
    scores = rr.evaluate(rows["test"], fitted=fitted, task="ranking", liked_from="any")["models"]
    assert scores["doubled"] == scores["new"]


@pytest.mark.parametrize("fitted", [[], {}, [rr.Bias()], 5])
def test_invalid_fitted_argument_is_rejected(rows, fitted):
    with pytest.raises(rr.SettingsError, match="fitted"):
        rr.evaluate(rows["test"], fitted=fitted)


def test_fallback_fractions_match_source_column(rows, models):
    details = rr.evaluate(rows["test"], fitted=models)["details"]
    users = rows["test"].filter(pl.col("rating") >= 4)["user"].unique()
    for label, model in models.items():
        outputs = {"ratings": model.predict(rows["test"]), "lists": model.recommend(users, k=1)}
        expected = {kind: (table["source"] == "fallback").mean() for kind, table in outputs.items()}
        assert details[label]["fallback_share"] == pytest.approx(expected)
    assert (
        0 < details["old"]["fallback_share"]["lists"] < details["old"]["fallback_share"]["ratings"]
    )
    assert list(details["popular"]["fallback_share"]) == ["lists"]
