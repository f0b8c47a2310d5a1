"""Typed columns that describe users or items."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.series import SeriesLookup, find_non_null_rows
from reflectrec.errors import DataError, SettingsError
from reflectrec.ops.csr import CSRMatrix, compute_indptr
from reflectrec.serialization.base import Serializable

TITLE = "title"  # the item attribute that result tables include
AttributeType = Literal["category", "tags", "number", "date", "boolean", "text"]
_DTYPES: dict[AttributeType, pl.DataType] = {
    "category": pl.String(),
    "tags": pl.List(pl.String),
    "number": pl.Float64(),
    "date": pl.Datetime("us"),
    "boolean": pl.Boolean(),
    "text": pl.String(),
}
_ORDER_OPERATORS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


@dataclass(frozen=True)
class Attribute(Serializable, kind="attribute"):
    """One column, with one value per user or item. A missing value is null."""

    name: str
    attribute_type: AttributeType
    values: pl.Series

    @classmethod
    def from_series(cls, series: pl.Series) -> Self:
        """Take the attribute type from the dtype. Categorical and Enum columns are categories."""
        dtype = series.dtype
        matches: dict[AttributeType, bool] = {
            "category": dtype in (pl.Categorical, pl.Enum),
            "tags": dtype == pl.List,
            "number": dtype.is_numeric(),
            "date": dtype in (pl.Date, pl.Datetime),
            "boolean": dtype == pl.Boolean,
            "text": dtype in (pl.String, pl.Null),
        }
        for attribute_type, is_match in matches.items():
            if is_match:
                values = series.cast(_DTYPES[attribute_type])
                return cls(
                    series.name,
                    attribute_type,
                    values.fill_nan(None) if dtype.is_float() else values,
                )
        raise DataError(
            f"The attribute {series.name!r} has the type {dtype}. Expected text, categories, "
            "lists, numbers, dates or booleans."
        )

    def gather_values(self, indices: Array) -> pl.Series:
        """Return the values at `indices`. Index -1 gives null."""
        return self._lookup.gather_values(self.name, indices)

    def build_mask(self, operator_name: str, operand: Any) -> Array:
        """Return which values satisfy the comparison. A missing value satisfies none."""
        is_ordered = self.attribute_type in ("number", "date")
        operator_names = ["eq", "ne", *(_ORDER_OPERATORS if is_ordered else ())]
        if operator_name not in operator_names:
            raise SettingsError(
                f"The {self.attribute_type} attribute {self.name!r} has no operator "
                f"{operator_name!r}. Expected one of: {', '.join(operator_names)}."
            )
        is_equality = operator_name in ("eq", "ne")
        operands = self._convert_operands(
            operand if is_equality and isinstance(operand, list) else [operand]
        )
        if not is_equality:
            mask = _ORDER_OPERATORS[operator_name](self.values, operands)
        elif self.attribute_type == "tags":
            mask = self.values.list.eval(pl.element().is_in(operands.implode())).list.any()
        else:
            mask = self.values.is_in(operands.implode())
        return (~mask if operator_name == "ne" else mask).fill_null(False).to_numpy()

    def list_features(self) -> pl.DataFrame:
        """Return the nonzero features as rows of `row`, `feature` and `value`."""
        column = pl.col("input")
        frame = self.values.to_frame("input").with_row_index("row").drop_nulls()
        if self.attribute_type in ("number", "date"):
            numbers = column.to_physical().cast(pl.Float64)
            value = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fill_nan(0)
            return frame.select("row", feature=pl.lit(self.name), value=value)
        if self.attribute_type == "text":
            frame = frame.with_columns(column.str.to_lowercase().str.extract_all(r"\w+"))
        if self.attribute_type in ("text", "tags"):
            frame = frame.explode("input").drop_nulls().unique(maintain_order=True)
        feature = pl.lit(f"{self.name}=") + column.cast(pl.String)
        return frame.select("row", feature=feature, value=pl.lit(1.0))

    def _convert_operands(self, operands: list[Any]) -> pl.Series:
        dtype = pl.String() if self.attribute_type == "tags" else self.values.dtype
        try:
            series = pl.Series(operands, strict=False)
            if dtype == pl.Datetime and series.dtype == pl.String:
                series = series.str.to_datetime()
            if not series.has_nulls():
                return series.cast(dtype)
        except pl.exceptions.PolarsError, TypeError:
            pass
        raise SettingsError(
            f"The {self.attribute_type} attribute {self.name!r} cannot be compared with "
            f"{', '.join(map(repr, operands))}."
        )

    @cached_property
    def _lookup(self) -> SeriesLookup:
        return SeriesLookup(self.values)


@dataclass(frozen=True)
class AttributeTable(Serializable, kind="attributes"):
    """Attributes whose rows are aligned with a vocabulary. It has no columns by default."""

    columns: tuple[Attribute, ...] = ()

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        return cls(tuple(map(Attribute.from_series, frame)))

    def get_column(self, name: str) -> Attribute | None:
        return next((column for column in self.columns if column.name == name), None)

    def select_rows(self, indices: Array) -> AttributeTable:
        """Return the rows at `indices`. Index -1 gives a row of nulls."""
        if not self.columns:
            return self
        return AttributeTable(
            tuple(replace(c, values=c.gather_values(indices)) for c in self.columns)
        )

    def update_rows(self, indices: Array, other: AttributeTable, row_count: int) -> AttributeTable:
        """Return this table, padded to `row_count` rows, with the values of `other` at `indices`.

        Nulls in `other`, and its rows with index -1, are ignored. The last duplicate wins.
        """
        columns = {
            column.name: replace(
                column, values=column.values.extend_constant(None, row_count - len(column.values))
            )
            for column in self.columns
        }
        for column in other.columns:
            rows = find_non_null_rows(column.values)
            rows = rows[indices[rows] >= 0]
            source_rows = np.full(row_count, -1)
            np.maximum.at(source_rows, indices[rows], rows)
            values = column.gather_values(source_rows)
            if (previous := columns.get(column.name)) is not None:
                if previous.attribute_type != column.attribute_type:
                    raise DataError(
                        f"The attribute {column.name!r} has the type {column.attribute_type}, "
                        f"expected {previous.attribute_type}."
                    )
                values = values.zip_with(values.is_not_null(), previous.values)
            columns[column.name] = replace(column, values=values)
        return AttributeTable(tuple(columns.values()))

    def build_mask(self, conditions: Mapping[str, Any]) -> Array | None:
        """Return which rows satisfy all `conditions`, or None if there are no conditions.

        A condition is a value, a list of alternatives, or a mapping from `eq`, `ne`, `lt`, `lte`,
        `gt` or `gte` to its operand: `{"brand": ["A", "B"], "price": {"lte": 8}}`. A row of tags
        equals each tag that it contains.
        """
        masks = []
        for name, condition in conditions.items():
            if (column := self.get_column(name)) is None:
                names = ", ".join(each.name for each in self.columns) or "none"
                raise SettingsError(f"There is no attribute {name!r}. The attributes are: {names}.")
            comparisons = condition if isinstance(condition, Mapping) else {"eq": condition}
            masks += [column.build_mask(*comparison) for comparison in comparisons.items()]
        return np.logical_and.reduce(masks) if masks else None

    def encode_features(self) -> tuple[CSRMatrix, list[str]]:
        """Return the rows × features matrix, and the features' names.

        A number or date is one standardized feature. Each category, tag, boolean value and
        lowercased word of a text is an indicator. A missing value has no entry.
        """
        if not self.columns:
            return CSRMatrix.zeros(0, 0), []
        entries = pl.concat(column.list_features() for column in self.columns)
        entries = entries.sort("row", maintain_order=True)
        names = entries["feature"].unique().sort().to_list()
        row_lengths = np.bincount(entries["row"], minlength=len(self.columns[0].values))
        indices = entries["feature"].rank("dense").to_numpy().astype(np.int32) - 1
        values = entries["value"].to_numpy().astype(np.float32)
        return CSRMatrix(compute_indptr(row_lengths), indices, values, len(names)), names


NO_ATTRIBUTES = AttributeTable()
