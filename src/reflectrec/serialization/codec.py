"""Converts a tree of `Serializable` objects to a JSON description plus named arrays, and back.

Decoding instantiates only the classes in `Serializable.kinds`, and runs no code from the file.
"""

import json
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.errors import PluginError
from reflectrec.ops.csr import CSRMatrix
from reflectrec.serialization.base import CSR_KIND, Serializable, format_class_name

_SERIES_TYPES: dict[str, pl.DataType] = {
    "texts": pl.String(),
    "numbers": pl.Float64(),
    "booleans": pl.Boolean(),
    "datetimes": pl.Datetime("us"),
    "text_lists": pl.List(pl.String),
}


class UnknownKindError(LookupError):
    """The description has a `kind`, the exception's argument, that no imported class declares."""


def encode_tree(tree: Serializable) -> dict[str, Array]:
    """Return the arrays of `tree` by name. The array "description" is the JSON of its structure."""
    arrays: dict[str, Array] = {}
    names: dict[tuple[int, bool], str] = {}  # a shared array is stored once

    def encode_node(value: Any, name: str, half: bool) -> Any:
        if isinstance(value, np.ndarray):
            half = half and value.dtype == np.float32
            name = names.setdefault((id(value), half), name)
            if name not in arrays:
                # safetensors silently writes wrong values for a non-contiguous array.
                arrays[name] = np.asarray(value, np.float16 if half else None, order="C")
            return {"half" if half else "array": name}
        if isinstance(value, pl.Series):
            arrays[name] = _encode_json(value.to_physical().to_list())
            return {{dtype: key for key, dtype in _SERIES_TYPES.items()}[value.dtype]: name}
        if isinstance(value, tuple):
            return [encode_node(part, f"{name}.{index}", half) for index, part in enumerate(value)]
        if isinstance(value, Serializable | CSRMatrix):
            children = {
                field.name: encode_node(
                    getattr(value, field.name),
                    f"{name}.{field.name}".lstrip("."),
                    field.metadata.get("half", half and isinstance(value, CSRMatrix)),
                )
                for field in fields(value)
            }
            return {"kind": _get_kind(type(value)), "fields": children}
        if isinstance(value, np.generic):
            return {"number": value.item(), "type": value.dtype.name}
        return {"plain": value} if isinstance(value, dict | list) else value

    arrays["description"] = _encode_json(encode_node(tree, "", False))
    # `encode_node` is in a reference cycle, which would keep the arrays until a collection.
    return {name: arrays.pop(name) for name in list(arrays)}


def decode_description(arrays: dict[str, Array]) -> Any:
    """Return the parsed JSON description among the `arrays` of `encode_tree`."""
    return json.loads(arrays["description"].tobytes())


def decode_tree(description: Any, arrays: dict[str, Array]) -> Any:
    """Return the tree that was encoded. It empties `arrays`, to free each float16 array early."""

    @cache
    def convert_half_array(name: str) -> Array:
        return arrays.pop(name).astype(np.float32)

    def decode_node(node: Any) -> Any:
        match node:
            case list():
                return tuple(map(decode_node, node))
            case {"array": name}:
                return arrays[name]
            case {"half": name}:
                return convert_half_array(name)
            case {"kind": kind, "fields": children}:
                values = {name: decode_node(child) for name, child in children.items()}
                if kind == CSR_KIND:
                    return _validate_matrix(CSRMatrix(**values))
                if kind not in Serializable.kinds:
                    raise UnknownKindError(kind)
                return Serializable.kinds[kind](**values)
            case {"number": number, "type": dtype}:
                return np.dtype(dtype).type(number)
            case {"plain": value}:
                return value
            case dict():
                ((key, name),) = node.items()
                return pl.Series(json.loads(arrays[name].tobytes()), dtype=_SERIES_TYPES[key])
        return node

    try:
        return decode_node(description)
    finally:
        # `decode_node` is in a reference cycle, which would keep these until a collection.
        arrays.clear()
        convert_half_array.cache_clear()


def _get_kind(cls: type) -> str:
    # An inherited kind would load as the base class, without the subclass's methods.
    if (kind := CSR_KIND if cls is CSRMatrix else vars(cls).get("kind")) is None:
        raise PluginError(
            f"{format_class_name(cls)} cannot be saved. Declare it with its own kind, as in "
            f"class {cls.__name__}(..., kind='package.name')."
        )
    return kind


def _validate_matrix(matrix: CSRMatrix) -> CSRMatrix:
    """Return `matrix` if its indices are in bounds, which the kernels do not check."""
    indptr, indices = matrix.indptr, matrix.indices
    is_ordered = indptr[0] == 0 and indptr[-1] == len(indices) and (matrix.row_lengths >= 0).all()
    # With column_count 0 the indices are labels, which no kernel dereferences.
    has_columns = len(indices) and matrix.column_count
    is_in_bounds = not has_columns or 0 <= indices.min() <= indices.max() < matrix.column_count
    if not (is_ordered and is_in_bounds and len(matrix.values) == len(indices)):
        raise ValueError("a sparse matrix is malformed")
    return matrix


def _encode_json(value: Any) -> Array:
    return np.frombuffer(json.dumps(value, separators=(",", ":")).encode(), dtype=np.uint8)
