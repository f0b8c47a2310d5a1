"""Presents the tables of several files as one, with their Hive partitions as further columns."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.ids import normalize_ids
from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.column_aliases import normalize_name
from reflectrec.io.dictionary_column import create_categorical_type
from reflectrec.io.formats.table_files import SPLIT_PATTERN
from reflectrec.io.layout import SAMPLE_ROW_COUNT
from reflectrec.io.source_table import LoadedColumns, SourceTable

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MAX_NOTE_COUNT = 3


class ConcatenatedTable(SourceTable):
    """The rows of `tables` in order. Their `source` is a path below the path `source`."""

    def __init__(self, source: str, tables: Sequence[SourceTable]) -> None:
        named_tables = [table for table in tables if table.column_names]
        parts = [table for table in named_tables if table.sample_cells(0)]
        self._parts = parts = parts or named_tables[:1] or [tables[0]]
        self._paths = [PurePath(part.source).relative_to(source) for part in parts]
        self._partitions = [_parse_partitions(path) for path in self._paths]
        self._check_partitions(source)
        names, self._column_maps = self._match_columns(source)
        self._offsets = np.zeros(len(parts) + 1, dtype=np.int64)  # set by `load_columns`
        notes = [
            f"{path.as_posix()}: {note}"
            for path, part in zip(self._paths, parts, strict=True)
            for note in part.notes
        ]
        if (omitted_count := len(notes) - _MAX_NOTE_COUNT) > 0:
            notes[_MAX_NOTE_COUNT:] = [f"Later files have {omitted_count:,} more notes."]
        super().__init__(
            source,
            f"{parts[0].format_name}, {len(tables):,} file{'s' * (len(tables) > 1)}",
            [*names, *(key for key in self._partitions[0] if key not in names)],
            lambda index: self.load_columns([index]).columns[index],
            is_text=any(part.is_text for part in parts),
            has_non_data_rows=any(part.has_non_data_rows for part in parts),
            is_escaped=any(part.is_escaped for part in parts),
            notes=notes,
            encoding=next((part.encoding for part in parts if part.encoding), None),
            sheet=parts[0].sheet,
        )

    def sample_cells(self, index: int) -> list[str]:
        cells: list[str] = []
        for part_index, part in enumerate(self._parts):
            if (own_index := self._column_maps[part_index].get(index)) is not None:
                cells += part.sample_cells(own_index)
            else:
                cells += [self._get_constant(part_index, index) or ""] * len(part.sample_cells(0))
            if len(cells) >= SAMPLE_ROW_COUNT:
                break
        return cells[:SAMPLE_ROW_COUNT]

    def is_nested(self, index: int) -> bool:
        parts = zip(self._parts, self._column_maps, strict=True)
        return next((part.is_nested(own[index]) for part, own in parts if index in own), False)

    def load_columns(self, column_indices: list[int]) -> LoadedColumns:
        return self._load_parts(column_indices, lambda part, own: part.load_columns(own))

    def load_role_columns(self, role_indices: dict[str, int]) -> LoadedColumns:
        def load_roles(part: SourceTable, own_indices: list[int]) -> LoadedColumns:
            return part.load_role_columns(dict(zip(role_indices, own_indices, strict=True)))

        return self._load_parts(list(role_indices.values()), load_roles)

    def load_id_and_text_columns(self, id_index: int, text_index: int) -> LoadedColumns:
        return self._load_parts(
            [id_index, text_index], lambda part, own: part.load_id_and_text_columns(*own)
        )

    def format_rows(self, rows: Array) -> pl.Series:
        part_indices = np.searchsorted(self._offsets, rows, side="right") - 1
        starts = np.flatnonzero(np.diff(part_indices, prepend=-1))
        texts = [
            self._parts[part_index].format_rows(part_rows - self._offsets[part_index]).alias("")
            for part_index, part_rows in zip(
                part_indices[starts], np.split(rows, starts[1:]), strict=False
            )
        ]
        return pl.concat([pl.Series(dtype=pl.String), *texts])

    def format_location(self, row: int) -> str:
        part_index = int(np.searchsorted(self._offsets, row, side="right")) - 1
        location = self._parts[part_index].format_location(row - self._offsets[part_index])
        return f"{self._paths[part_index].as_posix()}, {location}"

    def get_file_ends(self, row_count: int) -> Array:
        return self._offsets[1:]

    def _get_constant(self, part_index: int, index: int) -> str | None:
        """Return the value of a column that a part's file lacks: its partition's, or None."""
        return self._partitions[part_index].get(self.column_names[index])

    def _load_parts(
        self, column_indices: list[int], load_all: Callable[[SourceTable, list[int]], LoadedColumns]
    ) -> LoadedColumns:
        """Call `load_all` with each part that has all `column_indices`, and their own indices."""
        text_types = {index: create_categorical_type() for index in column_indices}

        def load_part(part_index: int) -> LoadedColumns:
            part, column_map = self._parts[part_index], self._column_maps[part_index]
            own_indices = [column_map[index] for index in column_indices if index in column_map]
            loaded = (
                load_all(part, own_indices)
                if len(own_indices) == len(column_indices)
                else part.load_columns(own_indices or [0])
            )
            row_count, columns = len(next(iter(loaded.columns.values()))), {}
            for index in column_indices:
                if index in column_map:
                    column = loaded.columns[column_map[index]]
                else:
                    constant = self._get_constant(part_index, index)
                    column = pl.repeat(constant, row_count, dtype=pl.String, eager=True)
                # One dictionary for all parts stores each distinct text only once.
                is_text = isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)
                columns[index] = (
                    column.cast(pl.String).cast(text_types[index]) if is_text else column
                )
            return LoadedColumns(columns, loaded.malformed_rows)

        with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
            results = list(executor.map(load_part, range(len(self._parts))))
        self._offsets = np.cumsum([0, *(len(r.columns[column_indices[0]]) for r in results)])
        limits.check_row_count(int(self._offsets[-1]), self.source)
        columns = {
            index: _concatenate([result.columns[index] for result in results], text_types[index])
            for index in column_indices
        }
        malformed_rows = {
            int(offset + row): description
            for offset, result in zip(self._offsets, results, strict=False)
            for row, description in result.malformed_rows.items()
        }
        return LoadedColumns(columns, malformed_rows)

    def _match_columns(self, source: str) -> tuple[list[str], list[dict[int, int]]]:
        """Return the column names, and for each part a map from their indices to its own."""
        first_part = self._parts[0]
        names, column_maps = list(first_part.column_names), []
        for part_index, part in enumerate(self._parts):
            if part.column_names == first_part.column_names:
                column_maps.append({index: index for index in range(len(part.column_names))})
                continue
            keys, first_keys = (
                list(map(normalize_name, table.column_names)) for table in (part, first_part)
            )
            # JSON records can omit optional fields, but have a user and an item in common.
            is_json = all(table.format_name.startswith("JSON") for table in (part, first_part))
            is_compatible = sorted(keys) == sorted(first_keys) or (
                is_json and len(set(keys) & set(first_keys)) > 1
            )
            if not is_compatible or len(set(keys)) < len(keys):
                raise self._create_mismatch_error(source, part_index)
            indices = {normalize_name(name): index for index, name in enumerate(names)}
            for key, name in zip(keys, part.column_names, strict=True):
                if indices.setdefault(key, len(names)) == len(names):
                    names.append(name)
            column_maps.append({indices[key]: index for index, key in enumerate(keys)})
        return names, column_maps

    def _check_partitions(self, source: str) -> None:
        for part_index, partition in enumerate(self._partitions):
            if partition.keys() != self._partitions[0].keys():
                raise self._create_mismatch_error(source, part_index)
        for key in self._partitions[0]:
            splits = sorted({str(partition[key]).lower() for partition in self._partitions})
            if len(splits) > 1 and all(re.fullmatch(SPLIT_PATTERN, split) for split in splits):
                raise DataError(
                    f"{source} is partitioned by {key!r} into the splits {', '.join(splits)}. "
                    "Pass the directory of one split."
                )

    def _create_mismatch_error(self, source: str, part_index: int) -> DataError:
        def describe_part(index: int) -> str:
            names = [*self._parts[index].column_names, *self._partitions[index]]
            columns = f"the columns {names}" if any(names) else f"{len(names)} unnamed columns"
            return f"{self._paths[index].as_posix()} has {columns}"

        return DataError(
            f"{source} is not one table: {describe_part(0)}, and {describe_part(part_index)}. "
            "Pass one file, or a directory of files with the same columns."
        )


def _parse_partitions(path: PurePath) -> dict[str, str | None]:
    """Return the `key=value` directories of `path`. Values stay text, so `007` keeps its zeros."""
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {unquote(key): None if text == _NULL_PARTITION else unquote(text) for key, text in pairs}


def _concatenate(columns: list[pl.Series], text_type: pl.Categorical) -> pl.Series:
    """Concatenate `columns`. If no common type holds all their values exactly, they become text."""
    dtypes = {column.dtype for column in columns} - {pl.Null()}
    if len(dtypes) > 1 and not all(dtype.is_integer() for dtype in dtypes):
        if any(dtype.is_nested() or dtype in (pl.Object, pl.Duration) for dtype in dtypes):
            # No role accepts such values, so only the type matters.
            return pl.Series(dtype=pl.List(pl.Null)).clear(sum(map(len, columns)))
        columns = [
            column if column.dtype == text_type else normalize_ids(column).cast(text_type)
            for column in columns
        ]
    return pl.concat([column.to_frame("") for column in columns], how="vertical_relaxed")[""]
