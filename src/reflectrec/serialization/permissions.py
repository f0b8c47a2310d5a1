"""Read permissions of inputs, so that a derived output is not readable by more accounts."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from reflectrec.serialization.database_urls import get_sqlite_path, is_postgres_url

_ACL_ATTRIBUTE = "system.posix_acl_access"


class Restriction(NamedTuple):
    """An input file, or a directory above one, that not every account can access."""

    path: Path | None
    group_id: int | None  # the group that has access besides the owner, if any


type Restrictions = tuple[Restriction, ...]

OWNER_ONLY: Restrictions = (Restriction(None, None),)


def find_restrictions(*sources: Any) -> Restrictions:
    """Return the restrictions on `sources`: paths, database URLs, `-` or open files.

    Other values have none.
    """
    if os.name != "posix":
        return ()
    restrictions: dict[Restriction | None, None] = {}
    for source in sources:
        # The reader reports a source that cannot be opened.
        with suppress(OSError, ValueError):
            restrictions |= dict.fromkeys(_scan_source(source))
    return tuple(filter(None, restrictions))


def select_restrictions(restrictions: Restrictions, target: Path) -> Restrictions:
    """Return `restrictions` without the directories above `target`, which already protect it."""
    return tuple(
        restriction for restriction in restrictions if restriction.path not in target.parents
    )


def get_allowed_group(restrictions: Restrictions) -> int | None:
    """Return the ID of the group that all of `restrictions` allow, or None."""
    group_ids = {restriction.group_id for restriction in restrictions}
    return group_ids.pop() if len(group_ids) == 1 else None


def violates_restrictions(status: os.stat_result, restrictions: Restrictions) -> bool:
    """Return whether a file with `status` is readable by an account that `restrictions` exclude."""
    forbidden_bits = stat.S_IROTH
    if status.st_gid != get_allowed_group(restrictions):
        forbidden_bits |= stat.S_IRGRP
    return os.name == "posix" and bool(restrictions) and bool(status.st_mode & forbidden_bits)


def _scan_source(source: Any) -> Iterator[Restriction | None]:
    if isinstance(source, str) and source == "-":
        source = sys.stdin
    if is_postgres_url(source):  # its privileges do not map to local accounts
        yield from OWNER_ONLY
    elif isinstance(source, str | os.PathLike):
        path = get_sqlite_path(source) or Path(source).expanduser()
        for file in path.rglob("*") if path.is_dir() else [path]:
            if file.is_file():
                yield from _scan_file(file)
    elif isinstance(source, io.IOBase):
        status = os.fstat(source.fileno())
        if stat.S_ISREG(status.st_mode):
            yield _create_restriction(None, status)


def _scan_file(file: Path) -> Iterator[Restriction | None]:
    file = file.resolve()
    for path in file, *file.parents:
        yield _create_restriction(path, path.stat())


def _create_restriction(path: Path | None, status: os.stat_result) -> Restriction | None:
    is_directory = stat.S_ISDIR(status.st_mode)
    group_bit = stat.S_IXGRP if is_directory else stat.S_IRGRP
    other_bit = stat.S_IXOTH if is_directory else stat.S_IROTH
    if status.st_mode & group_bit and status.st_mode & other_bit:
        return None
    # With an ACL the group bits are its mask, and do not show the owning group's access.
    is_group_allowed = status.st_mode & group_bit and not _has_acl(path)
    return Restriction(path if is_directory else None, status.st_gid if is_group_allowed else None)


def _has_acl(path: Path | None) -> bool:
    with suppress(OSError):
        return sys.platform == "linux" and path is not None and _ACL_ATTRIBUTE in os.listxattr(path)
    return False
