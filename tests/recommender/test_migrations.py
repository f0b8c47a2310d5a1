"""The fixture files of every format version keep loading, and keep giving the same results."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

import reflectrec as rr
from reflectrec.recommender.model_file import FORMAT_VERSION
from reflectrec.serialization.base import Serializable

FIXTURE_DIRECTORY = Path(__file__).parent / "formats"
FIXTURE_PATHS = sorted(FIXTURE_DIRECTORY.glob("*/*.rrec"))
VERSION_1_PATHS = [path for path in FIXTURE_PATHS if path.parent.name == "1"]
VERSION_1_ENSEMBLE_PATH = FIXTURE_DIRECTORY / "1" / "auto-ranking.rrec"


def format_fixture_id(path):
    return f"{path.parent.name}/{path.stem}"


def assert_recorded_results(model, fixture_path):
    for call in json.loads(fixture_path.with_suffix(".json").read_text()):
        # Version 1 always replaced the stored history.
        options = {"replace_history": True} if "history" in call["arguments"] else {}
        actual = getattr(model, call["method"])(**call["arguments"], **options)
        expected = pl.DataFrame(call["rows"], schema=actual.schema)
        assert_frame_equal(actual, expected, rel_tol=1e-3, abs_tol=1e-4)


def list_stored_kinds(version):
    """Return every `kind` in the fixtures of a format version."""
    paths = (FIXTURE_DIRECTORY / str(version)).glob("*.rrec")
    descriptions = "".join(load_file(path)["description"].tobytes().decode() for path in paths)
    return set(re.findall(r'"kind":"([\w-]+)"', descriptions))


def save_and_load(model, directory):
    model.save(directory / "model.rrec")
    return rr.load(directory / "model.rrec")


@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=format_fixture_id)
def test_fixture_gives_recorded_results(path):
    assert_recorded_results(rr.load(path), path)


def test_version_1_fixtures_hold_all_38_stored_kinds():
    assert len(list_stored_kinds(1)) == 38


def test_current_fixtures_hold_every_stored_kind():
    # Plugins and other tests register kinds too.
    package_kinds = {
        kind for kind, cls in Serializable.kinds.items() if cls.__module__.startswith("reflectrec.")
    }
    assert len(package_kinds) >= 38
    assert package_kinds - list_stored_kinds(FORMAT_VERSION) == set()


def test_current_fixture_holds_repeated_pairs_titles_and_cache():
    model_state = rr.load(FIXTURE_DIRECTORY / str(FORMAT_VERSION) / "auto-ranking.rrec").model_state
    assert model_state.titles is not None and model_state.ranking.cache is not None
    model_state = rr.load(FIXTURE_DIRECTORY / str(FORMAT_VERSION) / "repeats.rrec").model_state
    assert len(model_state.histories.to_events()) > len(model_state.get_interactions())


@pytest.mark.parametrize("path", VERSION_1_PATHS, ids=format_fixture_id)
def test_version_1_timestamps_become_microseconds(path):
    seconds, histories = load_file(path).get("times"), rr.load(path).model_state.histories
    assert histories.is_latest is None
    if seconds is None:
        assert histories.timestamps is None
    else:
        np.testing.assert_array_equal(histories.timestamps, seconds * 1_000_000, strict=True)


def test_version_1_titles_become_item_attribute():
    model = rr.load(VERSION_1_ENSEMBLE_PATH)
    expected = {str(item): f"Film {item}" if item <= 24 else None for item in range(1, 41)}
    assert dict(model.search(k=99).rows()) == expected
    assert model.model_state.item_attributes.get_column("title").attribute_type == "text"
    assert not rr.load(FIXTURE_DIRECTORY / "1" / "bias.rrec").info()["titles"]


def test_version_1_cached_lists_answer_without_scoring(monkeypatch):
    arrays, model = load_file(VERSION_1_ENSEMBLE_PATH), rr.load(VERSION_1_ENSEMBLE_PATH)
    ranking = model.model_state.ranking
    np.testing.assert_array_equal(ranking.cache.items, arrays["ranker.items"], strict=True)
    np.testing.assert_array_equal(ranking.cache.scores, arrays["ranker.values"], strict=True)
    monkeypatch.setattr(type(ranking.ranker), "score_items", None)
    first_user_id = model.model_state.users.ids[0]
    actual = model.recommend(first_user_id, k=3)["score"]
    np.testing.assert_array_equal(actual, arrays["ranker.values"][0, :3])


@pytest.mark.parametrize("path", VERSION_1_PATHS, ids=format_fixture_id)
def test_version_1_file_is_saved_as_current_version(path, tmp_path):
    model = rr.load(path)
    assert model.info()["format_version"] == 1
    loaded = save_and_load(model, tmp_path)
    assert loaded.info()["format_version"] == FORMAT_VERSION
    assert loaded.recommend(include_seen=True).equals(model.recommend(include_seen=True))
    assert_recorded_results(loaded, path)


@pytest.mark.parametrize("path", VERSION_1_PATHS, ids=format_fixture_id)
def test_version_1_file_supports_update_and_forget(path, tmp_path):
    model = rr.load(path)
    previous, time = model.model_state, 1_800_000_000
    rows = pl.DataFrame({"user": "new", "item": ["2", "new item"], "rating": 5, "time": time})
    updated = save_and_load(model.update(rows), tmp_path)
    assert updated.info()["rows"] == model.info()["rows"] + 2
    assert set(updated.recommend("new")["source"]) == {"model"}
    expected_timestamp = None if previous.latest_timestamp is None else time * 1_000_000
    assert updated.model_state.latest_timestamp == expected_timestamp

    forgotten = save_and_load(updated.forget("new", threads=1), tmp_path)
    assert set(forgotten.recommend("new")["source"]) == {"fallback"}
    assert forgotten.model_state.users.ids.equals(previous.users.ids)
    assert forgotten.search(k=99).sort("item").equals(model.search(k=99).sort("item"))
    np.testing.assert_array_equal(
        forgotten.model_state.histories.timestamps, previous.histories.timestamps
    )
