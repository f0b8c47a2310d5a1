"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from reflectrec.errors import SettingsError


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` to a `SettingsError` that names `feature` and `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"{feature} needs {error.name}, which is not installed. Install reflectrec with its "
            f"{extra!r} extra, as in: pip install '.[{extra}]'"
        ) from None
