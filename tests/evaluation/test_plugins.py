"""`evaluate` and `tune` with a model that is not built in."""

from dataclasses import replace
from typing import Annotated

import pytest

import reflectrec as rr
from reflectrec.evaluation import cache
from reflectrec.evaluation.settings import apply_settings
from reflectrec.models import registry
from reflectrec.models.base import Model
from reflectrec.models.config import Search


class PluginModel(Model):
    name = "my_model"
    heads = ("rating",)

    damping: Annotated[float | None, Search(1, 50)] = None

    def fit_rating(self, training_data, context):
        result = rr.Bias(item_damping=self.damping).fit_rating(training_data, context)
        return replace(result, settings={"damping": self.damping or "estimated"})


@pytest.fixture(autouse=True)
def register_plugin(monkeypatch):
    monkeypatch.setattr(registry, "_registered_models", {})
    registry.register_model(PluginModel)


def test_evaluate_scores_and_reports_plugin(ratings, tmp_path):
    result = rr.evaluate(ratings, "my_model", report=tmp_path / "report.html")
    assert result["models"]["my_model"] == result["models"]["bias"]
    assert "damping=estimated" in (tmp_path / "report.html").read_text("utf-8")


def test_qualified_setting_accepts_name_with_underscore():
    models = apply_settings([PluginModel(), rr.Bias()], None, {"my_model.damping": 3})
    assert models == [PluginModel(damping=3), rr.Bias()]


def test_tune_resumes_only_with_same_plugin_version(ratings, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_plugin_package", lambda name: "my-package")
    resumed_counts = []
    for version in "1.0", "1.0", "2.0":
        monkeypatch.setattr(cache, "version", {"reflectrec": "1", "my-package": version}.get)
        resumed_counts.append(rr.tune(ratings, "my_model", trials=3, checkpoint=tmp_path).resumed)
    assert resumed_counts == [0, 3, 0]
