import json

import numpy as np
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.data.splits import RandomSplitter
from reflectrec.evaluation import evaluator
from reflectrec.evaluation.evaluator import Evaluator
from reflectrec.evaluation.split_plan import SplitPlan
from reflectrec.evaluation.studies import STUDIES
from reflectrec.execution.context import RunContext
from reflectrec.io.read import read_dataset

FAST_SETTINGS = {"epochs": 2}
LEARNING_SETTINGS = {"epochs": 5, "learning_rate": 0.02}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


def compute_baseline_score(dataset, variant):
    """Return the RMSE of `bias`, or the NDCG of `popular`, on the rows of `variant`."""
    plan = SplitPlan.from_splitter(dataset, RandomSplitter(), seed=0)
    split = plan.build_split(0)
    if variant.quintile is not None:
        split = split.select_quintile(*variant.quintile)
    head = variant.head or "rating"
    model, metric = (rr.Bias(), "rmse") if head == "rating" else (rr.Popular(), "ndcg@10")
    result, _ = Evaluator(plan, head, liked_from="any").fit_and_score(model, split, RunContext())
    return result.metrics[metric]


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_writes_its_table_and_figure(two_cluster_ratings, directory, name):
    """`bias` and `popular` cannot represent the two clusters; a trained variant beats them."""
    result = rr.study(name, two_cluster_ratings, directory, settings=LEARNING_SETTINGS)
    table, variants = pl.read_csv(directory / f"{name}.csv"), STUDIES[name].variants
    assert table["variant"].to_list() == [variant.label for variant in variants]
    assert "failure" not in table
    assert (directory / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    content = json.loads((directory / f"{name}.json").read_bytes())
    assert content["measured"] == result.table.to_dicts()

    scores = [row[row["metric"]] for row in content["measured"]]
    assert len(set(scores)) == len(variants)
    dataset, improvements = read_dataset(two_cluster_ratings), []
    for variant, record, score in zip(variants, content["variants"], scores, strict=True):
        assert record["model"] == variant.model_name
        # `chosen` is read from the trained model. DCCR nests the settings of its branches.
        trained_settings = record["chosen"].get("item", {}) | record["chosen"]
        assert {key: trained_settings.get(key) for key in variant.settings} == variant.settings
        ratio = score / compute_baseline_score(dataset, variant)
        improvement = ratio - 1 if variant.head == "ranking" else 1 - ratio
        if variant.model_name in ("bias", "popular"):
            assert improvement == 0
        elif variant.quintile or variant.settings.get("weight_decay") == 1000:
            assert improvement > -0.02  # too few rows, or too strong a penalty, to learn much
        else:
            assert improvement > 0.05
        improvements.append(improvement)
    assert np.mean(improvements) > 0.03


def test_variant_scores_match_evaluate(ratings):
    table = rr.study("ablation", ratings, settings=FAST_SETTINGS, repeats=2).table
    models = [
        rr.CRANet(orientation="item", reflection=r, **FAST_SETTINGS) for r in ("none", "implicit")
    ]
    expected = rr.evaluate(ratings, models, task="rating", repeats=2)
    row = table.row(1, named=True)
    assert (row["variant"], row["against"]) == ("CRANet-R", "CRANet")
    assert row["rmse"] == expected["models"]["cranet"]["rmse"]
    assert row["low"] == expected["differences"][0]["low"]


def test_study_resumes_and_reuses_only_identical_fits(ratings, tmp_path, recorded_fits):
    def interrupt(stage, progress_fraction, status):
        if progress_fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rr.study("ablation", ratings, tmp_path, settings=FAST_SETTINGS, progress=interrupt)
    assert rr.study("ablation", ratings, tmp_path, settings=FAST_SETTINGS).reused == 2
    assert len(recorded_fits) == 3
    assert rr.study("ablation", ratings, tmp_path, settings=FAST_SETTINGS, repeats=2).reused == 3
    assert rr.study("ablation", ratings[1:], tmp_path, settings=FAST_SETTINGS).reused == 0


def test_failed_variant_has_its_error_in_the_table(ratings, tmp_path, monkeypatch):
    fit_model = evaluator.fit_model

    def fit_or_raise(data, model, *arguments):
        if model.reflection == "implicit":
            raise rr.TrainingError("It diverged.")
        return fit_model(data, model, *arguments)

    monkeypatch.setattr(evaluator, "fit_model", fit_or_raise)
    table = rr.study("ablation", ratings, tmp_path, settings=FAST_SETTINGS).table
    assert table["failure"].to_list() == ["It diverged.", None, None]


def test_implicit_data_uses_ranking_metrics(ratings, tmp_path):
    pairs = ratings.drop("rating")
    table = rr.study("comparison", pairs, tmp_path, settings=FAST_SETTINGS).table
    assert table["variant"].to_list() == ["cranet", "autorec", "ease", "popular"]
    assert rr.study("ablation", pairs, settings=FAST_SETTINGS).table["ndcg@10"].min() > 0
    with pytest.raises(rr.SettingsError, match="no ra"):
        rr.study("fusion", pairs)


def test_quintiles_partition_split_from_sparsest_to_densest(ratings):
    split = SplitPlan.from_splitter(read_dataset(ratings), RandomSplitter(), 0).build_split(0)
    quintiles = [split.select_quintile("item", index) for index in range(5)]
    assert sum(len(quintile.train) for quintile in quintiles) == len(split.train)
    assert sum(len(quintile.test) for quintile in quintiles) == len(split.test)
    counts = [quintile.train.interactions.item_counts for quintile in quintiles]
    assert max(map(len, counts)) - min(map(len, counts)) <= 1
    assert all(counts[index].max() <= counts[index + 1].min() for index in range(4))


def test_settings_override_preset_but_not_varied_keys():
    models = STUDIES["hidden"].build_models("paper", {"orientation": "user"})
    assert (models[0].hidden, models[0].orientation, models[0].batch_size) == (25, "user", 32)
    with pytest.raises(rr.SettingsError, match="sets hidden itself"):
        STUDIES["hidden"].build_models(None, {"hidden": 5})
    with pytest.raises(rr.SettingsError, match="Choose from: comparison"):
        rr.study("table-5", "ratings.csv")
