"""Rare items in heavy users' recommendations: heavy_users.py DATA_DIRECTORY [MODEL_NAME].

For three time ranges of online-retail's purchases and three seeds, prints the fraction of the
top-10 items of customers with 200 or more distinct items that have at most 10 buyers.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

import reflectrec as rr

TIME_RANGES = {
    "from 2011-09-14": pl.col("timestamp") >= datetime(2011, 9, 14, tzinfo=UTC).timestamp(),
    "before 2011-09-14": pl.col("timestamp") < datetime(2011, 9, 14, tzinfo=UTC).timestamp(),
    "from 2011-06-01": pl.col("timestamp") >= datetime(2011, 6, 1, tzinfo=UTC).timestamp(),
}


def read_purchases(data_directory, time_range):
    """Return the purchases of identified customers in a key of `TIME_RANGES`, in time order."""
    events = pl.read_parquet(Path(data_directory, "online-retail", "interactions.parquet"))
    is_purchase = ~pl.col("event").cast(pl.String).is_in(["cancel", "adjust"])
    purchases = events.drop_nulls("user").filter(is_purchase, TIME_RANGES[time_range])
    purchases = purchases.select(pl.col("user", "item").cast(pl.String), "timestamp")
    return purchases.sort("timestamp", maintain_order=True)


def compute_rare_item_fraction(model, interactions, min_history_length=200):
    """Return the fraction of heavy users' top-10 items that have at most 10 distinct users."""
    pairs = interactions.select("user", "item").unique()
    users = pairs.group_by("user").len().filter(pl.col("len") >= min_history_length)["user"]
    recommendations = model.recommend(users, k=10).join(pairs.group_by("item").len(), on="item")
    return (recommendations["len"] <= 10).mean()


def main(data_directory, model_name="auto"):
    for time_range in TIME_RANGES:
        purchases = read_purchases(data_directory, time_range)
        for seed in range(3):
            model = rr.train(purchases, model_name, seed=seed, threads=1)
            fraction = round(compute_rare_item_fraction(model, purchases), 4)
            print(json.dumps({"range": time_range, "seed": seed, "rare": fraction}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
