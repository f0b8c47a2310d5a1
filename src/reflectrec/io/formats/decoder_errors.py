"""Converts the failures of compiled decoders to `DataError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from reflectrec.errors import DataError


@contextmanager
def convert_decoder_errors(source: str, format_name: str) -> Iterator[None]:
    """Convert an exception or a Rust panic from decoding `source` to a `DataError`."""
    try:
        yield
    except DataError, MemoryError:
        raise
    except BaseException as error:
        # Each Rust library has a separate class of this name, and none of them is an Exception.
        is_panic = type(error).__name__ == "PanicException"
        if not isinstance(error, Exception) and not is_panic:
            raise
        reason = "its content is inconsistent" if is_panic else str(error).partition("\n")[0][:200]
        raise DataError(
            f"Cannot read {source} as {format_name}: {reason}. It may be damaged, truncated or "
            "password-protected; copy or export it again."
        ) from error
