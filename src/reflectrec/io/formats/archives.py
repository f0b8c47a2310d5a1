"""Decompresses gzip, bzip2 and xz data, and extracts one table from a zip or tar archive."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.io.formats import lakehouse
from reflectrec.io.formats.table_files import filter_names, is_auxiliary_file, select_table_files
from reflectrec.io.sources import Content, read_stream

_COMPRESSION_FORMATS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d(?:1AY&SY|\x17rE8P\x90)", bz2.open),  # a block, or the end of the stream
    "xz": (rb"\xfd7zXZ", lzma.open),
}
_MAX_NESTING_DEPTH = 3
# zipfile raises RuntimeError for an encrypted member or an unknown compression method.
_DECOMPRESSION_ERRORS = (
    *(OSError, EOFError, ValueError, RuntimeError, OverflowError),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError),
)


def extract_contents(content: Content, filename_pattern: str) -> list[Content]:
    """Return the decompressed files of the table in `content`, which may be `content` itself.

    Among several tables, the one that matches `filename_pattern` is extracted.
    """
    compressed_size, total_size = len(content.data), 0
    pending, extracted = [content], []
    while pending:
        current = pending.pop()
        if len(current.container_formats) > _MAX_NESTING_DEPTH:
            raise DataError(
                f"{current.source} has more than {_MAX_NESTING_DEPTH} levels of compression. "
                "Extract it first."
            )
        try:
            inner_contents = _decompress_content(current, filename_pattern, compressed_size)
        except DataError:
            raise
        except _DECOMPRESSION_ERRORS as error:
            raise DataError(
                f"Cannot decompress {current.source}: {error}. It may be damaged or truncated; "
                "copy it again or extract it first."
            ) from error
        pending += reversed(inner_contents)
        if not inner_contents:
            extracted.append(current)
            total_size += len(current.data)
            limits.check_size(total_size, content.source, compressed_size)
    return extracted


def _decompress_content(
    content: Content, filename_pattern: str, compressed_size: int
) -> list[Content]:
    """Remove one level of compression. Return an empty list if `content` has none."""
    source, data, container_formats = content
    for container_format, (magic, open_stream) in _COMPRESSION_FORMATS.items():
        if re.match(magic, data):
            with open_stream(io.BytesIO(data)) as stream:
                data = read_stream(stream, source, compressed_size)
            return [Content(source, data, (container_format, *container_formats))]
    if data[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            sizes = {f.filename: f.file_size for f in archive.infolist() if not f.is_dir()}
            if "[Content_Types].xml" in sizes or "mimetype" in sizes:  # a workbook
                limits.check_size(sum(sizes.values()), source, compressed_size)
                return []
            return _read_archive_members(
                content, "zip", sizes, archive.open, filename_pattern, compressed_size
            )
    if data[257:263] in (b"ustar\0", b"ustar "):
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            # A lookup by name in `tar` is linear in the number of members.
            members = {member.name: member for member in tar if member.isfile()}
            return _read_archive_members(
                content,
                "tar",
                {name: member.size for name, member in members.items()},
                lambda name: tar.extractfile(members[name]),
                filename_pattern,
                compressed_size,
            )
    return []


def _read_archive_members(
    archive: Content,
    container_format: str,
    sizes: dict[str, int],
    open_stream: Callable[[str], Any],
    filename_pattern: str,
    compressed_size: int,
) -> list[Content]:
    names = [name for name in sizes if not is_auxiliary_file(name)]
    if table_roots := lakehouse.find_table_roots(sizes):
        other_files = [name for name in names if not name.startswith(tuple(table_roots))]
        if not (names := filter_names(other_files, filename_pattern)):
            root, table_format = min(table_roots.items())
            location = f"{archive.source}/{root}".removesuffix("/")
            raise lakehouse.create_table_format_error(location, table_format)
    names = select_table_files(names, filename_pattern, archive.source)
    limits.check_size(sum(sizes[name] for name in names), archive.source, compressed_size)
    sources = {name: f"{archive.source}/{name}" for name in names}
    container_formats = container_format, *archive.container_formats
    return [
        Content(source, read_stream(open_stream(name), source, compressed_size), container_formats)
        for name, source in sources.items()
    ]
