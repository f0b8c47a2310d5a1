"""Accuracy, time and memory of reflectrec and other libraries: baselines.py DIRECTORY NAME...

A baseline's settings are selected on a tenth of the training rows, and the best are refitted on
all of them. reflectrec uses its defaults. Each fit runs in a new process with one thread, and its
time is that process's CPU time, without reading, imports or the search. Prints one JSON line per
NAME. reflectrec's models are saved in DIRECTORY, and scored from that file.
"""

import argparse
import json
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from split import compute_matrix_shape, load_split, split_rows

K = 20


class ModelEntry(NamedTuple):
    """A model to measure.

    `prepare_fit(train, shape, **settings)` does the untimed imports and conversions, and returns
    the timed fit function. That returns a query function: from test rows to predicted ratings,
    or from user indices to their top `K` items.
    """

    task: str
    prepare_fit: Callable
    candidate_settings: list[dict]


def build_grid(**values):
    return [dict(zip(values, row, strict=True)) for row in product(*values.values())]


def build_binary_matrix(table, shape):
    coordinates = table["user"].to_numpy(), table["item"].to_numpy()
    return sparse.csr_matrix((np.ones(len(table), dtype=np.float32), coordinates), shape=shape)


def prepare_surprise(algorithm, train, shape, **settings):
    import surprise

    reader = surprise.Reader(rating_scale=(train["rating"].min(), train["rating"].max()))
    frame = train.select("user", "item", "rating").to_pandas()
    trainset = surprise.Dataset.load_from_df(frame, reader).build_full_trainset()

    def fit_model():
        model = getattr(surprise, algorithm)(verbose=False, **settings).fit(trainset)
        return lambda test: [model.predict(*pair).est for pair in test["user", "item"].rows()]

    return fit_model


def prepare_myfm(train, shape, rank, probit=False):
    """Bayesian SVD++ with implicit features of both users and items, and 200 sweeps."""
    import myfm

    def build_features(matrix):
        weights = 1 / np.sqrt(np.maximum(np.asarray(matrix.sum(axis=1)), 1))
        one_hot = sparse.identity(matrix.shape[0])
        return sparse.hstack([one_hot, matrix.multiply(weights)], format="csr")

    interactions = build_binary_matrix(train, shape)
    features_by_entity = {
        "user": build_features(interactions),
        "item": build_features(interactions.T),
    }

    def build_blocks(table):
        return [
            myfm.RelationBlock(table[entity].to_numpy(), features)
            for entity, features in features_by_entity.items()
        ]

    def fit_model():
        rating_values, classes = np.unique(train["rating"].to_numpy(), return_inverse=True)
        model = (myfm.MyFMOrderedProbit if probit else myfm.MyFMRegressor)(rank=rank)
        model.fit(
            None,
            classes if probit else rating_values[classes],
            build_blocks(train),
            n_iter=200,
            n_kept_samples=195,
            group_shapes=[*shape, *shape[::-1]],
        )
        if probit:
            return lambda test: model.predict_proba(None, build_blocks(test)) @ rating_values
        return lambda test: model.predict(None, build_blocks(test))

    return fit_model


def prepare_implicit_als(train, shape, **settings):
    from implicit.als import AlternatingLeastSquares

    interactions = build_binary_matrix(train, shape)

    def fit_model():
        model = AlternatingLeastSquares(num_threads=1, random_state=0, **settings)
        model.fit(interactions, show_progress=False)
        return lambda users: model.recommend(users, interactions[users], N=K)[0]

    return fit_model


def prepare_reflectrec(model_name, task, train, shape, **settings):
    import reflectrec as rr
    from reflectrec.models.registry import get_model_class

    options = {"task": task, "threads": 1} | ({"liked_from": "any"} if task == "ranking" else {})
    rr.train(train.head(20_000), model_name, **options)  # loads the modules and kernels

    def query_saved_model(fitted_model, queries):
        model_path = f"{model_name}-{task}.rrec"
        fitted_model.save(model_path)
        model = rr.load(model_path)
        if task == "rating":
            return model.predict(queries.drop("rating"))["prediction"]
        recommendations = model.recommend(pl.Series("user", queries), k=K)
        return recommendations["item"].cast(pl.Int64).to_numpy().reshape(len(queries), K)

    def fit_model():
        config = get_model_class(model_name)(**settings)
        return partial(query_saved_model, rr.train(train, config, **options))

    return fit_model


BASELINES = {
    "surprise-biases": ModelEntry("rating", partial(prepare_surprise, "BaselineOnly"), [{}]),
    "surprise-svd": ModelEntry(
        "rating",
        partial(prepare_surprise, "SVD", random_state=0),
        build_grid(n_epochs=[20, 60], reg_all=[0.02, 0.05, 0.1, 0.3], init_std_dev=[0.02]),
    ),
    "myfm": ModelEntry("rating", prepare_myfm, build_grid(rank=[10, 32])),
    "myfm-probit": ModelEntry(
        "rating", partial(prepare_myfm, probit=True), build_grid(rank=[10, 32])
    ),
    "implicit-als": ModelEntry(
        "ranking",
        prepare_implicit_als,
        build_grid(
            factors=[32, 64, 256], alpha=[1.0, 2.0, 10.0, 40.0], regularization=[10.0, 60.0]
        ),
    ),
}


def get_model_entry(name):
    """`name` is a key of `BASELINES`, or MODEL_NAME:TASK for a model of reflectrec."""
    if name in BASELINES:
        return BASELINES[name]
    model_name, task = name.split(":")
    return ModelEntry(task, partial(prepare_reflectrec, model_name, task), [{}])


def compute_ranking_metrics(top_items, relevant_items):
    hits = np.array(
        [np.isin(row, items) for row, items in zip(top_items, relevant_items, strict=True)]
    )
    relevant_counts = np.array([len(items) for items in relevant_items])
    discounts = 1 / np.log2(np.arange(2, K + 2))
    ideal_dcgs = np.cumsum(discounts)
    metrics = {}
    for k in 10, K:
        dcgs = hits[:, :k] @ discounts[:k]
        metrics[f"ndcg@{k}"] = np.mean(dcgs / ideal_dcgs[np.minimum(relevant_counts, k) - 1])
    return metrics | {f"recall@{K}": np.mean(hits.sum(axis=1) / relevant_counts)}


def measure_model(name, directory, settings, *, is_validation):
    """Return the metrics on the test rows or, if `is_validation`, on held-out training rows."""
    train, test = load_split(directory)
    os.chdir(directory)
    shape = compute_matrix_shape(train, test)
    if is_validation:
        train, test = split_rows(train, 0.1, seed=1)
    entry = get_model_entry(name)
    fit_model = entry.prepare_fit(train, shape, **settings)
    start = time.process_time()
    query_model = fit_model()
    seconds = time.process_time() - start
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if entry.task == "rating":
        rating_range = train["rating"].min(), train["rating"].max()
        errors = np.clip(np.asarray(query_model(test)), *rating_range) - test["rating"].to_numpy()
        metrics = {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.mean(np.abs(errors))}
    else:
        relevant = test.group_by("user").agg("item").sort("user")
        top_items = query_model(relevant["user"].to_numpy().copy())
        metrics = compute_ranking_metrics(top_items, relevant["item"].to_list())
    metrics = {key: round(float(value), 4) for key, value in metrics.items()}
    return metrics | {"seconds": round(seconds, 1), "peak_mb": round(peak_megabytes)}


def select_best_settings(candidates, submit_measurement):
    if len(candidates) == 1:
        return candidates[0]
    trials = [submit_measurement(settings, is_validation=True).result() for settings in candidates]
    losses = [trial["rmse"] if "rmse" in trial else -trial["ndcg@10"] for trial in trials]
    return candidates[int(np.nanargmin(losses))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", metavar="DIRECTORY")
    parser.add_argument(
        "names", nargs="+", metavar="NAME", help=f"{', '.join(BASELINES)}, or MODEL_NAME:TASK"
    )
    parser.add_argument("--settings", type=json.loads, help="a JSON list of settings to search")
    arguments = parser.parse_args()
    for library in "OMP", "OPENBLAS", "MKL":
        os.environ[f"{library}_NUM_THREADS"] = "1"
    spawn_context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn_context, max_tasks_per_child=1) as pool:
        for name in arguments.names:
            submit_measurement = partial(pool.submit, measure_model, name, arguments.directory)
            candidates = arguments.settings or get_model_entry(name).candidate_settings
            settings = select_best_settings(candidates, submit_measurement)
            labels = {"split": Path(arguments.directory).name, "name": name, "settings": settings}
            metrics = submit_measurement(settings, is_validation=False).result()
            print(json.dumps(labels | metrics), flush=True)


if __name__ == "__main__":
    main()
