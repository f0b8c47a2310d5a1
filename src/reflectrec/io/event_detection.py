"""Detects the event type, weight and basket columns of an event log."""

import re

import numpy as np
import polars as pl

from reflectrec.data.id_numbers import find_rounded_ids
from reflectrec.data.schema import TableSchema
from reflectrec.io import scale_detection
from reflectrec.io.column_aliases import VAGUE_RANK, get_event_role_rank, normalize_name
from reflectrec.io.column_mapping import ColumnMapping
from reflectrec.io.dictionary_column import DictionaryColumn
from reflectrec.io.event_cleaning import list_event_names
from reflectrec.io.event_names import normalize_event_name
from reflectrec.io.event_weights import carries_rating, resolve_event_type
from reflectrec.io.missing_ids import find_missing_ids
from reflectrec.io.options import ReadOptions
from reflectrec.io.ratings import UNREADABLE, is_quantity, parse_ratings
from reflectrec.io.source_table import format_value
from reflectrec.io.timestamps import is_time
from reflectrec.io.weights import parse_weights

_MIN_REPEAT_COUNT = 3  # rows that must repeat an item's value to show that it is an attribute
# Names of item columns whose items have a mass, and whose items have none.
_PRODUCT_PATTERN = re.compile("(?i)prod|sku|stock|asin|ean|upc|gtin")
_MEDIA_PATTERN = re.compile("(?i)artist|song|track|album|movie|film|video|episode|show|game")
_MASS_UNIT_PATTERN = re.compile(r"(?i)[(\[](?:k?g|lbs?|oz|grams?)[)\]]")


def detect_event_column(
    columns: ColumnMapping, options: ReadOptions, schema: TableSchema, needs_user: bool
) -> None:
    """Assign the event type column, before any user or item is assigned by elimination."""
    if "event" in columns.indices:
        return
    id_roles = {"user", "item"} if needs_user or "event" not in schema.role_indices else {"item"}
    missing_id_count = len(id_roles - columns.indices.keys())
    ranks = _rank_columns(columns, "event", schema)
    if not columns.is_named:
        indices = columns.list_unassigned_indices()
        # Without a name, `like` and `dislike` are ratings.
        ranks = {
            index: VAGUE_RANK
            for index in (indices[1:20] if len(indices) > missing_id_count else [])
            if not all(map(is_quantity, filter(None, columns.table.sample_cells(index))))
            and not columns.table.is_nested(index)
        }
    known_fractions = {index: _compute_known_fraction(columns, index, options) for index in ranks}
    # `event` can also be a concert that is rated, and `action` a genre.
    may_have_other_role = "rating" in columns.indices or (missing_id_count and needs_user)
    for index in sorted(ranks, key=lambda index: (known_fractions[index] == 0, ranks[index])):
        if ranks[index] < VAGUE_RANK:
            if known_fractions[index] != 0 or not may_have_other_role:
                columns.assign_role("event", index, "by name")
                return
        elif (known_fractions[index] or 0) > 0.5 and _has_only_known_names(columns, index, options):
            columns.assign_role("event", index, "its values are event names")
            return


def detect_weight_column(columns: ColumnMapping, options: ReadOptions, schema: TableSchema) -> None:
    """Assign the column of counts, quantities or durations, unless two have the best rank."""
    if "weight" in columns.indices:
        return
    ranks = {
        index: rank
        for index, rank in _rank_columns(columns, "weight", schema).items()
        if _has_weight_values(columns, index)
        and (rank < VAGUE_RANK or _is_event_measure(columns, index, options))
    }
    best_indices = [index for index, rank in ranks.items() if rank == min(ranks.values())]
    if len(best_indices) == 1:
        columns.assign_role("weight", best_indices[0], "by name")


def find_basket_column(columns: ColumnMapping, schema: TableSchema) -> int | None:
    """Return the index of the unassigned basket or session column with the fewest missing IDs."""
    ranks = _rank_columns(columns, "basket", schema)
    names = [normalize_name(name) for name in columns.table.column_names]
    if "lineitemquantity" in names:  # Shopify's export, where `Name` is the order
        ranks |= {i: 0 for i in columns.list_unassigned_indices() if names[i] == "name"}
    samples = {i: pl.Series(columns.table.sample_cells(i), dtype=pl.String) for i in ranks}
    return min(
        (index for index in ranks if not find_rounded_ids(samples[index]).any()),
        key=lambda index: (find_missing_ids(samples[index]).sum(), ranks[index]),
        default=None,
    )


def detect_event_value_column(columns: ColumnMapping, options: ReadOptions) -> None:
    """Assign the rating role to `event_value`, if its values in rating events form a scale."""
    indices = [
        index
        for index in columns.list_unassigned_indices()
        if normalize_name(columns.table.column_names[index]) in ("eventvalue", "value")
        and not columns.table.is_nested(index)
    ]
    if len(indices) != 1:
        return
    events, cells = _load_encoded_columns(columns, columns.indices["event"], indices[0])
    names = list_event_names(events.values) or []
    is_rating = np.array([carries_rating(name, options.event_weights) for name in names], bool)
    cells = cells.select_rows(events.find_rows(is_rating))
    numbers = parse_ratings(cells.values, options.missing_rating)
    values, counts = scale_detection.count_finite_values(numbers, cells.counts)
    if len(values) and scale_detection.is_scale(*scale_detection.select_inliers(values, counts)):
        columns.assign_role("rating", indices[0], "the value of the rating events")


def _rank_columns(columns: ColumnMapping, role: str, schema: TableSchema) -> dict[int, int]:
    """Return the ranks for `role` of the unassigned columns that training did not have."""
    names = columns.table.column_names
    return {
        index: rank
        for index in columns.list_unassigned_indices()
        if (rank := get_event_role_rank(names[index], role)) is not None
        and names[index] not in schema.column_names
        and not columns.table.is_nested(index)
    }


def _load_encoded_columns(columns: ColumnMapping, *indices: int) -> list[DictionaryColumn]:
    loaded_columns = columns.table.load_columns(list(indices)).columns
    return [DictionaryColumn.from_series(loaded_columns[index]) for index in indices]


def _compute_known_fraction(
    columns: ColumnMapping, index: int, options: ReadOptions
) -> float | None:
    """Return the fraction of sampled values that are event names, or None without values."""
    cells = list(filter(None, columns.table.sample_cells(index)))
    known_cells = {
        cell
        for cell in set(cells)
        if resolve_event_type(normalize_event_name(cell), options.event_weights)
    }
    return sum(cell in known_cells for cell in cells) / len(cells) if cells else None


def _has_only_known_names(columns: ColumnMapping, index: int, options: ReadOptions) -> bool:
    """Return whether all of column `index` is event names. If not, add a note that says why."""
    table = columns.table
    names = list_event_names(_load_encoded_columns(columns, index)[0].values)
    if names is None:
        return False
    header = normalize_event_name(table.column_names[index])  # repeated in concatenated files
    unknown_names = sorted(
        name
        for name in set(names) - {"", header}
        if not resolve_event_type(name, options.event_weights)
    )
    if unknown_names and options.event_col != "none":
        table.notes.append(
            f"{format_value(table.get_column_label(index))} may hold event types, but has the "
            f"unknown name {format_value(unknown_names[0])}. To use it, set `event_weight`."
        )
    is_sparse = not all(table.sample_cells(index)) and "rating" not in columns.indices
    return not unknown_names and not is_sparse


def _has_weight_values(columns: ColumnMapping, index: int) -> bool:
    table = columns.table
    if re.search("(?i)time", table.column_names[index]) and columns.has_matching_majority(
        index, is_time
    ):
        return False
    numbers = parse_weights(pl.Series(table.sample_cells(index), dtype=pl.String))
    numbers = numbers[~np.isnan(numbers)]
    return not len(numbers) or bool((numbers != UNREADABLE).any())


def _is_event_measure(columns: ColumnMapping, index: int, options: ReadOptions) -> bool:
    """Return whether a column such as `weight` or `duration` measures the event.

    It may instead describe the item, as a mass or a running time does, or hold ratings.
    """
    if "rating" in columns.indices and "event" not in columns.indices:
        return False
    if columns.table.is_nested(columns.indices["item"]):
        return False
    items, cells = _load_encoded_columns(columns, columns.indices["item"], index)
    numbers = parse_weights(cells.values)
    values, counts = scale_detection.count_finite_values(numbers, cells.counts)
    if len(values) < 2:
        return bool(len(values)) and (values[0] == 1 or "event" in columns.indices)
    codes_by_item = np.zeros(len(items.values), np.int32)
    codes_by_item[items.codes] = cells.codes
    is_constant_per_item = (items.expand_to_rows(codes_by_item) == cells.codes).all()
    has_repeats = len(items.codes) - len(items.values) >= _MIN_REPEAT_COUNT
    name, item_name = (columns.table.column_names[i] for i in (index, columns.indices["item"]))
    if normalize_name(name) != "weight":
        return normalize_name(name) in ("count", "counts", "cnt") or not (
            is_constant_per_item and has_repeats
        )
    may_be_mass = _PRODUCT_PATTERN.search(item_name) or (
        has_repeats and not _MEDIA_PATTERN.search(item_name)
    )
    if (is_constant_per_item and may_be_mass) or _MASS_UNIT_PATTERN.search(name):
        return False
    is_unrated = options.implicit or "event" in columns.indices
    return scale_detection.is_count_data(values, counts) or (is_unrated and values[0] > 0)
