"""Compare models that use event types and weights with the same models ignoring them.

    events.py DATA_DIRECTORY [--model NAME]... [--case NAME]... [--seeds N]

Each case prints NDCG@10 over the whole catalog, as the mean of the seeds. Both sides exclude the
same items from their lists, so the difference comes from the scores alone.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import reflectrec as rr

PAIR = ["user", "item"]
IS_PURCHASE = pl.col("event") == "purchase"
IGNORING = {"event_col": "none", "weight_col": "none", "implicit": True}


class Holdout(NamedTuple):
    train: pl.DataFrame
    test: pl.DataFrame
    excluded: pl.DataFrame


def hold_out_purchases(directory: Path, seed: int) -> Holdout:
    """A fifth of the purchases. Their views and carts stay, and unpurchased items are ranked."""
    events = pl.read_parquet(directory / "retailrocket-small/interactions.parquet")
    test = events.filter(IS_PURCHASE).sample(fraction=0.2, seed=seed)
    train = events.join(test, [*PAIR, "event"], how="anti", maintain_order="left")
    return Holdout(train, test, train.filter(IS_PURCHASE))


def hold_out_purchased_pairs(directory: Path, seed: int) -> Holdout:
    """The same purchases with their views and carts. Only items without any event are ranked."""
    events, test, _ = hold_out_purchases(directory, seed)
    train = events.join(test, PAIR, how="anti", maintain_order="left")
    return Holdout(train, test, train)


def hold_out_artists(directory: Path, seed: int) -> Holdout:
    """A tenth of the pairs."""
    events = pl.read_parquet(directory / "lastfm-hetrec/interactions.parquet")
    test = events.sample(fraction=0.1, seed=seed)
    train = events.join(test, PAIR, how="anti", maintain_order="left")
    return Holdout(train, test, train)


CASES: dict[str, Callable[[Path, int], Holdout]] = {
    "retailrocket-purchases": hold_out_purchases,
    "retailrocket-pairs": hold_out_purchased_pairs,
    "lastfm": hold_out_artists,
}


def compute_ndcg(model: rr.Recommender, holdout: Holdout) -> float:
    users = holdout.test.group_by("user").len().sort("user")
    lists = model.recommend(users["user"], include_seen=True, exclude=holdout.excluded.select(PAIR))
    discounts = 1 / np.log2(np.arange(2, 12))
    ideal_gains = discounts.cumsum()[users["len"].to_numpy().clip(max=10) - 1]
    hits = lists.join(holdout.test, PAIR).join(users.with_columns(ideal=ideal_gains), "user")
    return float((discounts[hits["rank"].to_numpy() - 1] / hits["ideal"]).sum() / len(users))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", action="append")
    parser.add_argument("--case", action="append", choices=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.case or CASES:
        for name in arguments.model or ["auto"]:
            scores = []
            for seed in range(arguments.seeds):
                holdout = CASES[case](arguments.directory, seed)
                models = [
                    rr.train(holdout.train, name, seed=seed, progress=False, **options)
                    for options in ({}, IGNORING)
                ]
                scores.append([compute_ndcg(model, holdout) for model in models])
                head = models[0].info()["heads"]["ranking"]
                chosen = head["strengths"] | (head["settings"] if name == "auto" else {})
                print(f"  seed {seed}: {scores[-1][0]:.4f}, {scores[-1][1]:.4f}", chosen)
            using, ignoring = np.mean(scores, axis=0)
            print(f"{case}, {name}: using {using:.4f}, ignoring {ignoring:.4f}", flush=True)


if __name__ == "__main__":
    main()
