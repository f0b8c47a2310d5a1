"""Entry points, `register_model` and scorer kinds, with their errors."""

import sys

import pytest

import reflectrec as rr
from reflectrec import plugin
from reflectrec.models.baselines.scorer import PopularityRanker
from reflectrec.models.registry import BUILTIN_MODELS, get_model_class, list_model_names

MODEL_SOURCE = """
import reflectrec as rr
from reflectrec.models.baselines.popular import PopularityRanker

class Custom(rr.Popular):
    name = {name!r}
"""


@pytest.fixture
def create_distribution(tmp_path, monkeypatch):
    """Return a function that puts a module, with a model entry point, on `sys.path`."""
    module_names = []

    def write_distribution(package, entry_point_name, source):
        module_names.append(module_name := package.replace("-", "_"))
        metadata_directory = tmp_path / package / f"{module_name}-1.0.dist-info"
        metadata_directory.mkdir(parents=True)
        (metadata_directory / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        entry_points = f"[reflectrec.models]\n{entry_point_name} = {module_name}:Custom\n"
        (metadata_directory / "entry_points.txt").write_text(entry_points)
        (tmp_path / package / f"{module_name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / package)

    yield write_distribution
    for module_name in module_names:
        sys.modules.pop(module_name, None)


def test_entry_point_is_listed_without_import(create_distribution):
    create_distribution("plugin-a", "custom", MODEL_SOURCE.format(name="custom"))
    assert list_model_names()[: len(BUILTIN_MODELS)] == list(BUILTIN_MODELS)
    assert "custom" in list_model_names() and "plugin_a" not in sys.modules
    assert get_model_class("custom").__module__ == "plugin_a"


def test_duplicate_name_names_both_packages(create_distribution):
    for package in "plugin-a", "plugin-b":
        create_distribution(package, "custom", MODEL_SOURCE.format(name="custom"))
    with pytest.raises(rr.PluginError, match=r"'custom'.*plugin-a.*plugin-b"):
        get_model_class("custom")
    assert get_model_class("ease") is rr.EASE


def test_builtin_name_cannot_be_shadowed(create_distribution):
    create_distribution("plugin-a", "ease", MODEL_SOURCE.format(name="ease"))
    with pytest.raises(rr.PluginError, match=r"'ease'.*reflectrec.*plugin-a"):
        get_model_class("ease")
    assert get_model_class("slim") is rr.SLIM
    assert list_model_names().count("ease") == 1


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        (
            "import missing_dependency",
            "cannot be imported: ModuleNotFoundError.*missing_dependency",
        ),
        ("", "cannot be imported: AttributeError"),
        (MODEL_SOURCE.format(name="other"), "has name='other'"),
        ("class Custom: ...", "is not a subclass of reflectrec.plugin.Model"),
        (MODEL_SOURCE.format(name="custom") + "    heads = 'ranking'", "has heads='ranking'"),
    ],
    ids=["import error", "missing class", "other name", "not a model", "invalid heads"],
)
def test_invalid_entry_point_names_model_and_package(create_distribution, source, pattern):
    create_distribution("plugin-a", "custom", source)
    with pytest.raises(rr.PluginError, match=f"'custom' of the package plugin-a {pattern}"):
        get_model_class("custom")
    assert get_model_class("ease") is rr.EASE


def test_package_may_register_its_entry_point(create_distribution):
    source = "from reflectrec.plugin import register_model\n" + MODEL_SOURCE.format(name="custom")
    create_distribution("plugin-a", "custom", source.replace("class", "@register_model\nclass"))
    assert get_model_class("custom").__module__ == "plugin_a"


def test_register_model_enables_training_by_name(two_cluster_ratings):
    class Registered(rr.Popular):
        name = "registered"

    recommender = rr.train(two_cluster_ratings, Registered())
    with pytest.raises(
        rr.SettingsError, match=r"Registered, but is not registered.*register_model"
    ):
        recommender.forget("u0")

    assert plugin.register_model(Registered) is Registered

    assert recommender.forget("u0").info()["users"] == 119
    assert rr.train(two_cluster_ratings, "registered").checksum == recommender.checksum
    assert rr.Auto(ranking_members="registered").ranking_members == ("registered",)


def test_register_model_accepts_redefinition():
    for _ in range(2):

        @plugin.register_model
        class Redefined(rr.Popular):
            name = "redefined"

        assert get_model_class("redefined") is Redefined
    plugin.register_model(rr.EASE)
    assert list_model_names().count("ease") == 1


@pytest.mark.parametrize("name", ["ease", "custom", "first"], ids=["builtin", "installed", "other"])
def test_register_model_rejects_duplicate_name(create_distribution, name):
    create_distribution("plugin-a", "custom", MODEL_SOURCE.format(name="custom"))
    plugin.register_model(type("First", (rr.Popular,), {"name": "first", "__module__": __name__}))
    duplicate = type("Duplicate", (rr.Popular,), {"name": name, "__module__": __name__})
    with pytest.raises(rr.PluginError, match=f"Duplicate both have name='{name}'"):
        plugin.register_model(duplicate)


def test_register_model_rejects_instance():
    with pytest.raises(rr.PluginError, match="is not a subclass"):
        plugin.register_model(rr.Popular())


def test_duplicate_kind_names_both_classes():
    rr.Popular()  # imports PopularityRanker
    with pytest.raises(rr.PluginError, match=r"PopularityRanker and .*Duplicate .*'popularity'"):

        class Duplicate(plugin.Ranker, kind="popularity"): ...


def test_kind_of_the_sparse_matrix_is_reserved():
    with pytest.raises(rr.PluginError, match="reserved kind='rows'"):

        class Reserved(plugin.Ranker, kind="rows"): ...


def test_head_with_an_inherited_kind_is_not_saved_as_its_base(get_trained_model, tmp_path):
    class Reversed(PopularityRanker):
        def score_items(self, queries):
            return -super().score_items(queries)

    model_state = get_trained_model("popular").model_state
    model = rr.Recommender(model_state.with_ranker(Reversed(model_state.popular.positive_counts)))
    with pytest.raises(rr.PluginError, match="Reversed cannot be saved"):
        model.save(tmp_path / "model.rrec")
    assert not (tmp_path / "model.rrec").exists()
