"""Splits cut events, and new items and repeats are scored apart."""

import numpy as np
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.data.splits import TimeSplitter, create_splitter
from reflectrec.evaluation.split_plan import SplitPlan

START_SECONDS = 1_700_000_000
MODELS = [rr.Auto(ranking_members=("ease", "als")), "ease"]


def cut_by_time(table):
    cutoff = table["timestamp"].sort()[len(table) - len(table) // 10]
    return table.filter(pl.col("timestamp") < cutoff), table.filter(pl.col("timestamp") >= cutoff)


def train_on_time_split(table, model):
    plan = SplitPlan.from_splitter(rr.read(table), TimeSplitter(), 0)
    return rr.train(plan.build_split(0).train, model, threads=1)


@pytest.fixture(scope="module")
def rerated_table(two_cluster_ratings):
    rng = np.random.default_rng(0)
    rerated = two_cluster_ratings[::4].with_columns(rating=6 - pl.col("rating"))
    table = pl.concat([two_cluster_ratings, rerated])
    return table.with_columns(timestamp=START_SECONDS + rng.permutation(len(table)))


@pytest.mark.parametrize("name", ["shop_events", "rerated_table"])
def test_time_split_equals_cut_made_outside(name, request):
    table = request.getfixturevalue(name)
    train, test = cut_by_time(table)
    inside = rr.evaluate(table, MODELS, split="time", task="ranking", threads=1)
    outside = rr.evaluate(train, MODELS, test=test, task="ranking", threads=1)
    assert inside["models"] == outside["models"]
    for key in "train_rows", "test_rows", "test_events", "left_out_rows", "test_window":
        assert inside["protocol"][key] == outside["protocol"][key]


def test_events_after_cut_do_not_change_model(shop_events):
    train, test = cut_by_time(shop_events)
    changed = test.with_columns(
        pl.col("item").reverse().replace("i0", "novel"),
        pl.col("basket") + "x",
        event=pl.lit("dislike"),
        quantity=pl.col("quantity") * 1000,
    )
    expected = rr.train(train, MODELS[0], threads=1).checksum
    for later_events in test, changed:
        assert train_on_time_split(pl.concat([train, later_events]), MODELS[0]).checksum == expected


@pytest.mark.parametrize("split", ["random", "kfold", "time", "last"])
def test_no_test_rating_has_its_pair_in_training(rerated_table, split):
    splitter = create_splitter(split)
    parts = SplitPlan.from_splitter(rr.read(rerated_table), splitter, 0).build_split(0)
    train, test = parts.train.to_frame(), parts.test.to_frame()
    assert len(test)
    assert test.join(train, ["user", "item"]).is_empty()


def test_weekly_purchases_are_tested_as_repeats(run_command, tmp_path):
    rows = [
        (f"u{user}", f"staple{(user + offset) % 10}", START_SECONDS + 604_800 * week + user)
        for week in range(10)
        for user in range(20)
        for offset in (0, 5)
    ]
    table = pl.DataFrame(rows, ["user", "item", "timestamp"], orient="row")
    result = rr.evaluate(table, "ease", split="time", report=tmp_path / "report.html")
    assert (result["protocol"]["test_events"], result["protocol"]["cold_user_rows"]) == (40, 0)
    assert "ndcg@10" not in result["models"]["ease"]
    assert result["models"]["ease"]["ndcg@10_repeat"] == 1
    table.write_csv(tmp_path / "weekly.csv")
    output = run_command("evaluate", tmp_path / "weekly.csv", "--model", "popular").out
    assert "Lists of 10: repeats" in output


def test_three_kinds_of_list_match_recommend(shop_events):
    train, test = cut_by_time(shop_events.filter(pl.col("event") != "return"))
    model, pair = rr.train(train, "ease"), ["user", "item"]
    owned = train.filter(event="purchase").select(pair).drop_nulls().unique()
    relevant = test.filter(event="purchase").select(pair).drop_nulls().unique()

    def compute_recall(targets, **options):
        lists = model.recommend(targets["user"].unique(), k=3, **options)
        is_hit = pl.col("rank").is_not_null()
        recalls = targets.join(lists, pair, how="left").group_by("user").agg(is_hit.mean())
        return pytest.approx(recalls["rank"].mean())

    scores = rr.evaluate(test, fitted=model, k=3)["models"]["ease"]
    assert scores["recall@3"] == compute_recall(relevant.join(owned, pair, how="anti"))
    repeats = relevant.join(owned, pair)
    assert scores["recall@3_repeat"] == compute_recall(repeats, include_seen=True, allow=owned)
    assert scores["recall@3_all"] == compute_recall(relevant, include_seen=True)


def test_views_are_relevant_only_on_request(shop_events):
    default, with_views = (
        rr.evaluate(shop_events, "popular", split="time", liked_from=liked_from)["protocol"]
        for liked_from in (None, "any")
    )
    assert (default["relevant_events"], with_views["relevant_events"]) == ("consumed", "any")
    assert default["liked_rows_all"] < with_views["liked_rows_all"]


def test_fitted_model_is_not_tested_on_its_training_events(shop_events):
    train, test = cut_by_time(shop_events)
    model = rr.train(train, "ease")
    on_all_events = rr.evaluate(shop_events, fitted=model)
    assert on_all_events["models"] == rr.evaluate(test, fitted=model)["models"]
    with pytest.raises(rr.DataError, match="pairs of the training data"):
        rr.evaluate(train, fitted=model)


def test_tune_optimizes_metric_of_all_items(shop_events):
    result = rr.tune(shop_events, "ease", trials=2, split="time", metric="ndcg@10_all")
    assert result.as_dict()["metric"] == "ndcg@10_all"
