"""Verdicts, the test window and fallback fractions agree between the JSON, terminal and report."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

import reflectrec as rr


def read_headline(path):
    return path.read_text("utf-8").partition("</nav>")[2].partition("</header>")[0]


@pytest.mark.parametrize(
    ("best", "interval", "verdict", "expected"),
    [
        ("bias", (0.001, 0.01), "worse", "5.9% above the baseline, popular"),
        ("bias", (-0.001, 0.01), "no clear difference", "No clear difference from the baseline"),
        ("bias", (0, 0.01), "no clear difference", "No clear difference from the baseline"),
        ("bias", None, "too few users", "Too few users to compare with the baseline"),
        ("popular", (-0.01, -0.001), "worse", "No model beats the baseline"),
        ("popular", (-0.01, 0.001), "no clear difference", "No clear difference from bias"),
        ("popular", None, "too few users", "Too few users to compare with bias"),
    ],
)
def test_headline_follows_the_paired_interval(
    run_command, ratings, tmp_path, monkeypatch, best, interval, verdict, expected
):
    result = rr.evaluate(ratings, "bias")
    scores = {"bias": 0.1, "popular": 0.1} | {best: 0.1059}
    for label, score in scores.items():
        result["models"][label]["ndcg@10"] = score
    difference = {"model": "bias", "against": "popular", "metric": "ndcg@10"}
    difference["difference"] = scores["bias"] - scores["popular"]
    result["differences"] = [difference | dict(zip(("low", "high"), interval or (), strict=False))]
    result.write_report(path := tmp_path / "report.html")
    monkeypatch.setattr(rr, "evaluate", lambda *_, **__: result)
    terminal_output = run_command("evaluate", "ratings.csv", "--model", "bias").out
    assert f"<td>{verdict}</td>" in path.read_text("utf-8")
    assert verdict in terminal_output
    for text in read_headline(path), terminal_output:
        assert expected in text
        assert ("above the baseline" in text or "No model beats" in text) == (verdict == "worse")


def test_headline_names_models_that_tie_with_the_best(ratings, tmp_path):
    rr.evaluate(ratings, ["bias", "bias"], task="rating", report=tmp_path / "report.html")
    assert "No clear difference from bias-2" in read_headline(tmp_path / "report.html")


def test_every_output_has_test_window_and_fallback_fractions(
    run_command, timestamped_ratings, tmp_path
):
    table = timestamped_ratings.sort("timestamp")
    train = table.head(2700)
    test = table.tail(300).with_columns(
        user=pl.when(pl.col("user") % 5 == 0).then(pl.col("user") + 1000).otherwise("user")
    )
    pl.concat([train, test]).write_csv(tmp_path / "ratings.csv")
    arguments = "evaluate", tmp_path / "ratings.csv", "--model", "bias"
    result = json.loads(run_command(*arguments, "--json").out)["time_cut"]
    terminal_output = run_command(*arguments, "--report", tmp_path / "report.html").out

    start, end = (datetime.fromtimestamp(test["timestamp"][index], UTC) for index in (0, -1))
    window = result["protocol"]["test_window"]
    assert [datetime.fromisoformat(window[key]) for key in ("start", "end")] == [start, end]
    fraction = (rr.train(train, "bias").predict(test)["source"] == "fallback").mean()
    fractions = result["details"]["bias"]["fallback_share"]
    assert fractions["ratings"] == pytest.approx(fraction)
    for text in terminal_output, (tmp_path / "report.html").read_text("utf-8"):
        assert f"{start:%F %T} to {end:%F %T} UTC" in text
        assert f"{fraction:.1%}" in text
        assert f"{fractions['lists']:.1%}" in text


def test_window_covers_all_splits_and_needs_timestamps(ratings, timestamped_ratings):
    window = rr.evaluate(timestamped_ratings, "bias", folds=3, task="rating")["protocol"][
        "test_window"
    ]
    assert window == {"start": "2020-09-13T12:26:40Z", "end": "2020-10-18T05:30:00Z"}
    assert "test_window" not in rr.evaluate(ratings, "bias", task="rating")["protocol"]


def test_fold_in_users_are_not_fallbacks(ratings):
    result = rr.evaluate(ratings, "bias", split="users", given=5)
    assert result["details"]["bias"]["fallback_share"]["lists"] == 0
