"""Write the current format version's model files, and the results that each must keep giving.

Together the files hold every stored kind. An existing file is never overwritten.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl

import reflectrec as rr
from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.recommender.model_file import FORMAT_VERSION

HISTORY = {"1": 5, "2": 1, "3": 4}
PAIRS = [["1", "2"], ["7", "24"], ["nobody", "3"]]
RATING_CALLS = [
    ("predict", {"pairs": PAIRS, "interval": 0.8}),
    ("predict", {"pairs": PAIRS[2:], "history": HISTORY}),
]
COMMON_CALLS = [
    ("recommend", {"users": ["1", "nobody"], "k": 3}),
    ("recommend", {"users": ["2"], "k": 3, "include_seen": True}),
    ("recommend", {"history": HISTORY, "k": 3}),
    ("similar", {"item": "2", "k": 3}),
    ("explain", {"user": "1", "item": "2", "k": 2}),
]


def generate_ratings(user_count, item_count, row_count):
    """Return ratings with timestamps. Each user's ratings shift from one day to the next."""
    ratings = SyntheticRatings(
        user_count, item_count, row_count, rank=2, factor_scale=1.2, noise=0.4
    ).generate_frame()
    rng = np.random.default_rng(0)
    days = rng.integers(2, size=len(ratings))
    shifts = rng.choice([-1, 0, 1], (user_count + 1, 2))[ratings["user"].to_numpy(), days]
    return ratings.with_columns(
        rating=(pl.col("rating") + shifts).clip(1, 5),
        time=1_700_000_000 + 86_400 * days + np.arange(len(ratings)) % 600,
    )


def list_fixture_factories():
    """Return, for each file name, a function that trains its model."""
    small, large = generate_ratings(60, 24, 900), generate_ratings(150, 40, 2400)
    few_users = generate_ratings(20, 60, 400)
    titles = pl.DataFrame({"item": range(1, 25), "title": [f"Film {n}" for n in range(1, 25)]})

    def train(ratings, model, **options):
        return rr.train(ratings, model, threads=1, **options)

    def train_and_update(ratings, model, **options):
        is_update_row = (pl.col("item") == 24) | (pl.col("user") == 9)
        initial_model = train(ratings.filter(~is_update_row), model, **options)
        return initial_model.update(ratings.filter(is_update_row), items=titles)

    def train_ranking_ensemble():
        """Use the first seed at which the ensemble beats its best member, and so has a cache."""
        config = rr.Auto(ranking_members=("ease", "slim", "cranet", "als"))
        models = (train_and_update(large, config, task="ranking", seed=seed) for seed in range(20))
        return next(model for model in models if model.model_state.ranking.cache is not None)

    def train_with_repeats():
        """Every third pair has a superseded rating, and every fifth a later unrated event."""
        superseded = small[::3].with_columns(
            rating=6 - pl.col("rating"), time=pl.col("time") - 3600
        )
        unrated = small[::5].with_columns(rating=None, time=pl.col("time") + 3600)
        events = pl.concat([small, superseded, unrated], how="vertical_relaxed")
        return train_and_update(events, rr.CRANet(hidden=8))

    def train_on_events():
        """Ratings become event types and quantities. User 5's events are anonymous baskets."""
        names = dict(enumerate(["dislike", "impression", "view", "view", "purchase"], 1))
        events = pl.concat([small, small[::4]]).select(
            pl.col("user").replace(5, None),
            "item",
            "time",
            event=pl.col("rating").cast(pl.Int64).replace_strict(names),
            quantity=pl.int_range(pl.len()) % 7 - 1,
            basket=pl.int_range(pl.len()) // 5,
        )
        model = train(
            events.filter(pl.col("item") != 24), rr.Auto(ranking_members=("ease", "cranet"))
        )
        return model.update(events.filter(item=24))

    return {
        "events": train_on_events,
        "auto-updated": lambda: train_and_update(small, "auto"),
        "auto-ranking": train_ranking_ensemble,
        "auto-rating": lambda: train(large, rr.Auto(rating_members=("cranet",)), task="rating"),
        "bayes-mf": lambda: train(small, rr.BayesMF(rank=2, stored_rank=6)),
        "cranet-neighbors": lambda: train(small, rr.CRANet(reflection="neighbors", hidden=8)),
        "cranet-untied": lambda: train_and_update(
            small, rr.CRANet(reflection="untied", orientation="item", hidden=8)
        ),
        "dae": lambda: train(small, rr.DAE(activation="tanh", layers=5, batch_norm=True, hidden=8)),
        "dccr-clipped": lambda: train(small, rr.DCCR(fuse="clipped", hidden=8, fusion_width=8)),
        "dccr-unclipped": lambda: train(small, rr.DCCR(hidden=8, fusion_width=8)),
        "ease-items": lambda: train(small.drop("rating", "time"), "ease"),
        "ease-users": lambda: train(few_users, "ease"),
        "ease-forgotten": lambda: train(few_users, "ease").forget("5"),
        "slim": lambda: train(small, "slim"),
        "graph-filter": lambda: train(small, rr.GraphFilter(rank=4, projection_weight=1)),
        "als": lambda: train(small, rr.ALS(rank=3)),
        "bias": lambda: train(small, "bias"),
        "popular": lambda: train(small, "popular"),
        "repeats": train_with_repeats,
    }


def record_call(model, method, arguments):
    options = {"replace_history": True} if "history" in arguments else {}
    rows = getattr(model, method)(**arguments, **options).to_dicts()
    return {"method": method, "arguments": arguments, "rows": rows}


def main():
    directory = Path(__file__).with_name(str(FORMAT_VERSION))
    directory.mkdir(exist_ok=True)
    for name, train_model in list_fixture_factories().items():
        path = directory / f"{name}.rrec"
        if path.exists():
            continue
        train_model().as_text().save(path)
        model = rr.load(path)
        calls = RATING_CALLS * ("rating" in model.info()["heads"]) + COMMON_CALLS
        records = [record_call(model, method, arguments) for method, arguments in calls]
        text = "[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n"
        path.with_suffix(".json").write_text(text)


if __name__ == "__main__":
    main()
