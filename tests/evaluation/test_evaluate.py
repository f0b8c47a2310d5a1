"""`evaluate` against metrics computed independently from `train`, `predict` and `recommend`."""

import json

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

import reflectrec as rr
from reflectrec.data.splits import UserSplitter
from reflectrec.io.read import read_dataset

TREC_NAMES = {"ndcg": "ndcg_cut", "recall": "recall", "precision": "P", "map": "map_cut"}


def split_randomly(table, seed=0):
    order = np.random.default_rng(seed).permutation(len(table))
    return table[order[len(table) // 10 :]], table[order[: len(table) // 10]]


def run_trec_eval(recommendations, positives, k):
    qrels, scores = {}, {}
    for user, item in positives.select("user", "item").iter_rows():
        qrels.setdefault(str(user), {})[str(item)] = 1
    for user, item, rank in recommendations.select("user", "item", "rank").iter_rows():
        scores.setdefault(str(user), {})[str(item)] = -float(rank)
    names = TREC_NAMES | {"hit_rate": "success"}
    measures = {f"{name}.{k}" for name in names.values()} | {"recip_rank"}
    results = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(scores).values()
    keys = {metric: f"{name}_{k}" for metric, name in names.items()} | {"mrr": "recip_rank"}
    return {f"{name}@{k}": np.mean([row[key] for row in results]) for name, key in keys.items()}


@pytest.fixture(scope="module")
def train_test(ratings):
    """A split whose test rows include a new user and a new item, both positive."""
    train, test = split_randomly(ratings)
    cold = pl.DataFrame({"user": [999, 1], "item": [1, 999], "rating": [5, 5]}, test.schema)
    return train, pl.concat([test, cold])


@pytest.mark.parametrize("name", ["bias", "popular", "cranet"])
@pytest.mark.parametrize("k", [3, 500])
def test_metrics_match_trec_eval_and_sklearn(train_test, name, k):
    train, test = train_test
    model = rr.train(train, name)
    positives = test.filter(pl.col("rating") >= 4)
    recommendations = model.recommend(positives["user"].unique(), k=k)
    expected = run_trec_eval(recommendations, positives, k)
    expected[f"coverage@{k}"] = recommendations["item"].n_unique() / train["item"].n_unique()
    if name != "popular":
        predictions = model.predict(test)["prediction"]
        expected["rmse"] = root_mean_squared_error(test["rating"], predictions)
        expected["mae"] = mean_absolute_error(test["rating"], predictions)

    actual = rr.evaluate(train, name, test=test, k=k)["models"][name]

    assert actual.pop(f"popularity_bias@{k}") > 0
    assert actual == pytest.approx(expected)


def test_cold_rows_are_counted_and_groups_partition_test_rows(train_test):
    train, test = train_test
    result = rr.evaluate(train, "bias", test=test)
    new_users, new_items = (
        ~test[entity].is_in(train[entity].implode()) for entity in ("user", "item")
    )
    protocol = result["protocol"]
    assert protocol["cold_user_rows"] == new_users.sum() > 0
    assert protocol["cold_item_rows"] == new_items.sum() > 0
    assert protocol["cold_rows"] == (new_users | new_items).sum()
    for entity in "user", "item":
        rows = [row for row in result[f"by_{entity}_rows"] if row["metric"] == "rmse"]
        assert (rows[0]["rows"], rows[0]["count"]) == ("0", protocol[f"cold_{entity}_rows"])
        squares = sum(row["count"] * row["models"]["bias"] ** 2 for row in rows)
        assert np.sqrt(squares / len(test)) == pytest.approx(result["models"]["bias"]["rmse"])


def test_groups_match_their_row_count_ranges(train_test):
    train, test = train_test
    rows = rr.evaluate(train, "bias", test=test, k=500)["by_item_rows"]
    actual = {(row["metric"], row["rows"]): row for row in rows}
    row_counts = test.join(train.group_by("item").len(), "item")["len"]
    assert actual["rmse", "5-9"]["count"] == row_counts.is_between(5, 9).sum()
    # Lists of the whole catalog contain every positive item, except the cold ones.
    assert actual["recall@500", "0"]["models"]["bias"] == 0
    assert actual["recall@500", "5-9"]["models"]["bias"] == 1


def test_calibration_matches_predict_intervals(train_test):
    train, test = train_test
    bounds = rr.train(train, "bias").predict(test, interval=0.8)
    (actual,) = (
        level
        for level in rr.evaluate(train, "bias", test=test)["details"]["bias"]["calibration"]
        if level["level"] == 0.8
    )
    assert actual["covered"] == test["rating"].is_between(bounds["low"], bounds["high"]).mean()
    assert actual["width"] == pytest.approx((bounds["high"] - bounds["low"]).mean())


def test_held_out_users_are_scored_by_their_histories(ratings, caplog):
    (split,) = UserSplitter(0.3, given=5).generate_splits(read_dataset(ratings).interactions)
    train, test, history = (ratings[part] for part in vars(split).values())
    predictions = rr.train(train, "bias").predict(test, history=history)["prediction"]
    caplog.clear()
    actual = rr.evaluate(ratings, "bias", split="users", test_share=0.3, given=5)
    assert not caplog.records
    assert actual["models"]["bias"]["rmse"] == pytest.approx(
        root_mean_squared_error(test["rating"], predictions)
    )


def test_repeats_average_the_splits_of_successive_seeds(ratings):
    expected = [
        rr.evaluate(ratings, "bias", seed=seed)["models"]["bias"]["rmse"] for seed in (4, 5)
    ]
    result = rr.evaluate(ratings, "bias", seed=4, repeats=2)
    assert result["details"]["bias"]["splits"]["rmse"] == expected
    assert result["models"]["bias"]["rmse"] == np.mean(expected)
    assert result["details"]["bias"]["sd"]["rmse"] == np.std(expected, ddof=1)
    assert (result["protocol"]["splits"], result["protocol"]["test_rows"]) == (2, 600)


def test_differences_are_paired(ratings):
    models = {"one": rr.Bias(user_damping=5), "same": rr.Bias(user_damping=5)}
    result = rr.evaluate(ratings, models | {"flat": rr.Bias(item_damping=1e6)}, folds=3)
    actual = {
        row["against"]: row
        for row in result["differences"]
        if row["model"] == "one" and row["metric"] == "rmse"
    }
    assert (actual["same"]["low"], actual["same"]["high"]) == (0, 0)
    assert actual["flat"]["low"] < actual["flat"]["difference"] < actual["flat"]["high"] < 0


def test_too_few_users_give_no_interval(ratings):
    result = rr.evaluate(ratings.filter(pl.col("user") < 8), "bias")
    assert result["differences"]
    assert not any("low" in row for row in result["differences"])


def test_timestamps_add_time_split_only_by_default(ratings, timestamped_ratings):
    by_time = rr.evaluate(timestamped_ratings, "bias", split="time")
    assert rr.evaluate(timestamped_ratings, "bias")["time_cut"]["models"] == by_time["models"]
    assert "time_cut" not in rr.evaluate(timestamped_ratings, "bias", split="random")
    assert "time_cut" not in rr.evaluate(ratings.with_columns(timestamp=1_600_000_000), "bias")


@pytest.mark.parametrize(
    ("columns", "task", "expected"),
    [(3, None, ["popular", "bias"]), (3, "ranking", ["popular"]), (2, None, ["popular"])],
)
def test_baselines_depend_on_task_and_data(ratings, columns, task, expected):
    assert list(rr.evaluate(ratings[:, :columns], "popular", task=task)["models"]) == expected


def test_duplicate_model_names_get_numbered_labels(ratings):
    result = rr.evaluate(ratings.to_pandas(), ["bias", rr.Bias(user_damping=99)], task="rating")
    assert result.table()["model"].tolist() == ["bias", "bias-2"]
    assert "bias-2" in repr(result)


def test_fitted_model_scores_like_newly_trained_model(train_test, tmp_path):
    train, test = train_test
    rr.train(train, "cranet").save(tmp_path / "model.rrec")
    expected = rr.evaluate(train, "cranet", test=test)["models"]
    assert rr.evaluate(test, fitted=tmp_path / "model.rrec")["models"] == expected
    assert rr.evaluate(train, test=test, fitted=tmp_path / "model.rrec")["models"] == expected
    result = rr.evaluate(test, "cranet", fitted=tmp_path / "model.rrec", task="rating")
    assert list(result["models"]) == ["cranet (fitted)", "cranet", "bias"]


def test_liked_from_overrides_fitted_model_threshold(train_test):
    train, test = train_test
    result = rr.evaluate(test, fitted=rr.train(train, "bias"), liked_from="any")
    expected = rr.evaluate(train, "bias", test=test, liked_from="any")
    assert result["protocol"]["liked_rows"] == len(test)
    assert result["models"]["popular"] == expected["models"]["popular"]


def test_training_pairs_are_excluded_from_test_set(train_test):
    train, test = train_test
    model = rr.train(train, "bias")
    expected = rr.evaluate(test, fitted=model)
    for actual in (
        rr.evaluate(pl.concat(train_test), fitted=model),
        rr.evaluate(train, "bias", test=pl.concat(train_test)),
    ):
        assert actual["protocol"]["left_out_rows"] == len(train)
        assert actual["models"]["bias"] == expected["models"]["bias"]
    with pytest.raises(rr.DataError, match="pairs of the training data"):
        rr.evaluate(train, fitted=model)


def test_test_set_with_other_scale_or_no_ratings_is_rejected(train_test):
    train, test = train_test
    with pytest.raises(rr.DataError, match="one scale"):
        rr.evaluate(train, "bias", test=test.with_columns(pl.col("rating") * 20))
    with pytest.raises(rr.DataError, match="liked_from='any'"):
        rr.evaluate(train, "bias", test=test.drop("rating"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "list lengths"),
        ({"k": [2.5]}, "list lengths"),
        ({"task": "lists"}, "`task`"),
        ({"task": "ranking"}, "no ranking head"),
        ({"split": "leave-one-out"}, "Choose from"),
        ({"repeats": 10**9}, "fewer splits"),
        ({"split": "time"}, "timestamps"),
        ({"test": "test.csv", "folds": 3}, "define the test rows"),
        ({"hidden": 5}, "no option 'hidden'"),
        ({"report": "no/such/directory.html"}, "Cannot write"),
    ],
)
def test_invalid_options_fail_before_any_fit(ratings, recorded_fits, options, message):
    with pytest.raises(rr.ReflectrecError, match=message):
        rr.evaluate(ratings, "bias", **options)
    assert not recorded_fits


@pytest.mark.parametrize(
    "rows",
    [
        [(1, 1, 5), (1, 2, 3), (2, 1, 4), (2, 2, 5)],
        [(1, item, 1 + item % 5) for item in range(30)],
        [(user, 1, 1 + user % 5) for user in range(30)],
        [(user, item, 3) for user in range(8) for item in range(4)],
    ],
)
def test_degenerate_data_gives_valid_json_and_a_report(rows, tmp_path):
    table = pl.DataFrame(rows, ["user", "item", "rating"], orient="row")
    result = rr.evaluate(table, "bias", report=tmp_path / "report.html")
    assert json.loads(json.dumps(result, allow_nan=False))["models"]["bias"]["rmse"] >= 0
