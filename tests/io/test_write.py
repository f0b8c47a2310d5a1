"""Writing result tables: exact values, formula escaping and atomic replacement."""

import csv
import errno
import os

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflectrec.errors import OutputError
from reflectrec.io.formulas import escape_formulas, unescape_formulas
from reflectrec.io.read import read_pairs
from reflectrec.io.write import write_table
from reflectrec.serialization.atomic import check_writable, replace_file_atomically

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "'=x"]
NON_FORMULAS = ["-5", "-0.5", "-1e5", "007", "a=b", "O'Brien", "'tis", 'say "hi", é', "NA", "-"]
TABLE = pl.DataFrame({"user": "1", "item": FORMULAS + NON_FORMULAS})


def read_item_column(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [row["item"] for row in csv.DictReader(file)]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_only_formulas_are_escaped(tmp_path, dtype):
    result = write_table(TABLE.cast({"item": dtype}), tmp_path / "out.csv")
    assert (result.row_count, result.escaped_count) == (len(TABLE), len(FORMULAS))
    assert (
        read_item_column(tmp_path / "out.csv") == ["'" + cell for cell in FORMULAS] + NON_FORMULAS
    )
    assert write_table(TABLE, tmp_path / "raw.csv", raw_ids=True).escaped_count == 0
    assert read_item_column(tmp_path / "raw.csv") == FORMULAS + NON_FORMULAS


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.CSV.gz", "a.jsonl", "a.parquet"])
def test_blocks_round_trip(tmp_path, name):
    write_table(TABLE.iter_slices(4), tmp_path / name)
    assert read_pairs(tmp_path / name).equals(TABLE)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.text("'=-+@1.ae\t", max_size=5)))
def test_escape_is_reversible(cells):
    assert (
        unescape_formulas(escape_formulas(pl.Series(cells, dtype=pl.String))[0]).to_list() == cells
    )


def test_writes_to_standard_output(capsys):
    write_table(pl.DataFrame({"item": ["é"], "score": [0.5]}))
    assert capsys.readouterr().out == "item,score\né,0.5\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (ZeroDivisionError(), ZeroDivisionError),
        (OSError(errno.ENOSPC, "No space left on device"), OutputError),
    ],
)
def test_failure_preserves_existing_file(write_file, name, failure, expected_error):
    def generate_blocks():
        yield TABLE
        raise failure

    path = write_file("old", name)
    with pytest.raises(expected_error):
        write_table(generate_blocks(), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


def test_replacement_preserves_symlink_and_permissions(write_file, tmp_path):
    target, link = write_file("old"), tmp_path / "link"
    target.chmod(0o600)
    link.symlink_to(target)
    with replace_file_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_rejects_unwritable_paths_before_writing(tmp_path):
    for path, cause in (tmp_path, "is a directory"), (tmp_path / "no" / "a.csv", "no directory"):
        with pytest.raises(OutputError, match=cause):
            check_writable(path)
    with pytest.raises(OutputError, match=r"as \.xlsx"):
        write_table(TABLE, tmp_path / "a.xlsx")
    check_writable(os.devnull)
    assert not list(tmp_path.iterdir())
