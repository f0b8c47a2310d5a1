"""The example package, installed with pip and used in new processes."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import reflectrec as rr

EXAMPLE_DIRECTORY = Path(__file__).with_name("example")
ITEM_COUNT = 60
QUERY_SCRIPT = """
import json, sys
import polars as pl
import reflectrec as rr

def recommend_next(model, items, **options):
    history = pl.DataFrame({"item": items, "timestamp": range(2 * 10**9, 2 * 10**9 + len(items))})
    return model.recommend(history=history.reverse(), k=1, **options).row(0, named=True)

def compute_order_effect(model):
    histories = ["i10", "i30"], ["i30", "i10"]
    forward, backward = (recommend_next(model, each, allow=["i31"]) for each in histories)
    return forward["score"] - backward["score"]

rows = pl.DataFrame(
    [(f"new{user}", item, 2 * 10**9 + step)
     for user in range(3) for step, item in enumerate(["i0", "new-a", "new-b"])],
    ["user", "item", "timestamp"], orient="row",
)
results = {}
for name in "transitions", "auto":
    model = rr.load(f"{name}.rrec")
    model.update(rows).save(f"{name}-updated.rrec")
    updated = rr.load(f"{name}-updated.rrec")
    forgotten = updated.forget(["new0", "new1", "new2", "u0"])
    results[name] = {
        "forward": recommend_next(model, ["i10", "i30"])["item"],
        "backward": recommend_next(model, ["i30", "i10"])["item"],
        "new item": recommend_next(updated, ["new-a"])["item"],
        "new user": updated.recommend("new0", k=1)["source"][0],
        "order effects": list(map(compute_order_effect, (model, updated, forgotten))),
        "counts": [[each.info()["users"], each.info()["items"]] for each in (updated, forgotten)],
    }
print(json.dumps(results | {"has_torch": "torch" in sys.modules}))
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A working directory with a copy of the example, and events.csv.

    In events.csv, each user has four items from one of five clusters, which EASE predicts. Then
    come a random item n and item n + 1, which only the order of the events predicts.
    """
    path, rng = tmp_path_factory.mktemp("plugin"), np.random.default_rng(0)
    # The build writes to its source directory.
    shutil.copytree(EXAMPLE_DIRECTORY, path / "example")
    user_count = 2000
    clusters = rng.integers(5, size=(user_count, 1))
    cluster_items = clusters + 5 * rng.integers(ITEM_COUNT // 5, size=(user_count, 4))
    last_items = (rng.integers(ITEM_COUNT, size=(user_count, 1)) + np.arange(2)) % ITEM_COUNT
    items = np.hstack([cluster_items, last_items])
    events = {
        "user": [f"u{user}" for user in np.arange(user_count).repeat(items.shape[1])],
        "item": [f"i{item}" for item in items.ravel()],
        "timestamp": 1_700_000_000 + np.arange(items.size),
    }
    # Shuffled, so that only the timestamps give the order.
    pl.DataFrame(events).sample(fraction=1, shuffle=True, seed=0).write_csv(path / "events.csv")
    return path


@pytest.fixture(scope="module")
def run_python(directory):
    """Install the example. Return a function that runs Python with it, and returns the output."""
    paths = filter(None, [str(directory / "site"), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    def run_process(*arguments):
        command = [sys.executable, *arguments]
        result = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    options = "--no-deps --no-index --no-build-isolation --no-cache-dir --target site"
    run_process("-m", "pip", "install", *options.split(), "./example")
    return run_process


@pytest.fixture(scope="module")
def run_cli(run_python):
    def run_json_command(arguments):
        return json.loads(
            run_python("-m", "reflectrec", *arguments.split(), "--threads=1", "--json")
        )

    return run_json_command


@pytest.fixture(scope="module")
def tuning_result(run_cli):
    return run_cli("tune events.csv --model transitions --split last --trials 5 -o best.toml")


@pytest.fixture(scope="module")
def model_info(run_cli):
    return run_cli("train events.csv --model transitions --set decay=0.3 -o transitions.rrec")


@pytest.fixture(scope="module")
def ensemble_info(run_cli):
    return run_cli("train events.csv --set ranking_members=transitions,ease -o auto.rrec")


@pytest.fixture(scope="module")
def query_results(run_python, model_info, ensemble_info):
    return json.loads(run_python("-c", QUERY_SCRIPT))


def test_example_imports_only_public_api():
    source = (EXAMPLE_DIRECTORY / "reflectrec_transitions/__init__.py").read_text("utf-8")
    nodes = list(ast.walk(ast.parse(source)))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    }
    assert {name for name in modules if name.startswith("reflectrec")} == {"reflectrec.plugin"}


def test_cli_trains_plugin_by_name(model_info):
    assert model_info["settings"] == {"window": 5, "decay": 0.3}
    assert model_info["plugins"] == {"transitions": "reflectrec-transitions"}
    report = model_info["heads"]["ranking"]
    assert report["score"] > 2 * report["baseline"]["score"]


def test_auto_gives_plugin_a_weight(ensemble_info):
    report = ensemble_info["heads"]["ranking"]
    weights = {member["name"]: member["weight"] for member in report["members"]}
    assert weights["transitions"] > 0.05 and weights["ease"] > 0.05
    assert report["score"] > max(member["score"] for member in report["members"])
    assert ensemble_info["plugins"] == {"transitions": "reflectrec-transitions"}


def test_tune_searches_plugin_setting(tuning_result, directory):
    trials = tuning_result["trials"]
    assert [list(trial["settings"]) for trial in trials] == [[]] + [["decay"]] * 4
    scores = {trial["score"] for trial in trials}
    assert len(scores) == 5 and tuning_result["score"] == max(scores)
    config = tomllib.loads((directory / "best.toml").read_text("utf-8"))
    assert config == {"model": "transitions"} | tuning_result["settings"]


def test_loaded_plugin_uses_event_order_without_torch(query_results):
    results = query_results["transitions"]
    assert (results["forward"], results["backward"]) == ("i31", "i11")
    assert not query_results["has_torch"]


def test_update_learns_transitions_of_new_items(query_results):
    assert query_results["transitions"]["new item"] == "new-b"


@pytest.mark.parametrize("name", ["transitions", "auto"])
def test_update_and_forget_change_users_and_items(query_results, name):
    results = query_results[name]
    assert results["new user"] == "model"
    assert results["counts"] == [[2003, ITEM_COUNT + 2], [1999, ITEM_COUNT]]
    assert min(results["order effects"]) > 0.01, "only the plugin reads the order of events"


def test_plugin_passes_contract(run_python):
    summary = run_python("-m", "pytest", "-q", "example/tests").splitlines()[-1]
    assert "passed" in summary and "skipped" not in summary and "warning" not in summary


@pytest.mark.parametrize("name", ["transitions", "auto"])
def test_load_without_plugin_names_model_and_package(directory, model_info, ensemble_info, name):
    with pytest.raises(rr.ModelFileError, match=r"'transitions'.*'reflectrec-transitions'"):
        rr.load(directory / f"{name}.rrec")
