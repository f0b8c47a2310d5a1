"""`tune` and `study` never reuse a corrupt record."""

import re
import stat

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import reflectrec as rr
from reflectrec.evaluation.cache import ResultCache


def change_digit(path, field):
    """Change the first decimal of `field` in the JSON file at `path`."""
    text, match_count = re.subn(
        rf'("{field}": ?\d+\.)(\d)',
        lambda match: f"{match[1]}{(int(match[2]) + 1) % 10}",
        path.read_text(),
        count=1,
    )
    assert match_count == 1
    path.write_text(text)


def run_tuning(ratings, directory):
    """Return the resumed trial count, and every trial's settings and score."""
    result = rr.tune(ratings, "bias", trials=3, checkpoint=directory)
    return result.resumed, [(trial.settings, trial.score) for trial in result.trials]


@pytest.mark.parametrize("field", ["value", "score"])
def test_tune_reruns_trials_after_a_changed_digit(ratings, tmp_path, caplog, field):
    _, expected = run_tuning(ratings, tmp_path)
    (path,) = tmp_path.iterdir()
    change_digit(path, field)
    assert run_tuning(ratings, tmp_path) == (0, expected)
    assert path.name in caplog.text
    assert run_tuning(ratings, tmp_path) == (3, expected)


@pytest.mark.parametrize(
    ("corrupt", "resumed_count"),
    [
        pytest.param(lambda lines: [*lines[:-1], lines[-1][:50]], 2, id="partial line"),
        pytest.param(lambda lines: [*lines[:-1], lines[-1][:-1]], 2, id="no newline"),
        pytest.param(lambda lines: [*lines[:2], b"\xff\n", *lines[2:]], 1, id="binary line"),
        pytest.param(lambda lines: [*lines[:2], *lines[3:]], 2, id="missing trial"),
        pytest.param(lambda lines: lines[1:], 0, id="missing study"),
        pytest.param(lambda lines: [*lines, lines[-1]], 3, id="duplicate trial"),
        pytest.param(lambda lines: [], 0, id="empty"),
    ],
)
def test_tune_recovers_from_corrupt_journal(ratings, tmp_path, corrupt, resumed_count):
    _, expected = run_tuning(ratings, tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(b"".join(corrupt(path.read_bytes().splitlines(keepends=True))))
    assert run_tuning(ratings, tmp_path) == (resumed_count, expected)
    assert run_tuning(ratings, tmp_path) == (3, expected)


def test_journal_is_owner_only_and_readable_by_optuna(ratings, tmp_path):
    _, trials = run_tuning(ratings, tmp_path)
    (path,) = tmp_path.iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    storage = JournalStorage(JournalFileBackend(str(path)))
    study = optuna.load_study(study_name=None, storage=storage)
    assert [trial.value for trial in study.trials] == [score for _, score in trials]


def test_study_refits_only_the_corrupt_record(ratings, tmp_path):
    expected = rr.study("ablation", ratings, tmp_path, settings={"epochs": 2}).table
    change_digit(min((tmp_path / "fits").glob("*.json")), "rmse")
    actual = rr.study("ablation", ratings, tmp_path, settings={"epochs": 2})
    assert actual.reused == len(expected) - 1
    assert actual.table["rmse"].to_list() == expected["rmse"].to_list()


@pytest.mark.parametrize("content", [b"", b"\xff", b"null", b"[1]", b'{"record": [1]}'])
def test_record_without_a_digest_is_ignored(tmp_path, content):
    (tmp_path / "key.json").write_bytes(content)
    assert ResultCache(tmp_path).get("key") is None


def test_record_under_another_key_is_ignored(tmp_path):
    cache = ResultCache(tmp_path)
    cache.put("first", {"curve": [(1, float("inf"))], 2: "é"})
    assert cache.get("first") == {"curve": [[1, float("inf")]], "2": "é"}
    (tmp_path / "first.json").rename(tmp_path / "second.json")
    assert cache.get("second") is None
