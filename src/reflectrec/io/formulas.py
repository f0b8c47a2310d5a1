"""A reversible escape that stops a spreadsheet from evaluating CSV cells as formulas.

A cell that starts with = + - or @ and is not a plain number gets a leading apostrophe. So does a
cell that already looks escaped, which makes the escape reversible.
"""

import polars as pl

_FORMULA_PATTERN = r"^'*[=+\-@\t\r]"
_NUMBER_PATTERN = r"^'*[+-](?:[0-9]*\.?[0-9]*|[0-9]+\.?[0-9]*[eE][+-]?[0-9]+)$"


def needs_escape(cells: pl.Series) -> pl.Series:
    return (cells.str.contains(_FORMULA_PATTERN) & ~cells.str.contains(_NUMBER_PATTERN)).fill_null(
        False
    )


def escape_formulas(cells: pl.Series) -> tuple[pl.Series, int]:
    """Return the escaped `cells`, and the number of cells that changed."""
    is_formula = needs_escape(cells)
    escaped_count = int(is_formula.sum())
    return (cells.zip_with(~is_formula, "'" + cells) if escaped_count else cells), escaped_count


def unescape_formulas(cells: pl.Series) -> pl.Series:
    if not cells.str.starts_with("'").any():
        return cells
    return cells.str.strip_prefix("'").zip_with(needs_escape(cells), cells)
