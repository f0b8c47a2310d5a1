"""The roles of a table's columns: user, item, rating, time, event, weight, basket and title."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from reflectrec.errors import DataError
from reflectrec.io import column_aliases
from reflectrec.io.options import EVENT_ROLES, ReadOptions
from reflectrec.io.ratings import MISSING_VALUE_TEXTS
from reflectrec.io.source_table import SourceTable, format_value
from reflectrec.io.timestamps import is_time

ROLES = "user", "item", "rating", "time", *EVENT_ROLES


@dataclass
class ColumnMapping:
    """The column index of each role assigned so far, and the reason for each."""

    table: SourceTable
    indices: dict[str, int] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    @property
    def is_named(self) -> bool:
        """Whether the header is informative. `0, 1, 2` and `_c0, _c1` are not."""
        column_names = self.table.column_names
        if [name.lower() for name in column_names[:2]] == ["u", "i"]:  # user and item initials
            return False
        return not all(
            column_aliases.is_placeholder(name) or column_aliases.is_index(name)
            for name in column_names
        )

    @property
    def is_event_log(self) -> bool:
        return any(role in self.indices for role in EVENT_ROLES)

    @property
    def summary(self) -> dict[str, dict[str, str]]:
        roles = sorted(self.indices, key=[*ROLES, "clock", "title"].index)
        return {
            role: {
                "name": self.table.get_column_label(self.indices[role]),
                "why": self.reasons[role],
            }
            for role in roles
        }

    def assign_role(self, role: str, index: int, reason: str) -> None:
        self.indices[role], self.reasons[role] = index, reason

    def list_unassigned_indices(self) -> list[int]:
        """Return the indices of the columns without a role, except for row numbers."""
        return [
            index
            for index in range(len(self.table.column_names))
            if index not in self.indices.values() and not self._is_row_number_column(index)
        ]

    def has_matching_majority(self, index: int, predicate: Callable[[str], object]) -> bool:
        """Return whether most sampled values of column `index` satisfy `predicate`."""
        cells = self.table.sample_cells(index)[:100]
        non_empty_cells = [cell for cell in cells if cell.lower() not in MISSING_VALUE_TEXTS]
        match_count = sum(bool(predicate(cell[:100])) for cell in non_empty_cells)
        return 2 * match_count > len(non_empty_cells)

    def find_named_columns(self, name: str) -> list[int]:
        """Return the indices of the columns that match `name` exactly, or else normalized."""
        column_names = self.table.column_names
        if name and name in column_names:
            return [index for index, each in enumerate(column_names) if each == name]
        key = column_aliases.normalize_name(name)
        keys = map(column_aliases.normalize_name, column_names)
        return [index for index, each in enumerate(keys) if key and each == key]

    def assign_requested_column(self, role: str, column: str | int) -> None:
        """Assign `role` to `column`: an exact name, a normalized name, or a 1-based position."""
        column_names, text = self.table.column_names, str(column).strip()
        matches = self.find_named_columns(text)
        if not matches and text.isdecimal() and 1 <= int(text) <= len(column_names):
            matches = [int(text) - 1]
        parameter = format_role_parameter(role)
        if not matches:
            raise self.create_error(
                f"has no column {format_value(text)} for {parameter}", "Specify one of those"
            )
        if len(matches) > 1:
            raise self.create_error(
                f"has {len(matches)} columns {format_value(text)}", f"Set {parameter} to a position"
            )
        if matches[0] in self.indices.values():
            raise self.create_error(
                f"cannot use {format_value(text)} for two roles",
                f"Set {parameter} to another column",
            )
        self.assign_role(role, matches[0], parameter)

    def rank_columns(self, role: str) -> dict[int, int]:
        """Return the rank for `role` of each unassigned column whose name has one, by index."""
        ranks = {
            index: column_aliases.get_role_ranks(self.table.column_names[index]).get(role)
            for index in self.list_unassigned_indices()
        }
        return {
            index: rank
            for index, rank in ranks.items()
            if rank is not None
            # `watch_time` may be a duration.
            if role != "time"
            or rank < column_aliases.QUALIFIED_RANK
            or self.has_matching_majority(index, is_time)
        }

    def assign_by_name(self, role: str) -> None:
        """Assign `role` to the unassigned column whose name has the best rank for it, if any."""
        if role in self.indices:
            return
        matching_ranks = self.rank_columns(role)
        best_indices = [
            index for index, rank in matching_ranks.items() if rank == min(matching_ranks.values())
        ]
        if len(best_indices) > 1 and role in ("user", "item", "rating"):
            candidate_names = " or ".join(
                format_value(self.table.column_names[index]) for index in best_indices
            )
            hint = f"Select one with {format_role_parameter(role)}"
            raise self.create_error(f"could have its {role}s in {candidate_names}", hint)
        if best_indices:
            self.assign_role(role, best_indices[0], "by name")

    def assign_by_position(self, *roles: str) -> None:
        indices = self.list_unassigned_indices()
        non_empty_indices = [index for index in indices if any(self.table.sample_cells(index))]
        missing_roles = [role for role in roles if role not in self.indices]
        for role, index in zip(missing_roles, non_empty_indices or indices, strict=False):
            self.assign_role(role, index, "by position")

    def create_error(self, description: str, hint: str) -> DataError:
        column_names = self.table.column_names
        if any(column_names):
            column_list = ", ".join(map(format_value, column_names[:12]))
            column_list += ", ..." * (len(column_names) > 12)
        else:
            samples = map(self.table.sample_cells, range(min(len(column_names), 6)))
            first_row = ", ".join(format_value(cells[0]) for cells in samples if cells)
            column_list = f"{len(column_names)}, with no header, starting {first_row}"
        return DataError(f"{self.table.source} {description} (columns: {column_list}). {hint}.")

    def _is_row_number_column(self, index: int) -> bool:
        column_names = self.table.column_names
        if any(column_names):
            name = column_names[index]
            return column_aliases.is_index(name) and bool(name or index == 0)
        if index or len(column_names) < 4 or self.has_matching_majority(3, is_time):
            return False
        cells = self.table.sample_cells(0)
        row_numbers = [str(number) for number in range(len(cells) + 1)]
        return (
            len(cells) > 2
            and cells in (row_numbers[:-1], row_numbers[1:])
            and any(self.table.sample_cells(3))
        )


def format_role_parameter(role: str) -> str:
    """Return the parameter that selects the column of `role`, as messages spell it."""
    return f"`{role}_col`"


def assign_requested_columns(
    table: SourceTable, options: ReadOptions, roles: Collection[str]
) -> ColumnMapping:
    """Return those of `roles` that `options` assign."""
    columns = ColumnMapping(table)
    for role in ROLES:
        requested = getattr(options, f"{role}_col")
        if requested is not None and role in roles and role not in options.disabled_roles:
            columns.assign_requested_column(role, requested)
    return columns
