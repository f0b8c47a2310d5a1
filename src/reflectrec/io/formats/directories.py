"""Finds the files of the table in a directory."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from reflectrec.io.formats import lakehouse
from reflectrec.io.formats.columnar import is_parquet_file
from reflectrec.io.formats.table_files import (
    filter_names,
    is_auxiliary_file,
    is_partition_directory,
    select_table_files,
)


def find_table_paths(directory: Path, source: str, filename_pattern: str) -> list[Path]:
    """Return the files of one table in `directory`, or the root of one lakehouse table.

    Among several tables, the one whose name matches `filename_pattern` is selected.
    """
    lakehouse.check_not_inside_table(directory)
    names, other_directories = [], []
    for path in _list_entries(directory, PurePosixPath()):
        if not (directory / path).is_dir():
            names.append(str(path))
        elif lakehouse.detect_table_format(directory / path):
            names.append(f"{path}/")
        else:
            other_directories.append(f"{path}/")
    # Spark and Hive start the names of their metadata files with an underscore.
    ignored_names = set(filter_names(names, rf"(?!.*[-_](?:{filename_pattern})$)_.*"))
    names = [name for name in names if name not in ignored_names] or names
    selected_names = select_table_files(
        names,
        filename_pattern,
        source,
        lambda name: is_parquet_file(directory / name),
        other_directories,
    )
    return [directory / name for name in selected_names]


def _list_entries(root: Path, relative_path: PurePosixPath) -> Iterator[PurePosixPath]:
    """Yield the files in partition directories at any depth, and in one other subdirectory level.

    A directory that is not descended into is yielded itself.
    """
    for entry in (root / relative_path).iterdir():
        path = relative_path / entry.name
        is_partition = entry.is_dir() and is_partition_directory(entry.name)
        if not is_partition and is_auxiliary_file(entry.name):
            continue
        if entry.is_file() or lakehouse.detect_table_format(entry):
            yield path
        elif not entry.is_dir() or (entry.name.startswith("_") and not is_partition):
            continue
        elif is_partition or not relative_path.parts:
            yield from _list_entries(root, path)
        else:
            yield path
