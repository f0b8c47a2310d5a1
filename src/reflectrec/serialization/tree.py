"""Transformations of a `Serializable` tree's arrays, driven by their `declare_array` metadata."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops.csr import CSRMatrix
from reflectrec.serialization.base import Serializable

Leaf = Array | CSRMatrix

_MAX_FLOAT16 = float(np.finfo(np.float16).max)


def quantize_arrays[Tree](tree: Tree) -> Tree:
    """Return `tree` rounded as the model file stores it, so that saving changes no result."""

    def quantize_leaf(metadata: Mapping[str, Any], leaf: Leaf) -> Leaf:
        values = leaf.values if isinstance(leaf, CSRMatrix) else leaf
        if not metadata.get("half") or values.dtype.kind != "f":
            return leaf
        values = values.clip(-_MAX_FLOAT16, _MAX_FLOAT16).astype(np.float16).astype(np.float32)
        return leaf.with_values(values) if isinstance(leaf, CSRMatrix) else values

    return _map_leaves(quantize_leaf, tree)


def select_rows[Tree](tree: Tree, axis: str, row_indices: Array) -> Tree:
    """Return `tree` with only the users or items at `row_indices` on `axis`, in that order."""
    return _map_axis_leaves(axis, lambda leaf: _select_leaf_rows(leaf, row_indices), tree)


def apply_row_updates[Tree](
    tree: Tree, axis: str, row_indices: Array, before: Tree, after: Tree, row_count: int
) -> Tree:
    """Return `tree` with `row_count` rows on `axis`, and `after - before` added at `row_indices`.

    `before` and `after` are `tree` with those rows folded in from their old and their new entries.
    `before` lacks the last rows, which are new. Adding the difference preserves what training
    learned and fold-in cannot. Sparse and non-float rows are replaced.
    """

    def update_leaf(leaf: Any, old_rows: Any, new_rows: Any) -> Leaf:
        if isinstance(leaf, CSRMatrix):
            padded = replace(leaf, indptr=np.pad(leaf.indptr, (0, row_count - len(leaf)), "edge"))
            if new_rows is leaf:
                return padded
            order = np.arange(row_count)
            order[row_indices] = row_count + np.arange(len(row_indices))
            return CSRMatrix.stack([padded, new_rows]).select_rows(order)
        updated = np.zeros((row_count, *leaf.shape[1:]), leaf.dtype)
        updated[: len(leaf)] = leaf
        if new_rows is not leaf:  # fold-in returns a leaf unchanged if only training can fit it
            updated[row_indices] = new_rows
            if leaf.dtype.kind == "f":
                existing_indices = row_indices[: len(old_rows)]
                updated[existing_indices] += leaf[existing_indices] - old_rows
        return updated

    return _map_axis_leaves(axis, update_leaf, tree, before, after)


def collect_row_counts(tree: Serializable, axis: str) -> set[int]:
    """Return the distinct row counts of the arrays on `axis`."""
    row_counts = set()

    def record_row_count(leaf: Leaf) -> Leaf:
        row_counts.add(len(leaf))
        return leaf

    _map_axis_leaves(axis, record_row_count, tree)
    return row_counts


def _map_axis_leaves[Tree](
    axis: str, transform: Callable[..., Leaf], tree: Tree, *other_trees: Tree
) -> Tree:
    def transform_if_on_axis(metadata: Mapping[str, Any], leaf: Leaf, *counterparts: Leaf) -> Leaf:
        return transform(leaf, *counterparts) if metadata.get("axis") == axis else leaf

    return _map_leaves(transform_if_on_axis, tree, *other_trees)


def _map_leaves[Tree](transform: Callable[..., Leaf], tree: Tree, *other_trees: Tree) -> Tree:
    """Replace each leaf by `transform(field metadata, leaf, *its counterparts in other_trees)`."""
    results: dict[tuple[Any, ...], Leaf] = {}  # memoized, so that a shared leaf stays shared

    def visit_node(metadata: Mapping[str, Any], value: Any, *counterparts: Any) -> Any:
        if isinstance(value, np.ndarray | CSRMatrix):
            key = id(value), *map(id, counterparts), *metadata.values()
            if key not in results:
                results[key] = transform(metadata, value, *counterparts)
            return results[key]
        if isinstance(value, tuple):
            elements = zip(value, *counterparts, strict=True)
            return tuple(visit_node(metadata, *nodes) for nodes in elements)
        if not isinstance(value, Serializable):
            return value
        nodes = value, *counterparts
        new_values = {
            field.name: visit_node(field.metadata, *(getattr(node, field.name) for node in nodes))
            for field in fields(value)
        }
        return replace(value, **new_values)

    try:
        return visit_node({}, tree, *other_trees)
    finally:
        # `visit_node` is in a reference cycle, so only the garbage collector would free these.
        results.clear()


def _select_leaf_rows(leaf: Leaf, row_indices: Array) -> Leaf:
    return leaf.select_rows(row_indices) if isinstance(leaf, CSRMatrix) else leaf[row_indices]
