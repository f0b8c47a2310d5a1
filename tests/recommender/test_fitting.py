import polars as pl
import pytest

import reflectrec as rr
from reflectrec.recommender.config_file import choose_model, write_config


def test_info_reports_each_head_with_its_baseline(get_trained_model, two_cluster_ratings):
    info = get_trained_model("cranet").info()
    rating, ranking = info["heads"]["rating"], info["heads"]["ranking"]
    assert (info["rows"], info["users"], info["items"]) == (len(two_cluster_ratings), 120, 40)
    assert rating["baseline"]["name"] == "bias" and rating["score"] < rating["baseline"]["score"]
    assert ranking["baseline"]["name"] == "popular"
    assert ranking["score"] > ranking["baseline"]["score"]


@pytest.mark.parametrize(
    ("ratings", "liked_from", "expected"),
    [
        ([1, 3, 4, 5], None, 4),
        ([0.5, 2.5, 3, 5], None, 3),
        ([-10, 0, 0.5, 10], None, 0.5),
        ([2, 2, 2, 2], None, "any"),
        ([1, 3, 4, 5], "any", "any"),
        ([1, 3, 4, 5], "3", 3),
    ],
)
def test_liked_from_defaults_to_above_scale_middle(ratings, liked_from, expected):
    rows = pl.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 1, 2], "rating": map(float, ratings)})
    assert rr.train(rows, "popular", liked_from=liked_from).info()["liked_from"] == expected


@pytest.mark.parametrize(
    "config",
    [rr.CRANet(hidden=8, epochs=3), rr.BayesMF(rank=2, sweeps=10)],
    ids=lambda config: config.name,
)
def test_seed_determines_learned_parameters(two_cluster_ratings, config):
    models = [rr.train(two_cluster_ratings, config, seed=seed, threads=1) for seed in (1, 1, 2)]
    assert models[0].checksum == models[1].checksum
    # The checksum covers the seed itself, so only scores can show that the seed has an effect.
    for compute_scores in (
        lambda model: model.predict(two_cluster_ratings)["prediction"],
        lambda model: model.recommend(k=40, include_seen=True).sort("user", "item")["score"],
    ):
        scores, same_seed_scores, other_seed_scores = map(compute_scores, models)
        assert scores.equals(same_seed_scores)
        assert (scores - other_seed_scores).abs().mean() > 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "svd"}, "no model 'svd'"),
        ({"model": "bias", "task": "ranking"}, "no ranking head"),
        ({"model": "popular", "liked_from": 6}, "No rating is 6 or more"),
        ({"hidden": 5}, r"CRANet\(hidden=500\)"),
        ({"device": "tpu"}, "`device`"),
        ({"seed": -1}, "`seed`"),
        ({"time_limit": 0}, "`time_limit`"),
        ({"items": pl.DataFrame({"item": ["x"], "title": ["X"]})}, "No title is for an item"),
    ],
)
def test_invalid_train_option_is_rejected(two_cluster_ratings, options, message):
    with pytest.raises(rr.ReflectrecError, match=message):
        rr.train(two_cluster_ratings, **options)


def test_single_row_is_rejected(two_cluster_ratings):
    with pytest.raises(rr.DataError, match="one row"):
        rr.train(two_cluster_ratings[:1])


def test_checkpoint_directory_of_another_run_is_rejected(two_cluster_ratings, tmp_path):
    for _ in range(2):
        rr.train(two_cluster_ratings, "bias", checkpoint=tmp_path)
    with pytest.raises(rr.ModelFileError, match="differs in: data, seed"):
        rr.train(two_cluster_ratings[1:], "bias", seed=1, checkpoint=tmp_path)


@pytest.mark.parametrize("name", ["config.toml", "config.json"])
def test_settings_override_config_which_overrides_preset(tmp_path, name):
    write_config(rr.CRANet(hidden=7, epochs=3), tmp_path / name)
    model = choose_model(None, "paper", tmp_path / name, {"epochs": 4})
    assert model == rr.CRANet.preset("paper", hidden=7, epochs=4)
