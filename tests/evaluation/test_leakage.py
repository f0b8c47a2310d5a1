"""No trained weight or selected setting depends on a test rating."""

import numpy as np
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.data.splits import create_splitter
from reflectrec.io.read import read_dataset
from reflectrec.models.registry import BUILTIN_MODELS


def randomize_test_ratings(table, *splits):
    """Return `table` with random test ratings, some of them below the training minimum."""
    ratings, rng = table["rating"].to_numpy().copy(), np.random.default_rng(9)
    for name in splits:
        rows = next(create_splitter(name).generate_splits(read_dataset(table).interactions)).test
        ratings[rows] = rng.integers(0, 6, len(rows))
    return table.with_columns(rating=ratings)


def assert_only_scores_change(recorded_fits, table, model, split):
    results = [
        rr.evaluate(t, model, split=split) for t in (table, randomize_test_ratings(table, split))
    ]
    # A checksum covers the model file: every weight, the validation curves and chosen settings.
    checksums = [checksum for checksum, _ in recorded_fits]
    assert checksums[: len(recorded_fits) // 2] == checksums[len(recorded_fits) // 2 :] != []
    assert results[0]["models"][model] != results[1]["models"][model]


@pytest.mark.parametrize("model", BUILTIN_MODELS)
def test_test_ratings_do_not_affect_any_model(ratings, recorded_fits, model):
    assert_only_scores_change(recorded_fits, ratings, model, "random")


@pytest.mark.parametrize("split", ["time", "last", "users"])
def test_test_ratings_do_not_affect_training_under_any_split(
    timestamped_ratings, recorded_fits, split
):
    assert_only_scores_change(recorded_fits, timestamped_ratings, "bias", split)


def test_tuning_ignores_both_default_test_sets(timestamped_ratings):
    expected, actual = (
        rr.tune(table, "bias", trials=12)
        for table in (
            timestamped_ratings,
            randomize_test_ratings(timestamped_ratings, "random", "time"),
        )
    )
    assert expected.model == actual.model
    assert [(t.settings, t.score) for t in expected.trials] == [
        (t.settings, t.score) for t in actual.trials
    ]


def test_repeated_pairs_are_resolved_before_splitting(ratings, recorded_fits):
    duplicates = ratings.with_columns(rating=6 - pl.col("rating"))
    result = rr.evaluate(pl.concat([duplicates, ratings]), "bias", task="rating")
    assert result["protocol"]["train_rows"] + result["protocol"]["test_rows"] == len(ratings)
    assert result["models"] == rr.evaluate(ratings, "bias", task="rating")["models"]
