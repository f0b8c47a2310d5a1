"""Check that a change leaves every model's results as they were.

    regression.py record DATA_DIRECTORY OUTPUT_DIRECTORY [MODEL...]    at each of two commits
    regression.py compare EXPECTED_DIRECTORY ACTUAL_DIRECTORY

DATA_DIRECTORY is laid out as `REFLECTREC_DATA`. Recordings are comparable only on one machine.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import reflectrec as rr

MODEL_NAMES = (
    *("auto", "cranet", "autorec", "dccr", "dae", "bayes-mf"),
    *("ease", "slim", "graph-filter", "als", "bias", "popular"),
)
RATING_ONLY_NAMES = "dccr", "dae", "bayes-mf", "bias"
# Settings that reach the code paths which the defaults do not.
VARIANTS = {
    "cranet-paper": lambda: rr.CRANet.preset("paper", hidden=32, epochs=4),
    "cranet-tied": lambda: rr.CRANet(reflection="tied", hidden=16, epochs=3),
    "cranet-untied": lambda: rr.CRANet(reflection="untied", hidden=16, epochs=3),
    "cranet-neighbors": lambda: rr.CRANet(reflection="neighbors", hidden=16, epochs=3),
    "dccr-paper": lambda: rr.DCCR.preset("paper", hidden=16, epochs=3, pretrain=False),
    "dae-deep": lambda: rr.DAE(
        layers=5, batch_norm=True, greedy=True, activation="tanh", noise="salt-pepper", epochs=3
    ),
}


def read_datasets(directory):
    """Return ratings with timestamps, and a log without ratings that has repeated pairs."""
    return {
        "ml-100k": pl.read_csv(
            directory / "ml-100k/u.data",
            separator="\t",
            has_header=False,
            new_columns=["user", "item", "rating", "time"],
        ),
        "retailrocket": pl.read_parquet(
            directory / "retailrocket-small/interactions.parquet", columns=["user", "item"]
        ),
    }


def run_queries(model, pairs):
    """Return the result of each kind of query, by name."""
    users, items = pairs["user"].unique(maintain_order=True), pairs["item"]
    history = dict(zip(items[:8], [5, 1, 4, 4, 2, 5, 3, 5], strict=True))
    results = {
        "recommend": model.recommend(users[:300], k=20),
        "recommend-one": model.recommend(users[0], include_seen=True),
        "recommend-history": model.recommend(history=history),
        "recommend-added-history": model.recommend(users[:3], history=history),
        "similar": model.similar(items[0]),
        "explain": model.explain(users[0], items[1]),
    }
    if "rating" in model.info()["heads"]:
        results["predict"] = model.predict(pairs)
        results["predict-history"] = model.predict(pairs[:50], history=history)
        results["intervals"] = model.predict(pairs[:500], interval=0.9)
    return results


def record_model(table, config, output_prefix):
    """Write the results of `config` after training, after an update and after `forget`."""
    is_late = np.random.default_rng(0).random(len(table)) < 0.05
    is_late |= (table["item"] == table["item"][-1]).to_numpy()  # an item that is new in the update
    initial = table.filter(~is_late)
    pairs = initial.drop("rating", strict=False).gather_every(20)
    initial_model = rr.train(initial, config, threads=2)
    updated_model = initial_model.update(table.filter(is_late))
    models = {"trained": initial_model, "updated": updated_model}
    models["forgotten"] = updated_model.forget(
        pairs["user"].unique(maintain_order=True)[-1], threads=2
    )
    for stage, model in models.items():
        queried = pairs.filter(pl.col("user").is_in(model.recommend(k=1)["user"].implode()))
        for query, result in run_queries(model, queried).items():
            result.write_parquet(f"{output_prefix}.{stage}.{query}.parquet")


def record_results(data_directory, output_directory, *names):
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    for dataset_name, table in read_datasets(Path(data_directory)).items():
        has_ratings = "rating" in table.columns
        for name in names or (*MODEL_NAMES, *VARIANTS):
            if has_ratings or name not in (*RATING_ONLY_NAMES, *VARIANTS):
                config = VARIANTS[name]() if name in VARIANTS else name
                record_model(table, config, Path(output_directory, f"{dataset_name}.{name}"))


def compare_results(expected_directory, actual_directory):
    """Print each table that differs, with the largest difference in each numeric column."""
    paths, difference_count = sorted(Path(actual_directory).glob("*.parquet")), 0
    for path in paths:
        actual, expected = map(pl.read_parquet, (path, Path(expected_directory, path.name)))
        if actual.equals(expected):
            continue
        difference_count += 1
        differences = {"rows": (len(expected), len(actual))}
        if len(actual) == len(expected):
            differences = {
                column.name: (column - expected[column.name]).abs().max()
                if column.dtype.is_float()
                else f"{(column != expected[column.name]).sum()} rows"
                for column in actual
                if not column.equals(expected[column.name])
            }
        print(path.stem, differences)
    print(f"{len(paths) - difference_count} of {len(paths)} tables are identical")
    sys.exit(bool(difference_count) or not paths)


if __name__ == "__main__":
    {"record": record_results, "compare": compare_results}[sys.argv[1]](*sys.argv[2:])
