"""Time every feature through Python, the command line and HTTP: features.py SIZE [MODEL_NAME...].

SIZE is `small` or `large`; both are synthetic. Each named model is fitted (by default all), and
the first one serves the queries. Prints a Markdown table that compares each feature with a
baseline: another library, or a lower bound. Without Surprise and implicit, their cells are empty.
"""

import hashlib
import logging
import os
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from baselines import build_binary_matrix, prepare_implicit_als, prepare_surprise
from serving import start_server
from split import compute_matrix_shape
from timing import format_duration, measure_command, measure_median_seconds

import reflectrec as rr
from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.io.read import read_dataset
from reflectrec.models.registry import get_model_class, list_model_names

SIZES = {
    "small": SyntheticRatings(user_count=1_500, item_count=800, row_count=50_000, seed=7),
    "large": SyntheticRatings(user_count=25_000, item_count=6_000, row_count=2_000_000, seed=7),
}
PAIR_COUNT = 10_000
FACTOR_COUNT = 64


def measure_feature(feature, function, command=None, request=None, baseline=None):
    """Print one table row. An argument that is None leaves its cell empty.

    Args:
        function: Uses the feature in Python.
        command: The arguments of reflectrec, separated by spaces.
        request: A function that sends the HTTP request.
        baseline: A label, and the function to compare with.
    """

    def measure_cell(timed_function):
        if timed_function is None:
            return ""
        return format_duration(measure_median_seconds(timed_function, budget_seconds=0.3))

    run_command = command and partial(measure_command, *command.split())
    cells = [feature, *map(measure_cell, (function, run_command, request))]
    cells.append(f"{measure_cell(baseline[1])} ({baseline[0]})" if baseline else "")
    print(f"| {' | '.join(cells)} |", flush=True)


def benchmark_training(rows, model_names):
    """Time each fit, and save its model in the working directory under the model's name."""
    shape = compute_matrix_shape(rows)
    baselines_by_head = {}
    with suppress(ImportError):
        baselines_by_head["rating"] = "Surprise SVD", prepare_surprise("SVD", rows, shape)
        fit_als = prepare_implicit_als(rows, shape, factors=FACTOR_COUNT)
        baselines_by_head["ranking"] = "implicit ALS", fit_als
    for name in model_names:
        rr.train(rows.head(2_000), name, time_limit=1)  # loads the modules and kernels
        head = get_model_class(name).heads[0]
        measure_feature(
            f"fit `{name}`",
            lambda name=name: rr.train(rows, name).save(name),
            baseline=baselines_by_head.get(head) if name in ("bayes-mf", "ease") else None,
        )


def benchmark_queries(rows, model_path, client):
    model, rng = rr.load(model_path), np.random.default_rng(0)
    user, item = "1", model.recommend("1")["item"][0]
    pairs = rows.sample(PAIR_COUNT, seed=0).drop("rating")
    history = dict(rows.unique("item").sort("item").sample(50, seed=0)["item", "rating"].rows())
    history_entries = [{"item": key, "rating": rating} for key, rating in history.items()]
    pl.DataFrame(history_entries).write_csv("history.csv")
    pairs.write_csv("pairs.csv")
    interactions = build_binary_matrix(rows, compute_matrix_shape(rows))[1:, 1:]  # IDs start at 1
    user_factors, item_factors = (
        rng.random((count, FACTOR_COUNT), np.float32) for count in interactions.shape
    )
    user_indices, first_user_row = np.arange(len(user_factors)), interactions[[0]]
    model_bytes = Path(model_path).read_bytes()

    def build_request(route, **body):
        return lambda: client.post(route, json=body).raise_for_status()

    def build_als_baseline(query_als):
        with suppress(ImportError):
            from implicit.als import AlternatingLeastSquares

            als = AlternatingLeastSquares(factors=FACTOR_COUNT)
            als.user_factors, als.item_factors = user_factors, item_factors
            return f"implicit, {FACTOR_COUNT} factors", partial(query_als, als)
        return None

    def read_and_hash():
        hashlib.sha256(Path(model_path).read_bytes())

    def write_and_sync():
        with Path("copy").open("wb") as file:
            file.write(model_bytes)
            os.fsync(file.fileno())

    def compute_pair_products():
        return (user_factors[pairs["user"] - 1] * item_factors[pairs["item"] - 1]).sum(1)

    measure_feature("no-op", None, "--help", lambda: client.get("/health"))
    measure_feature(
        "load",
        lambda: rr.load(model_path),
        f"info {model_path}",
        baseline=("read and hash", read_and_hash),
    )
    measure_feature("save", lambda: model.save("copy"), baseline=("write and sync", write_and_sync))
    measure_feature(
        f"predict {PAIR_COUNT:,} pairs",
        lambda: model.predict(pairs),
        f"predict {model_path} pairs.csv",
        build_request("/predict", pairs=pairs.to_dicts()),
        (f"NumPy, {FACTOR_COUNT} factors", compute_pair_products),
    )
    measure_feature(
        "recommend for one user",
        lambda: model.recommend(user),
        f"recommend {model_path} --user {user}",
        build_request("/recommend", user=user),
        build_als_baseline(lambda als: als.recommend(0, first_user_row)),
    )
    measure_feature(
        "recommend for all users",
        model.recommend,
        f"recommend {model_path} --all -o recommendations.parquet",
        baseline=build_als_baseline(lambda als: als.recommend(user_indices, interactions)),
    )
    measure_feature(
        "fold in 50 items",
        lambda: model.recommend(history=history),
        f"recommend {model_path} --history history.csv",
        build_request("/recommend", history=history_entries),
        build_als_baseline(lambda als: als.recommend(0, first_user_row, recalculate_user=True)),
    )
    measure_feature(
        "similar items",
        lambda: model.similar(item),
        f"similar {model_path} --item {item}",
        build_request("/similar", item=item),
        build_als_baseline(lambda als: als.similar_items(0)),
    )
    measure_feature(
        "similar users",
        lambda: model.similar(user=user),
        f"similar {model_path} --user {user}",
        build_request("/similar", user=user),
        build_als_baseline(lambda als: als.similar_users(0)),
    )
    measure_feature(
        "explain 50 items",
        lambda: model.explain(item=item, history=history),
        f"explain {model_path} --item {item} --history history.csv",
        build_request("/explain", item=item, history=history_entries),
        build_als_baseline(lambda als: als.explain(0, first_user_row, 0)),
    )
    new_rows = pl.read_csv("new_rows.csv")
    updated_users = np.unique(new_rows["user"].clip(1, len(user_factors))) - 1
    measure_feature(
        "update with 5% more rows",
        lambda: model.update(new_rows),
        f"update {model_path} new_rows.csv -o copy",
        baseline=build_als_baseline(
            lambda als: als.partial_fit_users(updated_users, interactions[updated_users])
        ),
    )
    measure_feature(
        "forget", lambda: model.forget(user), f"forget {model_path} --user {user} -o copy"
    )
    measure_feature(
        "evaluate",
        lambda: rr.evaluate("new_rows.csv", fitted=model),
        f"evaluate new_rows.csv --fitted {model_path}",
        baseline=(
            "predict and recommend",
            lambda: (model.predict(new_rows), model.recommend(k=20)),
        ),
    )
    measure_feature(
        "export ONNX",
        lambda: model.export("model.onnx", "onnx"),
        f"export {model_path} --format onnx -o model.onnx",
        baseline=("write and sync", write_and_sync),
    )
    measure_feature(
        "export vectors",
        lambda: model.export("vectors.parquet", "vectors", approximate=64),
        f"export {model_path} --format vectors --approximate 64 -o vectors.parquet",
        baseline=("recommend for all users", model.recommend),
    )


def main(size, *model_names):
    logging.disable()
    model_names = model_names or list_model_names()
    rows = SIZES[size].generate_frame().cast({"rating": pl.Float64})
    is_new = np.random.default_rng(0).random(len(rows)) < 0.05
    train = rows.filter(~is_new)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        rows.filter(is_new).write_csv("new_rows.csv")
        train.write_csv("train.csv")
        print(f"| {len(train):,} rows | Python | Command | HTTP | Baseline |")
        print("|---" * 5 + "|")
        measure_feature(
            "read",
            lambda: read_dataset("train.csv"),
            "inspect train.csv",
            baseline=("`polars.read_csv`", lambda: pl.read_csv("train.csv")),
        )
        benchmark_training(train, model_names)
        with start_server(model_names[0]) as (_, client):
            benchmark_queries(train, model_names[0], client)


if __name__ == "__main__":
    main(*sys.argv[1:])
