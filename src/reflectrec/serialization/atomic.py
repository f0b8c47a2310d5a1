"""Atomic replacement and locking of files."""

import logging
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reflectrec.errors import OutputError
from reflectrec.serialization.permissions import (
    OWNER_ONLY,
    Restrictions,
    get_allowed_group,
    select_restrictions,
    violates_restrictions,
)

_logger = logging.getLogger(__name__)


@contextmanager
def replace_file_atomically(
    path: str | os.PathLike[str], restrictions: Restrictions = OWNER_ONLY
) -> Iterator[Path]:
    """Yield a temporary path to write to, which is synced and renamed to `path` on success.

    A new file is readable only by accounts that `restrictions` allow. An existing file keeps its
    owner, group and mode. Symlinks are followed. For a device or a pipe, which must not be
    replaced, `path` itself is yielded.
    """
    with _convert_os_errors(path):
        if _is_stream(Path(path)):
            yield Path(path)
            return
        target = _resolve_target(path)
        restrictions = select_restrictions(restrictions, target)
        with _create_temporary_file(target, restrictions) as temporary_path:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            status = temporary_path.stat()
            temporary_path.replace(target)
        _sync_directory(target.parent)
    if violates_restrictions(status, restrictions):
        _logger.warning(
            "%s keeps its mode %03o, so more accounts can read it than can read its inputs.",
            path,
            stat.S_IMODE(status.st_mode),
        )


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise `OutputError` if `replace_file_atomically` would reject `path`, to fail early."""
    with _convert_os_errors(path):
        if not _is_stream(Path(path)):
            with _create_temporary_file(_resolve_target(path), ()):
                pass


@contextmanager
def lock_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold the exclusive lock on `path`, waiting for other processes and threads to release it.

    The lock is reentrant, and the operating system releases it if its process dies.
    """
    from filelock import FileLock

    if _is_stream(Path(path)):
        yield
        return
    with _convert_os_errors(path):
        target = _resolve_target(path)
        # The file itself cannot carry the lock, since each write replaces its inode.
        lock_path = target.with_name(f".{target.name[:60]}.lock")
        lock = FileLock(lock_path, mode=0o666, is_singleton=True)
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # FileLock retries when the inode that it has locked turns out to be unlinked.
            with suppress(OSError):
                lock_path.unlink()
        lock.release()


def resolve_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path of the file that `path` names, with `~` and links resolved."""
    return Path(os.path.realpath(Path(path).expanduser()))


def _resolve_target(path: str | os.PathLike[str]) -> Path:
    target = resolve_path(path)
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        raise OutputError(f"Cannot write {path}: it is a directory. Specify a file path.")
    if not target.parent.is_dir():
        raise OutputError(f"Cannot write {path}: there is no directory {target.parent}. Create it.")
    if target.exists() and not os.access(target, os.W_OK):
        raise OutputError(f"Cannot write {path}: it is read-only. Choose another path.")
    if target.exists() and _is_mount_point(target):
        raise OutputError(
            f"Cannot write {path}: it is a mount point, which a rename cannot replace. "
            "Mount its directory instead of the file, or choose another path."
        )
    return target


def _is_mount_point(target: Path) -> bool:
    # `Path.is_mount` compares devices, and so misses a bind mount within one file system.
    import psutil

    return any(mount.mountpoint == str(target) for mount in psutil.disk_partitions(all=True))


@contextmanager
def _create_temporary_file(target: Path, restrictions: Restrictions) -> Iterator[Path]:
    temporary_path = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        temporary_path.touch(exist_ok=False)
        if target.exists() or restrictions:
            default_mode = stat.S_IMODE(temporary_path.stat().st_mode)
            # A new inode, because chmod does not revoke a descriptor that is already open.
            temporary_path.unlink()
            temporary_path.touch(0o600, exist_ok=False)
            if target.exists():
                _copy_permissions(target, temporary_path)
            elif (group_id := get_allowed_group(restrictions)) is not None:
                with suppress(OSError):  # not a member of the group, so the file stays owner-only
                    os.chown(temporary_path, -1, group_id)
                    temporary_path.chmod(default_mode & ~stat.S_IRWXO)
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(target: Path, temporary_path: Path) -> None:
    target_status, temporary_status = target.stat(), temporary_path.stat()
    user_id, group_id = target_status.st_uid, target_status.st_gid
    if (user_id, group_id) != (temporary_status.st_uid, temporary_status.st_gid):
        try:
            os.chown(temporary_path, user_id, group_id)
        except PermissionError:
            raise OutputError(
                f"Cannot replace {target} and keep its owner (uid {user_id}, gid {group_id}). "
                "Run as that account, or choose another path."
            ) from None
    shutil.copystat(target, temporary_path)  # the mode, and any ACL


@contextmanager
def _convert_os_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. Any existing file is unchanged. "
            "Fix the cause or choose another path."
        ) from error


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _sync_directory(directory: Path) -> None:
    # This makes the rename durable. Windows and some file systems do not support it.
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
