"""Converts results to the caller's frame library and ID types."""

from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from reflectrec.data.ids import (
    BINARY_TYPES,
    format_id_type,
    get_id_type,
    normalize_ids,
    parse_id_type,
    restore_ids,
)
from reflectrec.serialization.base import Serializable

_WIDE_INTEGER_TYPES = "Int128", "UInt128"
# For a type of Python values, the column types whose elements are such values.
_COLUMN_TYPES = {
    "String": ("Enum", "Categorical", "LargeString"),
    "Decimal": ("Decimal", "Decimal32", "Decimal64", "Decimal256"),
    "UUID": (*BINARY_TYPES, "String", "LargeString"),
    "Binary": BINARY_TYPES,
    **dict.fromkeys(("Int64", "UInt64", *_WIDE_INTEGER_TYPES), _WIDE_INTEGER_TYPES),
}


@dataclass(frozen=True)
class FrameFormat(Serializable, kind="style"):
    """A frame library and ID types, named by strings so that a model file can store them."""

    library: str = "polars"
    user_type: str = "String"  # as named by `get_id_type`
    item_type: str = "String"

    def convert_result(
        self, result: pl.DataFrame, item_columns: tuple[str, ...] = ("item",)
    ) -> Any:
        """Convert `result`, which has text IDs, to a table that joins to the caller's."""
        if self.library == "polars" and self.user_type == self.item_type == "String":
            return result
        types = {"user": self.user_type} | dict.fromkeys(item_columns, self.item_type)
        # Series operations, because a Polars expression costs more than a short top-k query.
        columns = {column.name: column for column in result}
        types = {
            name: type_name
            for name, type_name in types.items()
            if name in columns and columns[name].dtype == pl.String
        }
        if self.library == "pyarrow":
            import pyarrow as pa

            return pa.table(
                {
                    name: _convert_to_arrow(column, types.get(name))
                    for name, column in columns.items()
                }
            )
        if self.library == "pandas":
            import pandas as pd

            return pd.DataFrame(
                {
                    name: _convert_to_pandas(column, types.get(name))
                    for name, column in columns.items()
                }
            )
        # Polars has no UUID type.
        if types := {
            name: type_name
            for name, type_name in types.items()
            if type_name not in ("String", "UUID")
        }:
            return pl.DataFrame(
                [
                    restore_ids(column, types[name]) if name in types else column
                    for name, column in columns.items()
                ]
            )
        return result

    def adapt_to_query(self, users: Any, items: Any = None) -> FrameFormat:
        """Return the format of the result for the IDs `users` and, if not None, `items`.

        Python values keep this format's type if they can be its elements, as `str` for an Enum.
        """
        return FrameFormat(
            get_frame_library(users) or self.library,
            _infer_id_type(users, self.user_type),
            self.item_type if items is None else _infer_id_type(items, self.item_type),
        )

    def restrict_categories(self, user_ids: pl.Series, item_ids: pl.Series) -> FrameFormat:
        """Return this format with no Enum categories other than `user_ids` and `item_ids`."""
        return replace(
            self,
            user_type=_restrict_enum(self.user_type, user_ids),
            item_type=_restrict_enum(self.item_type, item_ids),
        )


def _infer_id_type(values: Any, default_type: str) -> str:
    type_name = get_id_type(values)
    is_element = parse_id_type(default_type)[0] in _COLUMN_TYPES.get(type_name, ())
    return default_type if is_element and not get_frame_library(values) else type_name


def _restrict_enum(type_name: str, ids: pl.Series) -> str:
    name, parameters = parse_id_type(type_name)
    if name != "Enum":
        return type_name
    categories = pl.Series(parameters, dtype=pl.String)
    return format_id_type(name, *categories.filter(normalize_ids(categories).is_in(ids.implode())))


def _convert_to_pandas(column: pl.Series, type_name: str | None) -> Any:
    """Convert a result column for pandas. `type_name` is None unless it holds text IDs."""
    if type_name in (None, "String"):
        return column.to_numpy()
    name, _ = parse_id_type(type_name)
    if name.startswith("Decimal"):  # Python's decimals have any precision, and a scale each
        decimals = _parse_decimals(column)
        return column.to_numpy() if decimals is None else np.array(decimals, dtype=object)
    restored = restore_ids(column, type_name)
    if name == "UUID" and _is_uuid_column(restored):
        return np.array([value and UUID(bytes=value) for value in restored], dtype=object)
    if name in _WIDE_INTEGER_TYPES:  # which NumPy would round to floats
        return np.array(restored.to_list(), dtype=object)
    return (column if name == "UUID" else restored).to_numpy()


def _convert_to_arrow(column: pl.Series, type_name: str | None) -> Any:
    """Convert a result column for PyArrow. `type_name` is None unless it holds text IDs."""
    import pyarrow as pa

    name, parameters = parse_id_type(type_name or "String")
    with suppress(pa.ArrowInvalid):  # an ID that the type cannot hold: all stay text
        if name.startswith("Decimal") and (decimals := _parse_decimals(column)):
            create_type = getattr(pa, "decimal128" if name == "Decimal" else name.lower())
            return pa.array(decimals, create_type(*parameters) if parameters else None)
        restored = column if name in _WIDE_INTEGER_TYPES else restore_ids(column, type_name or name)
        if restored.dtype == pl.Binary:
            array = restored.to_arrow()
            if name == "UUID":
                return array.cast(pa.binary(16)).cast(pa.uuid())
            return array if name == "LargeBinary" else array.cast(pa.binary(*parameters))
        if restored.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return restored.to_arrow()
    text_type = pa.large_string() if name == "LargeString" else pa.string()
    return column.cast(pl.String).to_arrow().cast(text_type)


def _parse_decimals(texts: pl.Series) -> list[Decimal | None] | None:
    """Return `texts` as decimals, or None if any is not the normalized ID of a decimal."""
    is_decimal = texts.str.contains(r"^-?(?:0|[1-9][0-9]*)(?:\.0*[1-9][0-9]*)?$")
    return [text and Decimal(text) for text in texts] if is_decimal.all() else None


def _is_uuid_column(values: pl.Series) -> bool:
    return values.dtype == pl.Binary and bool((values.bin.size() == 16).all())


def get_frame_library(source: Any) -> str | None:
    """Return "pandas", "polars" or "pyarrow" for their objects, without importing them."""
    packages = (base.__module__.partition(".")[0] for base in type(source).__mro__)
    return next((name for name in packages if name in ("pandas", "polars", "pyarrow")), None)
