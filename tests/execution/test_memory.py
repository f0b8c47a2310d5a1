"""Memory limits, read from a mock cgroup file system."""

import psutil
import pytest

from reflectrec.execution import memory

V1_UNLIMITED = 2**63 - 4096
# The contents of /proc/self/cgroup, the files under /sys/fs/cgroup, and the expected limit.
CGROUP_LAYOUTS = {
    "v2 root": ("0::/", {"memory.max": 1000}, 1000),
    "v2 leaf": ("0::/a/b", {"a/memory.max": 2000, "a/b/memory.max": 1000}, 1000),
    "v2 ancestor": ("0::/a/b", {"a/memory.max": 1000, "a/b/memory.max": "max"}, 1000),
    "v2 sibling": ("0::/a/b", {"a/c/memory.max": 1000, "a/b/memory.max": "max"}, None),
    "v2 colon in path": ("0::/a:b", {"a:b/memory.max": 1000}, 1000),
    "v1 ancestor": (
        "5:cpu,cpuacct:/c\n4:memory:/a/b\n0::/",
        {
            "memory/a/memory.limit_in_bytes": 1000,
            "memory/a/b/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/c/memory.limit_in_bytes": 500,
        },
        1000,
    ),
    "v1 leaf mounted as root": ("4:memory:/docker/1", {"memory/memory.limit_in_bytes": 1000}, 1000),
    "v1 unlimited": ("4:memory:/", {"memory/memory.limit_in_bytes": V1_UNLIMITED}, None),
    "no cgroups": (None, {}, None),
}


@pytest.mark.parametrize(
    ("membership", "files", "expected"), CGROUP_LAYOUTS.values(), ids=CGROUP_LAYOUTS
)
def test_total_bytes_is_lowest_limit(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    if membership is not None:
        (tmp_path / "membership").write_text(f"{membership}\n")
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert memory.get_total_bytes() == (expected or psutil.virtual_memory().total)
