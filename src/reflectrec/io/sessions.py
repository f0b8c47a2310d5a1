"""Rows of an event log that have no user: anonymous sessions if they have a basket."""

import numpy as np
import polars as pl

from reflectrec.arrays import Array, compact_codes, lookup_codes
from reflectrec.data.ids import rank_ids
from reflectrec.data.schema import ReadContext
from reflectrec.data.vocabulary import SESSION_PREFIX
from reflectrec.io.dictionary_column import DictionaryColumn
from reflectrec.io.missing_ids import find_missing_ids
from reflectrec.io.row_validation import RowValidator
from reflectrec.io.source_table import format_value


def drop_unattributed_rows(validator: RowValidator, context: ReadContext, needs_user: bool) -> None:
    """Replace missing users and baskets with null, and drop the rows that have neither."""
    columns = validator.encoded_columns
    roles = [role for role in ("user", "basket") if role in columns]
    for role in roles:
        _replace_missing_ids(validator, role, context)
    if "user" not in roles and not needs_user:  # one user's history
        return
    if all(columns[role].values.has_nulls() for role in roles):
        masks = [columns[r].expand_to_rows(columns[r].values.is_null().to_numpy()) for r in roles]
        rows = np.flatnonzero(np.logical_and.reduce(masks))
        validator.drop_valid_rows(rows, "rows without a user")


def add_session_users(
    users: Array, user_ids: pl.Series, baskets: Array, basket_ids: pl.Series
) -> tuple[Array, pl.Series]:
    """Give each row whose index in `users` is -1 the user of its basket's session.

    Return each row's index into the sorted IDs of users and sessions, and those IDs.
    """
    if not len(rows := np.flatnonzero(users < 0)):
        return users, user_ids
    sessions, basket_indices = compact_codes(baskets[rows], len(basket_ids))
    users[rows] = sessions + len(user_ids)
    ids = pl.concat([user_ids, SESSION_PREFIX + basket_ids.gather(basket_indices)])
    indices, sorted_ids = rank_ids(ids)
    return lookup_codes(indices, users, out=users), sorted_ids


def _replace_missing_ids(validator: RowValidator, role: str, context: ReadContext) -> None:
    column = validator.encoded_columns[role]
    values = column.values
    if not (is_missing := find_missing_ids(values, context.vocabularies.get(role))).any():
        return
    if len(placeholders := values.filter(is_missing & ~column.find_empty_values())):
        validator.notes.append(f"The {role} {format_value(placeholders[0])} means no {role}.")
    values = values.zip_with(~is_missing, values.clear(len(values)))
    validator.encoded_columns[role] = DictionaryColumn(column.codes, values)
