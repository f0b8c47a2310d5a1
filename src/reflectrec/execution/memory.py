"""The memory limit of this process, and checks of estimates against it."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from reflectrec.errors import TrainingError

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_total_bytes() -> int:
    """Return the machine's or the cgroup's memory. Free memory would vary between runs."""
    import psutil  # slow to import, and a query does not need it

    return min([int(psutil.virtual_memory().total), *_read_cgroup_limits()])


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits, in bytes, of the process's cgroup and its ancestors (v1 or v2)."""
    for line in _read_optional_file(_CGROUP_MEMBERSHIP).splitlines():
        controllers, _, group_path = line.partition(":")[2].partition(":")
        if not controllers:
            mount, filename = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            mount, filename = _CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may mount its cgroup as the root, and then only that level exists.
        group = PurePosixPath(group_path.lstrip("/"))
        for ancestor in (group, *group.parents):
            if (limit := _read_optional_file(mount / ancestor / filename)).isdecimal():
                yield int(limit)


def _read_optional_file(path: Path) -> str:
    """Return the stripped text of `path`, or an empty string if it cannot be read."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def require_bytes(required_bytes: float, description: str, hint: str) -> None:
    """Raise `TrainingError` if `required_bytes` exceeds the limit, to avoid an out-of-memory kill.

    The message starts with `description`, the name of the operation, and ends with `hint`.
    """
    if required_bytes > get_total_bytes():
        raise TrainingError(
            f"{description} needs about {required_bytes / 1e9:.1f} GB, and this machine has "
            f"{get_total_bytes() / 1e9:.1f} GB. {hint}"
        )
