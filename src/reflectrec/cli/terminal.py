"""Terminal output. Markup is not interpreted, and control characters are escaped."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from reflectrec.cli.option_names import translate_message, translate_result

# C0 and C1 controls, line and paragraph separators, and bidirectional formatting characters.
_CONTROL_PATTERN = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
_library_logger = logging.getLogger("reflectrec")


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with each control character as its escape sequence."""
    return re.sub(_CONTROL_PATTERN, lambda match: repr(match[0])[1:-1], text)


def print_lines(*lines: str) -> None:
    """Print the lines of a result on standard output."""
    _write_lines(sys.stdout, lines)


def print_json(result: Any) -> None:
    """Print `result` on standard output, with option names in the messages that it contains."""
    print(json.dumps(translate_result(result), indent=2, allow_nan=False))


def print_diagnostic(message: str) -> None:
    """Print a note, a warning or an error on standard error."""
    _write_lines(sys.stderr, message.split("\n"))


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_diagnostic(translate_message(record.getMessage()))


@contextmanager
def print_library_log() -> Iterator[None]:
    """Print the library's log records on standard error; by default, from level WARNING."""
    handler = _TerminalHandler()
    _library_logger.addHandler(handler)
    try:
        yield
    finally:
        _library_logger.removeHandler(handler)


@contextmanager
def enable_info_log() -> Iterator[None]:
    """Set the library's log level to INFO, at which it reports how a table was read."""
    previous_level = _library_logger.level
    _library_logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        _library_logger.setLevel(previous_level)


def align_columns(rows: Iterable[Sequence[Any]], indent: str = "") -> list[str]:
    """Return one line per row, with each column padded to its display width."""
    from rich.cells import cell_len

    cells = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded_rows = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return [indent + "  ".join(row).rstrip() for row in padded_rows]


def _write_lines(stream: TextIO, lines: Iterable[str]) -> None:
    encoding = stream.encoding or "utf-8"
    for line in lines:
        encoded_line = escape_control_characters(line).encode(encoding, "backslashreplace")
        print(encoded_line.decode(encoding), file=stream)
    stream.flush()
