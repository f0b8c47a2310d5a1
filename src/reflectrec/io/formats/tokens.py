"""Splits delimited text into cells, with any quoting and padding.

Polars' CSV reader is several times faster, so `delimited` uses it for regular text.
"""

import re

import polars as pl

from reflectrec.data.ids import PADDING

WHITESPACE_SEPARATOR = " \t"  # stands for any sequence of spaces and tabs
_QUOTED_PATTERN = r'"(?:[^"]|"")*"'
_BACKSLASH_QUOTED_PATTERN = r'"(?:[^"\\]|\\[^\n])*"'  # as MySQL writes it


def split_records(text: str, separator: str) -> pl.DataFrame:
    """Return one row per record: `line`, `text`, `cells`, and whether a quote is `unclosed`.

    Quotes are special only around a whole cell, so `12" vinyl` and `"Tosca" live` are unchanged.
    """
    if separator == WHITESPACE_SEPARATOR:
        before, after, unquoted, end = r"[ \t]*", "", r"[^ \t\n]*", r"[ \t]*\n|[ \t]"
    else:
        before = after = "" if separator == " " else " *"
        unquoted, end = r"[^\n]*?", rf"\n|{re.escape(separator)}".replace("\\ ", " ")
    cell_pattern = f"{_QUOTED_PATTERN}{after}|{_BACKSLASH_QUOTED_PATTERN}{after}|{unquoted}"
    pattern = f"{before}(?:{cell_pattern})(?:{end})"
    content = pl.Series("token", [text.replace("\r\n", "\n").removesuffix("\n") + "\n"])
    token = pl.col("token")
    is_last = token.str.ends_with("\n")
    cell = token.str.strip_suffix("\n")
    if separator != WHITESPACE_SEPARATOR:
        cell = pl.when(is_last).then(cell).otherwise(token.str.strip_suffix(separator))
    is_unclosed, line_breaks = pl.lit(False), is_last.cast(pl.UInt32)
    if '"' in text:
        is_unclosed = cell.str.contains(r'^\s*"[^"]*$')
        cell, line_breaks = _unquote_cell(cell), token.str.count_matches("\n", literal=True)
    return (
        content.str.extract_all(pattern)[0]
        .to_frame("token")
        .with_columns(
            record=is_last.cum_sum().shift(fill_value=0).set_sorted(),
            line=line_breaks.cum_sum().shift(fill_value=0) + 1,
            cells=cell,
            unclosed=is_unclosed,
        )
        .group_by("record", maintain_order=True)
        .agg(pl.first("line"), "cells", pl.col("unclosed").any(), text=token.str.join())
    )


def strip_cells(records: pl.DataFrame) -> list[list[str]]:
    """Return the cells of `records`, from `split_records`, as lists without padding."""
    return [[cell.strip(PADDING) for cell in row] for row in records["cells"].to_list()]


def build_regular_line_pattern(separator: str) -> str:
    """Return the pattern of a line whose quotes all CSV readers interpret identically."""
    cell = rf'(?:{_QUOTED_PATTERN}|[^"{separator}]*)'
    return rf"^{cell}(?:[{separator}]{cell})*$"


def _unquote_cell(cell: pl.Expr) -> pl.Expr:
    stripped = cell.str.strip_chars(" \t")
    inner_text = stripped.str.strip_prefix('"').str.strip_suffix('"')
    return (
        pl.when(stripped.str.contains(f"^{_QUOTED_PATTERN}$"))
        .then(inner_text.str.replace_all('""', '"', literal=True))
        .when(stripped.str.contains(f"^{_BACKSLASH_QUOTED_PATTERN}$"))
        .then(inner_text.str.replace_all('\\"', '"', literal=True))
        .otherwise(cell)
    )
