"""Assigns to the columns of a later input the roles that they had in the training table."""

from collections.abc import Collection

from reflectrec.data.schema import ReadContext, TableSchema
from reflectrec.io import column_aliases
from reflectrec.io.column_mapping import ColumnMapping, format_role_parameter
from reflectrec.io.layout import is_number
from reflectrec.io.options import EVENT_ROLES
from reflectrec.io.ratings import is_quantity
from reflectrec.io.source_table import SourceTable, format_value
from reflectrec.io.timestamps import is_time

_REASON = "as in training"
_DEFAULT_INDICES = {"user": 0, "item": 1, "rating": 2}


def match_schema(
    columns: ColumnMapping, context: ReadContext, roles: Collection[str], needs_user: bool
) -> None:
    """Assign those of `roles` that no option has assigned, by name or else by position."""
    schema = context.schema
    indices = {role: index for role, index in schema.role_indices.items() if role in roles}
    if columns.is_named:
        for role in indices:
            if matches := columns.find_named_columns(schema.get_column_name(role)):
                _assign_role(columns, role, matches[0])
        if "item" not in columns.indices:
            _match_known_items(columns, context)
    elif indices.keys() >= {"user", "item"} and not columns.indices:
        _match_positions(columns, context, indices, needs_user)


def check_schema_conflicts(columns: ColumnMapping, schema: TableSchema) -> None:
    """Raise a `DataError` for a detected column that training had, but not in that role."""
    training_names = set(map(column_aliases.normalize_name, schema.column_names)) - {""}
    for role, index in list(columns.indices.items()):
        name, expected = columns.table.column_names[index], schema.get_column_name(role)
        is_detected = columns.reasons[role] not in (_REASON, format_role_parameter(role))
        if not (is_detected and expected and column_aliases.normalize_name(name) in training_names):
            continue
        if role in ("time", "clock", *EVENT_ROLES):
            del columns.indices[role]
        elif column_aliases.normalize_name(name) != column_aliases.normalize_name(expected):
            raise columns.create_error(
                f"has no column {format_value(expected)}, which held the {role}s in training, "
                f"where {format_value(name)} was another column",
                f"Add that column, or confirm this one with `{role}_col={format_value(name)}`",
            )


def _assign_role(columns: ColumnMapping, role: str, index: int) -> None:
    if role not in columns.indices and index not in columns.indices.values():
        columns.assign_role(role, index, _REASON)


def _match_known_items(columns: ColumnMapping, context: ReadContext) -> None:
    """Assign the item role to a column with more known items than the best-named column has."""
    if "item" not in context.vocabularies:
        return
    table, ranks = columns.table, columns.rank_columns("item")
    known_counts = {}
    for index in columns.list_unassigned_indices()[:200]:
        name, cells = table.column_names[index], table.sample_cells(index)
        has_other_role = column_aliases.get_role_ranks(name).keys() - {"item", "title"}
        # Years and quantities are known IDs by coincidence.
        may_be_id = (
            index in ranks
            or (column_aliases.is_key(name) and not column_aliases.is_non_rating(name))
            or not columns.has_matching_majority(index, is_number)
        )
        if may_be_id and not has_other_role and name not in context.schema.column_names:
            known_counts[index] = context.count_known_ids("item", cells)
    max_count = max(known_counts.values(), default=0)
    best_indices = [index for index, count in known_counts.items() if count == max_count]
    named_indices = [index for index, rank in ranks.items() if rank == min(ranks.values())]
    if len(named_indices) == 1 and 2 * known_counts.get(named_indices[0], 0) > max_count:
        return
    if max_count and len(best_indices) == 1:
        columns.assign_role("item", best_indices[0], "the model has its values")


def _match_positions(
    columns: ColumnMapping, context: ReadContext, indices: dict[str, int], needs_user: bool
) -> None:
    """Choose between training's column order and the default order, by the cells that fit each."""
    table, training_names = columns.table, context.schema.column_names
    id_indices = indices["user"], indices["item"]
    has_same_width = len(table.column_names) == len(training_names)
    may_be_reversed = id_indices == (1, 0) and needs_user and len(table.column_names) > 1
    if not has_same_width and not may_be_reversed:
        return
    if id_indices != (0, 1):
        training_count, default_count = (
            _count_matching_cells(
                table, context, role_indices, has_same_width and "rating" in indices
            )
            for role_indices in (indices, _DEFAULT_INDICES)
        )
        # Python rows have the default order, unless training's rows had no names either.
        prefers_default = table.library is not None and any(training_names)
        if default_count > training_count or (default_count == training_count and prefers_default):
            return
        if default_count == training_count and not has_same_width:
            raise columns.create_error(
                "could start with its users or, as in training, with its items",
                "Add a header, or set `user_col` and `item_col`",
            )
    for role in indices if has_same_width else ("user", "item"):
        if role not in ("event", "weight") or not columns.has_matching_majority(
            indices[role], is_time
        ):
            _assign_role(columns, role, indices[role])


def _count_matching_cells(
    table: SourceTable, context: ReadContext, indices: dict[str, int], has_ratings: bool
) -> int:
    """Return how many of the first cells are known IDs, or ratings, with roles at `indices`."""
    count = sum(
        context.count_known_ids(r, table.sample_cells(indices[r])) for r in ("user", "item")
    )
    if has_ratings:
        count += sum(map(is_quantity, table.sample_cells(indices["rating"])))
    return count
