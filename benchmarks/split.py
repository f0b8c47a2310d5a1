"""Write the benchmarks' 90/10 split: split.py RATINGS DIRECTORY [SEED].

The other benchmarks read DIRECTORY's train.csv and test.csv with `load_split`.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl


def load_split(directory):
    """Return the training and test tables, with users and items numbered from 0 across both."""
    train, test = (
        pl.read_csv(Path(directory, name), infer_schema=False) for name in ("train.csv", "test.csv")
    )
    table = pl.concat([train, test]).with_columns(
        pl.col("user", "item").rank("dense").cast(pl.Int32) - 1,
        pl.col("^rating$").cast(pl.Float64),
        pl.col("^timestamp$").cast(pl.Int64),
    )
    return table.head(len(train)), table.tail(len(test))


def split_rows(table, test_fraction, seed):
    """Return training and test rows. The test rows are the start of a seeded permutation."""
    shuffled = table[np.random.default_rng(seed).permutation(len(table))]
    test_count = int(len(table) * test_fraction)
    return shuffled[test_count:], shuffled[:test_count]


def compute_matrix_shape(*tables):
    """Return the shape of the users × items matrix that the integer IDs of `tables` index."""
    return tuple(max(table[entity].max() for table in tables) + 1 for entity in ("user", "item"))


def main(source, directory, seed="0"):
    # Imported here, so that a baseline's peak memory does not include reflectrec.
    from reflectrec.data.rows import MICROSECONDS_PER_SECOND
    from reflectrec.io.read import read_dataset

    dataset = read_dataset(source)
    pairs = dataset.interactions
    columns = {"user": dataset.users.ids[pairs.users], "item": dataset.items.ids[pairs.items]}
    if dataset.scale is not None:
        columns["rating"] = pairs.ratings
    if pairs.timestamps is not None:
        columns["timestamp"] = pairs.timestamps // MICROSECONDS_PER_SECOND
    Path(directory).mkdir(parents=True, exist_ok=True)
    train, test = split_rows(pl.DataFrame(columns), 0.1, int(seed))
    train.write_csv(Path(directory, "train.csv"))
    test.write_csv(Path(directory, "test.csv"))


if __name__ == "__main__":
    main(*sys.argv[1:])
