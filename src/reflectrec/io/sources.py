"""Reads the bytes of a path, standard input or an open file."""

import io
import mmap
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from reflectrec.errors import DataError
from reflectrec.io import limits
from reflectrec.serialization.database_urls import redact_password

RATING_FILENAME_PATTERN = r"u\.data|.*\.inter|(ratings?|interactions?)\..+"
TITLE_FILENAME_PATTERN = r"u\.item|.*\.item|(movies|items|titles|books|products)\..+"
_MIN_MMAP_BYTES = 2**22
# A table can have more files than the process has file descriptors.
_MMAP_OPTIONS: dict[str, Any] = {"trackfd": False} if os.name == "posix" else {}


class MappedFile(mmap.mmap):
    """A memory-mapped file with its path, which Polars can read without a copy."""

    path: Path


Bytes = bytes | MappedFile


def get_polars_source(data: Bytes) -> bytes | Path:
    return data.path if isinstance(data, MappedFile) else data


class Content(NamedTuple):
    source: str  # the name in messages
    data: Bytes
    container_formats: tuple[str, ...] = ()  # innermost first


@contextmanager
def convert_read_errors(source: str) -> Iterator[None]:
    """Convert a failure to open or read `source` to a `DataError`."""
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"Cannot read {source}: no such file. Check the path.") from None
    except DataError:
        raise
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {source}: {getattr(error, 'strerror', error)}.") from error


def read_content(source: Any) -> Content:
    """Return the bytes of a file's path, `-` or an open file, without decompressing them."""
    if hasattr(source, "read"):
        name = str(getattr(source, "name", "the stream"))
        with convert_read_errors(name):
            return Content(name, read_stream(source, name))
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError("'-' means standard input, but nothing is piped in. Pass a path.")
        return Content("standard input", read_stream(sys.stdin.buffer, "standard input"))
    if not (name := str(source)):
        raise DataError("The path is empty. Pass a file, or '-' for standard input.")
    # Not left to `stat`, whose exception would quote a password.
    is_url = "://" in name or redact_password(name) != name
    if is_url and not os.path.lexists(os.path.expanduser(name)):  # noqa: PTH111
        raise DataError(
            f"Cannot read {redact_password(name)}: no such file. Download or export it first, or "
            "pass a database as sqlite:///PATH or postgresql://USER@HOST/NAME."
        )
    with convert_read_errors(name):
        path = Path(source).expanduser()
        file_status = path.stat()
        limits.check_size(file_status.st_size, name)
        with path.open("rb") as file:
            if not stat.S_ISREG(file_status.st_mode) or file_status.st_size < _MIN_MMAP_BYTES:
                return Content(name, read_stream(file, name))
            data = MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ, **_MMAP_OPTIONS)
            data.path = path
            return Content(name, data)


def read_stream(stream: Any, source: str, compressed_size: int | None = None) -> bytes:
    """Read `stream` to its end, checking the size limits after each chunk."""
    buffer = io.BytesIO()
    is_json = False  # JSON may be a single long line
    while chunk := stream.read(limits.MAX_LINE_BYTES + 1):
        chunk = chunk.encode() if isinstance(chunk, str) else chunk
        is_json = is_json or (not buffer.tell() and chunk[:1] in b"[{")
        if len(chunk) > limits.MAX_LINE_BYTES and not (is_json or b"\n" in chunk or b"\r" in chunk):
            raise limits.create_line_length_error(source)
        buffer.write(chunk)
        limits.check_size(buffer.tell(), source, compressed_size)
    return buffer.getvalue()
