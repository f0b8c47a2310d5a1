"""Writes a command's table to a file, a pipe or a terminal, or prints it as JSON."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from reflectrec.cli.options import Json
from reflectrec.cli.terminal import align_columns, print_diagnostic, print_lines
from reflectrec.errors import OutputError, SettingsError

if TYPE_CHECKING:
    import polars as pl

    from reflectrec.serialization.permissions import Restrictions

_TERMINAL_BLOCK_SIZE = 1000  # rows whose columns are aligned together
_JSON_BLOCK_SIZE = 50_000


@dataclass(frozen=True)
class TableOutput:
    path: str | None = None
    as_json: bool = False
    raw_ids: bool = False
    restrictions: Restrictions = ()

    def write_blocks(self, blocks: Iterable[pl.DataFrame]) -> None:
        from reflectrec.io.write import write_table

        if self.as_json:
            _print_json_array(blocks)
        elif self.path is None and sys.stdout.isatty():
            for block in blocks:
                for row_slice in block.iter_slices(_TERMINAL_BLOCK_SIZE):
                    print_lines(*format_table(row_slice))
        else:
            result = write_table(
                blocks, self.path, raw_ids=self.raw_ids, restrictions=self.restrictions
            )
            if result.escaped_count:
                print_diagnostic(
                    f"{result.escaped_count:,} cells that a spreadsheet would evaluate as "
                    "formulas are escaped with an apostrophe. --raw-ids, Parquet and JSON do not "
                    "escape them."
                )

    def restrict_to_inputs(self, *inputs: object) -> TableOutput:
        """Return this output with the access restrictions of `inputs`. It must not be an input."""
        from reflectrec.serialization.permissions import find_restrictions

        if self.path is None:
            return self
        check_output_is_not_input(self.path, *inputs)
        return replace(self, restrictions=find_restrictions(*inputs))


def create_table_output(
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="OUT", help="A .csv, .tsv, .jsonl or .parquet file."),
    ] = None,
    as_json: Json = False,
    raw_ids: Annotated[
        bool, Option("--raw-ids", help="In CSV, do not escape cells that look like formulas.")
    ] = False,
) -> TableOutput:
    from reflectrec.io.write import check_table_path

    if as_json and output not in (None, "-"):
        raise SettingsError("--json prints to standard output. For a file, use -o NAME.jsonl.")
    check_table_path(output)
    return TableOutput(output, as_json, raw_ids)


def check_output_is_not_input(output: str, *inputs: object) -> None:
    """Raise `OutputError` if the path `output` is the same file as one of `inputs`."""
    from reflectrec.serialization.database_urls import get_sqlite_path

    target = Path(output).expanduser()
    for name in (str(value) for value in inputs if value is not None):
        source = get_sqlite_path(name) or Path(name).expanduser()
        if target.is_file() and source.is_file() and target.samefile(source):
            raise OutputError(
                f"{output} is also an input, and would be overwritten. Choose another path."
            )


def format_table(table: pl.DataFrame, indent: str = "") -> list[str]:
    rows = [list(map(_format_cell, row)) for row in table.iter_rows()]
    return align_columns([table.columns, *rows], indent)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else str(value)


def _print_json_array(blocks: Iterable[pl.DataFrame]) -> None:
    prefix = "["
    for block in filter(len, blocks):
        for row_slice in block.iter_slices(_JSON_BLOCK_SIZE):
            sys.stdout.write(prefix + json.dumps(row_slice.to_dicts())[1:-1])
            prefix = ",\n"
    print("[]" if prefix == "[" else "]")
