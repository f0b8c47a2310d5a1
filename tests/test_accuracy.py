"""Default accuracy on public data, on a random 10% of the pairs with seed 0.

Each bound is 0.003 worse than the measured score, to allow for other processors and libraries.
"""

import polars as pl
import pytest

import reflectrec as rr


def compute_test_score(path, model, metric, **options):
    task = "rating" if metric == "rmse" else "ranking"
    evaluation = rr.evaluate(path, model, task=task, split="random", threads=2, **options)
    return evaluation.table().filter(model=model)[metric].item()


@pytest.mark.parametrize(
    ("name", "model", "max_rmse"),
    [
        ("ml-100k/u.data", "auto", 0.8448),
        ("ml-100k/u.data", "bayes-mf", 0.8457),
        ("ml-100k/u.data", "cranet", 0.8689),
        ("ml-100k/u.data", "dccr", 0.8708),
        ("ml-100k/u.data", "bias", 0.9260),
        ("filmtrust/ratings.txt", "cranet", 0.7949),
    ],
)
def test_rmse_is_within_its_bound(real_data, name, model, max_rmse):
    assert compute_test_score(real_data / name, model, "rmse") <= max_rmse


@pytest.mark.parametrize(
    ("name", "model", "min_ndcg"),
    [
        ("ml-100k/u.data", "auto", 0.3633),
        ("ml-100k/u.data", "cranet", 0.3490),
        ("ml-100k/u.data", "ease", 0.3532),
        ("ml-100k/u.data", "als", 0.3485),
        ("ml-100k/u.data", "graph-filter", 0.3328),
        ("citeulike/pairs.parquet", "slim", 0.2425),
    ],
)
def test_ndcg_is_within_its_bound(real_data, name, model, min_ndcg):
    assert compute_test_score(real_data / name, model, "ndcg@10", liked_from="any") >= min_ndcg


def test_event_types_improve_ndcg_of_held_out_purchases(real_data):
    events = pl.read_parquet(real_data / "retailrocket-small/interactions.parquet")
    test = events.filter(event="purchase")[::5]
    train = events.join(test, events.columns, how="anti", maintain_order="left")
    scores = rr.evaluate(train, "slim", test=test, threads=2)["models"]["slim"]
    assert scores["ndcg@10"] >= 0.75  # about 0.45 without the types
