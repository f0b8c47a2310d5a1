"""The autoencoders' presets and reflections, through the public API."""

import polars as pl
import pytest

import reflectrec as rr


@pytest.mark.parametrize("model_class", [rr.CRANet, rr.DCCR, rr.DAE])
def test_paper_preset_beats_baseline(two_cluster_ratings, model_class):
    model = model_class.preset("paper", hidden=100, epochs=100, batch_size=4, learning_rate=0.004)
    report = rr.train(two_cluster_ratings, model, task="rating").info()["heads"]["rating"]
    assert report["score"] < report["baseline"]["score"]


@pytest.mark.parametrize("reflection", ["free", "tied", "untied", "neighbors"])
def test_reflection_supports_forget_save_and_update(two_cluster_ratings, tmp_path, reflection):
    model = rr.CRANet(reflection=reflection, orientation="item", epochs=2)
    recommender = rr.train(two_cluster_ratings, model).forget("u0")
    recommender.save(tmp_path / "model.rrec")
    loaded = rr.load(tmp_path / "model.rrec")
    assert loaded.recommend("u1").equals(recommender.recommend("u1"))
    updated = loaded.update(two_cluster_ratings.with_columns(item=pl.lit("new")))
    assert updated.predict(two_cluster_ratings)["prediction"].is_finite().all()
