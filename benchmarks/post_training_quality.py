"""The quality of a trained model's fold-in, updates, explanations and prediction intervals.

post_training_quality.py fold-in DIRECTORY MODEL_NAME
    Accuracy for a held-out tenth of the users, each with a history of 10 ratings.
post_training_quality.py update DIRECTORY MODEL_NAME [row|user|item]...
    Accuracy after an update with 5% of the rows, users or items, against a full refit.
post_training_quality.py explain MODEL [USER_COUNT]
    The decrease of a score when the top item of its explanation is removed from the history.
post_training_quality.py intervals MODEL DIRECTORY
    Coverage and interval score of a model that baselines.py saved.
"""

import sys
import time
from functools import partial

import numpy as np
import polars as pl
from split import load_split

import reflectrec as rr


def compute_rmse(model, test, **options):
    """Return the RMSE on `test`, or NaN if `model` has no rating head."""
    if model.model_state.rating is None:
        return np.nan
    errors = model.predict(test.drop("rating"), **options)["prediction"] - test["rating"]
    return (errors**2).mean() ** 0.5


def compute_ndcg(model, test, **options):
    """Return NDCG@10 on the rows of `test` that are positive by the model's `liked_from`."""
    threshold = model.info()["liked_from"]
    positives = test if threshold == "any" else test.filter(pl.col("rating") >= threshold)
    counts = positives["user"].value_counts()
    hits = model.recommend(counts["user"], **options).join(positives, ["user", "item"])
    ideal_dcgs = np.cumsum(1 / np.log2(np.arange(2, 12)))[counts["count"].clip(1, 10) - 1]
    hits = hits.join(counts.with_columns(ideal_dcg=ideal_dcgs), "user")
    return (1 / np.log2(hits["rank"] + 1) / hits["ideal_dcg"]).sum() / len(counts)


def format_accuracy(model, test, **options):
    rmse, ndcg = compute_rmse(model, test, **options), compute_ndcg(model, test, **options)
    return f"RMSE {rmse:.4f}, NDCG@10 {ndcg:.4f}"


def sample_id_mask(ids, fraction):
    """Return a mask of the rows of `ids` that have one of a random `fraction` of its values."""
    return np.random.default_rng(0).random(ids.max() + 1)[ids] < fraction


def benchmark_fold_in(directory, model_name):
    rows = pl.concat(load_split(directory)).sample(fraction=1, shuffle=True, seed=0)
    is_new_user = sample_id_mask(rows["user"], 0.1)
    train, new_user_rows = rows.filter(~is_new_user), rows.filter(is_new_user)
    is_history = pl.int_range(pl.len()).over("user") < 10
    history, test = new_user_rows.filter(is_history), new_user_rows.filter(~is_history)
    for name in model_name, "bias", "popular":
        print(f"{name}: {format_accuracy(rr.train(train, name), test, history=history)}")


def benchmark_update(directory, model_name, *units):
    train, test = load_split(directory)
    # Loads the modules and kernels.
    rr.train(train.head(20_000), model_name).update(train.tail(20_000))

    def measure_model(label, build_model):
        start = time.perf_counter()
        model = build_model()
        seconds = time.perf_counter() - start
        print(f"{label}: {format_accuracy(model, test)}, {seconds:.2f} s")
        return model

    measure_model("refit", partial(rr.train, train, model_name))
    for unit in units or ["row"]:
        ids = pl.Series(np.arange(len(train))) if unit == "row" else train[unit]
        is_update = sample_id_mask(ids, 0.05)
        train_initial_model = partial(rr.train, train.filter(~is_update), model_name)
        initial_model = measure_model(f"without 5% of {unit}s", train_initial_model)
        measure_model("updated", partial(initial_model.update, train.filter(is_update)))


def benchmark_explain(model_path, user_count=200):
    model, rng = rr.load(model_path).as_text(), np.random.default_rng(0)
    state, score_decreases = model.model_state, []

    def score_without(removed_item, item, history):
        remaining = {key: rating for key, rating in history.items() if key != removed_item}
        return model.recommend(history=remaining, allow=[item])["score"][0]

    for user_index in rng.permutation(len(state.users))[: int(user_count)]:
        user_row = state.histories.matrix.select_rows(np.array([user_index]))
        ratings = state.scale.from_model(user_row.values) if state.scale else user_row.values
        history = dict(zip(state.items.ids[user_row.indices], ratings.tolist(), strict=True))
        item, score = model.recommend(history=history)["item", "score"].row(rng.integers(10))
        removed_items = (
            model.explain(item=item, history=history)["item"][0],
            model.similar(item, k=1, allow=list(history))["item"][0],
            rng.choice(list(history)),
        )
        score_decreases.append(
            [score - score_without(removed_item, item, history) for removed_item in removed_items]
        )
    top_decreases, similar_decreases, random_decreases = np.transpose(score_decreases)
    print(
        f"mean score decrease: top {top_decreases.mean():.4f}, "
        f"most similar {similar_decreases.mean():.4f}, random {random_decreases.mean():.4f}; "
        f"top exceeds random for {(top_decreases > random_decreases).mean():.1%} of the users"
    )


def benchmark_intervals(model_path, directory, confidence_level=0.9):
    model = rr.load(model_path)
    train, test = load_split(directory)
    ratings = test["rating"].to_numpy()
    intervals = model.predict(test, interval=confidence_level)
    low, predictions, high = intervals["low", "prediction", "high"].to_numpy().T
    counts = test.join(train["user"].value_counts(), "user", "left", maintain_order="left")
    counts = counts.with_columns(pl.col("count").fill_null(0))
    has_short_history = (counts["count"] <= counts.unique("user")["count"].quantile(0.2)).to_numpy()

    def compute_interval_score(low, high):
        miss_distances = (low - ratings).clip(min=0) + (ratings - high).clip(min=0)
        return (high - low + 2 / (1 - confidence_level) * miss_distances).mean()

    # The constant-width baseline has the optimal offsets: quantiles of the test errors themselves.
    quantiles = [(1 - confidence_level) / 2, (1 + confidence_level) / 2]
    offsets = np.quantile(ratings - predictions, quantiles)
    constant_bounds = np.clip(predictions + offsets[:, None], *model.info()["scale"])
    is_covered = (low <= ratings) & (ratings <= high)
    print(
        f"coverage {is_covered.mean():.1%}; "
        f"{is_covered[has_short_history].mean():.1%} for the lowest quintile of history length; "
        f"interval score {compute_interval_score(low, high):.3f}, "
        f"with a constant width {compute_interval_score(*constant_bounds):.3f}"
    )


BENCHMARKS = {
    "fold-in": benchmark_fold_in,
    "update": benchmark_update,
    "explain": benchmark_explain,
    "intervals": benchmark_intervals,
}

if __name__ == "__main__":
    BENCHMARKS[sys.argv[1]](*sys.argv[2:])
