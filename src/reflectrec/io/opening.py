"""Opens a source as a `SourceTable`, using the read options and the training schema."""

import io
import os
from typing import Any

from reflectrec.data.frame_format import get_frame_library
from reflectrec.data.schema import ReadContext, TableSchema
from reflectrec.errors import DataError
from reflectrec.io import column_aliases, limits
from reflectrec.io.column_mapping import ROLES
from reflectrec.io.formats.adjacency import ADJACENCY_COLUMN_NAMES, AdjacencyMode
from reflectrec.io.formats.databases import is_database
from reflectrec.io.formats.dispatch import is_file, open_table
from reflectrec.io.item_lists import select_id_line_table
from reflectrec.io.layout import DetectionOptions
from reflectrec.io.options import ReadOptions
from reflectrec.io.source_table import SourceTable
from reflectrec.io.sources import read_content


def create_detection_options(
    options: ReadOptions, schema: TableSchema, min_column_count: int
) -> DetectionOptions:
    requested = [getattr(options, f"{role}_col") for role in ROLES]
    column_names = [str(name) for name in requested if name not in (None, "none")]
    # Names that are recognized anyway must keep their rank, so they are not listed again.
    trained_names = map(schema.get_column_name, schema.role_indices)
    column_names += [
        name for name in trained_names if name and not column_aliases.get_role_ranks(name)
    ]
    return DetectionOptions(
        min_column_count,
        tuple(column_names),
        options.wide,
        options.sheet,
        encoding=options.encoding,
        default_encoding=schema.encoding,
        default_sheet=schema.sheet,
        query=options.query,
    )


def open_source(
    source: Any, options: ReadOptions, context: ReadContext, is_history: bool = False
) -> SourceTable:
    """Open a table of interactions or pairs. A history may be a single column of items."""
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    detection_options = create_detection_options(options, context.schema, 1 if is_history else 2)
    table = open_table(source, detection_options, _select_adjacency_mode(options, context.schema))
    # A command passes its options to all its tables, so a later one may be a file.
    needs_database = options.query is not None and not context.vocabularies
    if needs_database and not (is_database(source) or is_database(table.source)):
        raise DataError(
            f"`query` is set, but {table.source} is not a database. Omit it, or pass a database as "
            "sqlite:///PATH or postgresql://USER@HOST/NAME."
        )
    if is_history and not options.wide and options.item_col is None:
        table = select_id_line_table(table, context)
    return check_table_size(table, options.wide)


def open_wide_table(
    source: Any, options: ReadOptions, context: ReadContext
) -> tuple[Any, SourceTable | None]:
    """Return `source` in a form that can be read again, and its table if it is wide."""
    if not is_file(source) and not get_frame_library(source):
        return source, None
    if isinstance(source, io.IOBase) or (isinstance(source, str) and source == "-"):
        name, content, _ = read_content(source)
        source = io.BytesIO(content)
        source.name = name
    table = open_source(source, options, context, is_history=True)
    if isinstance(source, io.BytesIO):
        source.seek(0)
    long_names = [
        name
        for name in table.column_names[:8]
        if column_aliases.get_role_ranks(name).keys() & {"item", "rating"}
    ]
    is_long = context.count_known_ids("item", long_names) < len(long_names)
    has_user_column = any(table.column_names) and (options.user_col or "") in table.column_names
    return source, table if has_user_column and not is_long else None


def check_table_size(table: SourceTable, is_wide: bool = False) -> SourceTable:
    limits.check_column_count(len(table.column_names), table.source, is_wide)
    if not table.column_names:
        raise DataError(f"{table.source} is empty: it has no rows.")
    return table


def _select_adjacency_mode(options: ReadOptions, schema: TableSchema) -> AdjacencyMode:
    """An option that selects a column declares that the text is a table."""
    columns = options.user_col, options.item_col, options.rating_col, options.time_col
    if options.wide or any(column not in (None, "none") for column in columns):
        return "never"
    return "expected" if schema.column_names == ADJACENCY_COLUMN_NAMES else "detect"
