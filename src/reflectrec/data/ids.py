"""Converts IDs of any type to normalized text, and back."""

import json
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.errors import DataError

MAX_ID_BYTES = 1024

# Unicode whitespace, and the zero-width characters that exports leave around a value.
PADDING = (
    " \t\n\r\v\f\0\x85\u00a0\u1680\u2028\u2029\u202f\u205f\u3000\u200b\u200e\u200f\ufeff"
    + "".join(map(chr, range(0x2000, 0x200B)))
)
_NUMBER_TYPES = {
    str(dtype): dtype
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
        *(pl.Int128, pl.UInt128, pl.Float32, pl.Float64),
    )
}
_INTEGER_RANGES = {
    "Int64": (-(2**63), 2**63),
    "UInt64": (0, 2**64),
    "Int128": (-(2**127), 2**127),
    "UInt128": (0, 2**128),
}
MAX_DECIMAL_PRECISION = 38  # in Polars
# Polars loads a UUID column as Binary, so any 16 bytes are written as a UUID.
_UUID_GROUPS_PATTERN = r"^(.{8})(.{4})(.{4})(.{4})(.{12})$"
_UUID_FORMAT = "$1-$2-$3-$4-$5"
UUID_PATTERN = r"^[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$"
BINARY_TYPES = "UUID", "Binary", "LargeBinary", "FixedBinary"


def normalize_id(value: Any) -> str:
    """Return `value` as a text ID. 42, 42.0 and "42" are equal, and padding is removed."""
    if type(value) is str and value.isascii():  # the common case, ahead of the slower checks
        text = value.strip(PADDING)
    elif isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        text = str(int(value))
    elif isinstance(value, Real) and not isinstance(value, Integral):
        text = normalize_ids(pl.Series(np.array([value])))[0]
    elif isinstance(value, bytes):
        text = str(UUID(bytes=value)) if len(value) == 16 else value.hex()
    elif isinstance(value, Decimal):
        text = re.sub(r"\.0+$", "", f"{value:f}")
    elif isinstance(value, Enum) and isinstance(value, str):  # equal to its value, unlike its `str`
        return normalize_id(value.value)
    else:
        text = "" if value is None else str(value).strip(PADDING)
        if not text.isascii():
            valid_text = text.encode(errors="replace").decode()
            text = unicodedata.normalize("NFC", valid_text).replace("\u00a0", " ")
    if not text:
        raise DataError(f"{value!r} is not an ID. An ID is text or a number, and is not empty.")
    if len(text) > MAX_ID_BYTES // 4 and len(text.encode()) > MAX_ID_BYTES:
        raise DataError(f"The ID {text[:40]!r}... is longer than {MAX_ID_BYTES} bytes, the limit.")
    return text


def normalize_ids(values: Any) -> pl.Series:
    """Return one ID or a collection of IDs as a String series. A series keeps its nulls."""
    if not isinstance(values, pl.Series):
        return pl.Series(
            [normalize_id(value) for value in _convert_to_list(values)], dtype=pl.String
        )
    if values.dtype.is_float():
        return _format_float_ids(values.fill_nan(None))
    if values.dtype == pl.Binary:
        values = values.bin.encode("hex").str.replace(_UUID_GROUPS_PATTERN, _UUID_FORMAT)
    if values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0+$", "")
    if values.dtype.is_nested() or values.dtype == pl.Object:
        raise DataError(
            f"Column {values.name!r} has the type {values.dtype}. Expected text or numbers as IDs."
        )
    if values.dtype.is_integer():
        return values.cast(pl.String)
    if values.dtype == pl.String and not values.str.contains("[^!-~]|^$").any():
        return values  # printable ASCII without spaces
    text = pl.first().cast(pl.String).str.strip_chars(PADDING).str.normalize("NFC")
    cleaned = text.str.replace_all("\u00a0", " ", literal=True).replace("", None)
    return values.to_frame().select(cleaned).to_series()


def respell_uuids(texts: pl.Series) -> pl.Series:
    """Return each UUID in its other spelling, with or without hyphens, and null for other IDs."""
    text = pl.first()
    respelled = (
        pl.when(text.str.len_bytes() == 32)
        .then(text.str.replace(_UUID_GROUPS_PATTERN, _UUID_FORMAT))
        .otherwise(text.str.replace_all("-", "", literal=True))
    )
    return (
        texts.to_frame()
        .select(pl.when(text.str.contains(UUID_PATTERN)).then(respelled))
        .to_series()
    )


def rank_ids(texts: pl.Series) -> tuple[Array, pl.Series]:
    """Return each text's int32 index among the sorted distinct ones, or -1 for null, and those.

    Digit strings are sorted by length and then by characters, before all other IDs.
    """
    order = _compute_id_order(texts)[: texts.count()]
    sorted_texts = texts.gather(order)
    is_first = sorted_texts.ne_missing(sorted_texts.shift())
    indices = np.full(len(texts), -1, dtype=np.int32)
    indices[order.to_numpy()] = is_first.cum_sum().to_numpy() - 1
    return indices, sorted_texts.filter(is_first)


def _compute_id_order(texts: pl.Series) -> pl.Series:
    if not (is_number := texts.str.contains(r"^[0-9]+$")).any():
        return texts.arg_sort(nulls_last=True)
    digits = pl.when(is_number).then(pl.first().str.len_bytes()).alias("digits")
    return texts.to_frame("id").select(pl.arg_sort_by(digits, "id", nulls_last=True)).to_series()


def get_id_type(values: Any) -> str:
    """Return the name of the type of the IDs `values`, for `restore_ids`.

    A type's parameters follow its name as a JSON array, as in `Decimal[10, 2]`.
    """
    if isinstance(values, pl.Series):
        return _format_polars_type(values.dtype)
    if hasattr(values, "to_pylist") and hasattr(values, "type"):
        return _format_arrow_type(values.type)
    if arrow_type := getattr(getattr(values, "dtype", None), "pyarrow_dtype", None):
        type_name = _format_arrow_type(arrow_type)
        # pandas merges a column of Arrow UUIDs only with bytes.
        return "Binary" if type_name == "UUID" else type_name
    values = _convert_to_list(values)
    if (value_types := set(map(type, values))) <= {str}:
        return "String"

    def is_every_value_instance(base: type) -> bool:
        return all(issubclass(value_type, base) for value_type in value_types)

    if is_every_value_instance(Integral):
        low, high = int(min(values)), int(max(values))
        names = (
            name for name, bounds in _INTEGER_RANGES.items() if bounds[0] <= low <= high < bounds[1]
        )
        return next(names, "String")
    type_names = {Real: "Float64", Decimal: "Decimal", UUID: "UUID", bytes: "Binary"}
    return next(
        (name for base, name in type_names.items() if is_every_value_instance(base)), "String"
    )


@lru_cache(maxsize=16)
def parse_id_type(type_name: str) -> tuple[str, tuple[Any, ...]]:
    """Split a result of `get_id_type` into the name and the parameters of the type."""
    name, bracket, parameters = type_name.partition("[")
    return name, tuple(json.loads(bracket + parameters or "[]"))


def format_id_type(name: str, *parameters: Any) -> str:
    """The inverse of `parse_id_type`."""
    return name + json.dumps(parameters, ensure_ascii=False)


def restore_ids(texts: pl.Series, type_name: str) -> pl.Series:
    """Convert `texts` to `type_name`. They stay text if that type would change any of them."""
    name, parameters = parse_id_type(type_name)
    if name == "Categorical":
        return texts.cast(pl.Categorical(pl.Categories(*_get_category_arguments(*parameters))))
    if name in BINARY_TYPES:
        restored = texts.str.replace_all("-", "", literal=True).str.decode("hex", strict=False)
    elif name == "Enum":
        ids, categories = _get_enum_categories(type_name)
        restored = categories.gather(pl.Series(find_indices(texts, ids)).replace(-1, None))
        return texts if restored.null_count() > texts.null_count() else restored.alias(texts.name)
    elif name.startswith("Decimal"):
        precision, scale = parameters or (MAX_DECIMAL_PRECISION, _get_decimal_scale(texts))
        if not 0 <= scale <= precision <= MAX_DECIMAL_PRECISION:
            return texts
        restored = texts.cast(pl.Decimal(precision, scale), strict=False)
    elif name in _NUMBER_TYPES:
        restored = texts.cast(_NUMBER_TYPES[name], strict=False)
    else:
        return texts
    if restored.dtype.is_float():
        round_trip = restored.cast(pl.String).str.strip_suffix(".0")
    else:
        round_trip = normalize_ids(restored)
    return restored if round_trip.equals(texts) else texts


def _format_polars_type(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Enum):
        return format_id_type("Enum", *dtype.categories)
    if isinstance(dtype, pl.Decimal):
        return format_id_type("Decimal", dtype.precision, dtype.scale)
    if isinstance(dtype, pl.Categorical) and not (categories := dtype.categories).is_global():
        arguments = categories.name(), categories.namespace(), str(categories.physical())
        return format_id_type("Categorical", *arguments)
    if dtype == pl.Categorical:
        return "Categorical"
    return str(dtype) if str(dtype) in (*_NUMBER_TYPES, "Binary") else "String"


def _format_arrow_type(dtype: Any) -> str:
    import pyarrow as pa

    if pa.types.is_dictionary(dtype):  # which joins to its value type
        return _format_arrow_type(dtype.value_type)
    if pa.types.is_decimal(dtype):
        name = "Decimal" if dtype.bit_width == 128 else f"Decimal{dtype.bit_width}"
        return format_id_type(name, dtype.precision, dtype.scale)
    if pa.types.is_fixed_size_binary(dtype):
        return format_id_type("FixedBinary", dtype.byte_width)
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype):
        return _format_polars_type(pl.Series(pa.array([], dtype)).dtype)
    type_names = {
        "extension<arrow.uuid>": "UUID",
        "binary": "Binary",
        "large_binary": "LargeBinary",
        "large_string": "LargeString",
    }
    return type_names.get(str(dtype), "String")


def _get_category_arguments(
    name: str = "", namespace: str = "", physical: str = "UInt32"
) -> tuple[str, str, Any]:
    return name, namespace, _NUMBER_TYPES[physical]


@lru_cache(maxsize=16)
def _get_enum_categories(type_name: str) -> tuple[pl.Series, pl.Series]:
    """Return the distinct IDs among an Enum's categories, and the category of each."""
    names = pl.Series(parse_id_type(type_name)[1], dtype=pl.String)
    ids = normalize_ids(names)
    is_first = ids.is_first_distinct()
    return ids.filter(is_first), names.cast(pl.Enum(names)).filter(is_first)


def _get_decimal_scale(texts: pl.Series) -> int:
    return max(texts.str.extract(r"\.([0-9]+)$").str.len_bytes().drop_nulls(), default=0)


def find_indices(ids: pl.Series, known_ids: pl.Series) -> Array:
    """Return the int32 index of each of `ids` in the distinct `known_ids`, or -1."""
    table = known_ids.to_frame("id").with_row_index("position")
    matches = ids.to_frame("id").join(table, on="id", how="left", maintain_order="left")
    return matches["position"].cast(pl.Int32).fill_null(-1).to_numpy(writable=True)


def _convert_to_list(values: Any) -> list[Any]:
    if hasattr(values, "to_pylist"):
        return list(values.to_pylist())
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def _format_float_ids(values: pl.Series) -> pl.Series:
    max_exact_integer = 2.0**24 if values.dtype == pl.Float32 else 2.0**53
    if len(inexact_values := values.filter(values.abs() > max_exact_integer)):
        raise DataError(
            f"The ID {inexact_values[0]} is a floating-point number too large to represent every "
            "integer. Store IDs as text or as integers."
        )
    integer_texts = values.cast(pl.Int64).cast(pl.String)
    return integer_texts.zip_with(values == values.floor(), values.cast(pl.String))
