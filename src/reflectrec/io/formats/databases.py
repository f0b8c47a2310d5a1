"""Reads a query's result or a table from SQLite or PostgreSQL, through ADBC.

The database converts most values to text, so that they are read as their CSV export would be.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from reflectrec.errors import DataError
from reflectrec.execution.extras import require_extra
from reflectrec.io import limits
from reflectrec.io.formats.arrow import convert_arrow_column
from reflectrec.io.formats.decoder_errors import convert_decoder_errors
from reflectrec.io.formats.table_files import format_name_list, match_file_names
from reflectrec.io.layout import DetectionOptions
from reflectrec.io.source_table import SourceTable
from reflectrec.io.sources import TITLE_FILENAME_PATTERN, convert_read_errors
from reflectrec.serialization.database_urls import (
    get_sqlite_path,
    is_postgres_url,
    parse_postgres_url,
    redact_password,
)

SQLITE_SIGNATURE = b"SQLite format 3\0"
# In seconds. Keepalives detect a server that disappears during a query.
_POSTGRES_PARAMETERS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10}
_POSTGRES_NATIVE_TYPES = b"int2", b"int4", b"int8", b"bytea"

# ADBC infers a type from the first 1,024 rows, and fails or rounds if later values have another.
# So every value is text, even NULL. `quote` keeps all digits of a real, and 16 bytes are a UUID.
_SQLITE_TEXT_EXPRESSION = """CASE typeof({0})
    WHEN 'null' THEN '' WHEN 'real' THEN quote({0})
    WHEN 'blob' THEN lower(iif(length({0}) = 16, printf(
        '%.8s-%.4s-%.4s-%.4s-%s', hex({0}), hex(substr({0}, 5)), hex(substr({0}, 7)),
        hex(substr({0}, 9)), hex(substr({0}, 11))
    ), hex({0})))
    ELSE CAST({0} AS TEXT) END"""
# Each lists the name and the SQL identifier of every table and view.
_SQLITE_TABLES_QUERY = """SELECT name, printf('"%w"', name) FROM sqlite_schema
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 1"""
_POSTGRES_TABLES_QUERY = """SELECT relname::text, c.oid::regclass::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
    AND nspname !~ '^(pg_|information_schema$)' AND has_table_privilege(c.oid, 'SELECT')
    ORDER BY 2"""


@dataclass(frozen=True)
class _Database:
    source: str  # the name in messages
    format_name: str
    connect: Callable[[], Any]  # returns a DB-API connection
    setup_statements: tuple[str, ...]
    tables_query: str
    format_column: Callable[[str, Any], str]  # the SQL that selects a column, given its Arrow field


def is_database(source: Any) -> bool:
    """Return whether `source` is a supported database URL, or the path of an SQLite file."""
    if is_postgres_url(source) or get_sqlite_path(source):
        return True
    if not isinstance(source, str | os.PathLike):
        return False
    with convert_read_errors(redact_password(str(source))):
        if not (path := Path(source).expanduser()).is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(SQLITE_SIGNATURE)) == SQLITE_SIGNATURE


def read_database_table(source: Any, detection_options: DetectionOptions) -> SourceTable:
    """Read the result of `detection_options.query`, or else the only or the conventional table."""
    with require_extra("database", "Reading a database"):
        from adbc_driver_manager import Error as DriverError

        database = (_describe_postgres if is_postgres_url(source) else _describe_sqlite)(source)
    query, description = detection_options.query, "query"
    action, hint = "connect to", "Check the URL or path, and that the database is available."
    try:
        with database.connect() as connection, connection.cursor() as cursor:
            for statement in database.setup_statements:
                cursor.execute(statement)
            if query is None:
                table_name = _select_table(cursor, database, detection_options.filename_pattern)
                query, description = f"SELECT * FROM {table_name}", f"table {table_name}"
            action, hint = "query", "Set `query` to a single valid SELECT statement."
            names, result = _fetch_result(cursor, database, query)
    except (DriverError, OSError, UnicodeError) as error:
        reason = _extract_reason(error)
    else:
        limits.check_row_count(result.num_rows, database.source)

        @cache
        def read_column(index: int) -> pl.Series:
            with convert_decoder_errors(database.source, database.format_name):
                result.column(index).validate(full=True)  # SQLite text may not be UTF-8
                return convert_arrow_column(result.column(index))

        format_name = f"{database.format_name}, {description}"
        return SourceTable(database.source, format_name, names, read_column, is_text=True)
    # Raised outside the handler, so that the driver's unredacted exception is not chained to it.
    raise DataError(f"Cannot {action} {database.source}: {reason}. {hint}")


def _describe_sqlite(source: Any) -> _Database:
    from adbc_driver_sqlite import dbapi

    path = get_sqlite_path(source) or Path(source).expanduser()
    with convert_read_errors(redact_password(str(path))):
        path.open("rb").close()  # SQLite does not report why a file cannot be opened
    return _Database(
        str(path),
        "SQLite",
        lambda: dbapi.connect(f"{path.resolve().as_uri()}?mode=ro"),
        ("PRAGMA busy_timeout = 10000", "SELECT count(*) FROM sqlite_schema"),
        _SQLITE_TABLES_QUERY,
        lambda column, _: _SQLITE_TEXT_EXPRESSION.format(column),
    )


def _describe_postgres(source: str) -> _Database:
    from adbc_driver_postgresql import dbapi

    url = parse_postgres_url(source, _POSTGRES_PARAMETERS)
    return _Database(
        url.display_name,
        "PostgreSQL",
        lambda: dbapi.connect(url.libpq_url),
        (
            "SET TRANSACTION READ ONLY",
            "SET LOCAL DateStyle = ISO",
            "SET LOCAL TimeZone = UTC",
            "SET LOCAL client_encoding = UTF8",
            "SET LOCAL synchronize_seqscans = off",  # a scan then starts at the first row
        ),
        _POSTGRES_TABLES_QUERY,
        _format_postgres_column,
    )


def _format_postgres_column(column: str, field: Any) -> str:
    """ADBC returns enums and extension types as raw bytes, and misreads `money` and infinity."""
    type_name = (field.metadata or {}).get(b"POSTGRESQL:type")
    if type_name == b"timestamptz":  # without its `+00`, it takes the fast path for ISO 8601
        return f"{column}::timestamp::text"
    return column if type_name in _POSTGRES_NATIVE_TYPES else f"{column}::text"


def _select_table(cursor: Any, database: _Database, filename_pattern: str) -> str:
    """Return the identifier of the only table, or of the only one with a conventional name."""
    cursor.execute(database.tables_query)
    tables = cursor.fetchall()
    identifiers = [identifier for _, identifier in tables]
    if not tables:
        raise DataError(f"{database.source} has no readable tables. Check the URL or path.")
    file_names = [f"{name}.table" for name, _ in tables]
    if matches := match_file_names(file_names, filename_pattern):
        return identifiers[file_names.index(matches[0])]
    hint = "Select the rows with `query`, as in SELECT * FROM TABLE_NAME."
    if filename_pattern == TITLE_FILENAME_PATTERN:  # to which `query` does not apply
        hint = "For titles, exactly one table or view must be named items; or export them."
    raise DataError(
        f"{database.source} has several tables ({format_name_list(identifiers, 30)}). {hint}"
    )


def _fetch_result(cursor: Any, database: _Database, query: str) -> tuple[list[str], Any]:
    """Return the column names of `query`, and its rows as an Arrow table."""
    # A subquery has no terminator, and its line breaks end a trailing comment.
    subquery = "(\n" + re.sub(r";(?:[\s;]|--[^\n']*+)*+\Z", "", query) + "\n)"
    cursor.execute(f"SELECT * FROM {subquery} AS result LIMIT 0")
    schema = cursor.fetch_arrow_table().schema
    columns = [f"c{index}" for index in range(len(schema))]
    expressions = ", ".join(map(database.format_column, columns, schema, strict=True))
    cursor.execute(
        f"WITH reflectrec_result({', '.join(columns)}) AS {subquery} "
        f"SELECT {expressions} FROM reflectrec_result"
    )
    return schema.names, cursor.fetch_arrow_table()


def _extract_reason(error: Exception) -> str:
    """Return the first line of a driver's message, without its status code and prefixes."""
    prefix_pattern = r"^(?:[A-Z_]+: +|\[\w+\] |(?:Failed to|could not) [\w ]+: +)+"
    first_line = re.sub(prefix_pattern, "", str(error)).partition("\n")[0]
    return redact_password(first_line).rstrip(". ")
