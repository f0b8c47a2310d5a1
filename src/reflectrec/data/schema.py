"""How a model's training table was read, so that its later inputs are read the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from reflectrec.data.vocabulary import Vocabulary
from reflectrec.serialization.base import Serializable


@dataclass(frozen=True)
class TableSchema(Serializable, kind="schema"):
    """The layout of a table and the options that it was read with. The default records nothing."""

    column_names: tuple[str, ...] = ()  # empty strings if the table has no header
    role_indices: dict[str, int] = field(default_factory=dict)  # role to column index
    wide_user_column: str | None = None  # for a wide table, the name of its user column
    options: dict[str, Any] = field(default_factory=dict)  # keywords of `ReadOptions`
    # Defaults for a later file whose content does not determine them.
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    has_rating_events: bool = False  # if so, no other event type carries a rating

    def get_column_name(self, role: str) -> str:
        """Return the name of the column that had `role`, or "" if there was none."""
        return self.column_names[self.role_indices[role]] if role in self.role_indices else ""


@dataclass(frozen=True)
class ReadContext:
    """The schema and IDs of the model that a table is read for. Empty for training data."""

    schema: TableSchema = field(default_factory=TableSchema)
    vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)  # by role

    def with_encoding(self, encoding: str | None) -> ReadContext:
        """Return this context with `encoding`, if any, as the default for text that is not UTF."""
        if encoding is None:
            return self
        return replace(self, schema=replace(self.schema, encoding=encoding))

    def count_known_ids(self, role: str, cells: list[str]) -> int:
        """Return how many of `cells` are IDs of the model for `role`."""
        if role not in self.vocabularies:
            return 0
        return int((self.vocabularies[role].find(pl.Series(cells, dtype=pl.String)) >= 0).sum())


NO_CONTEXT = ReadContext()
