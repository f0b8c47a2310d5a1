"""The on-disk cache of compiled kernels."""

import errno
import os
import re
import subprocess
import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from reflectrec.ops import jit
from reflectrec.ops.jit import kernel

# Prints the cache hit count and a checksum of the results, for a kernel that calls others.
SOLVE_SCRIPT = """
import numpy as np
from reflectrec.ops.cholesky import solve_row_regressions
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.ridge import solve_ridge
from reflectrec.serialization.checksum import compute_checksum

rng = np.random.default_rng(0)
indices = rng.integers(300, size=4000, dtype=np.int32)
rows = CSRMatrix(np.arange(101) * 40, indices, rng.random(4000, "f"), 300)
results = {str(n): solve_ridge(rows, rng.standard_normal((300, n), "f")) for n in (7, 36, 63)}
print(solve_row_regressions.stats.cache_hits.total(), compute_checksum(results))
"""


def increment(value):
    return value + 1


def flip_machine_code_bit(content):
    index = content.index(b"increment")  # the object code comes first, and names the function
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def count_cache_hits(value=1):
    """Call a new dispatcher, which has only the disk cache, as a new process would."""
    dispatcher = kernel(increment)
    assert dispatcher(value) == value + 1
    return dispatcher.stats.cache_hits.total()


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        pytest.param("*.nbi", lambda _: b"", id="empty index"),
        pytest.param("*.nbi", lambda content: content[:-20], id="truncated index"),
        pytest.param("*.nbc", lambda _: b"", id="empty data"),
        pytest.param("*.nbc", lambda content: bytes(len(content)), id="zeroed data"),
        pytest.param("*.nbc", flip_machine_code_bit, id="flipped bit"),
    ],
)
def test_corrupt_cache_file_is_rebuilt(cache_directory, pattern, corrupt):
    count_cache_hits()
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_data_file_of_other_signature_is_not_loaded(cache_directory):
    assert [count_cache_hits(1), count_cache_hits(0.5)] == [0, 0]
    integer_path, float_path = sorted(cache_directory.rglob("*.nbc"))
    float_path.write_bytes(integer_path.read_bytes())
    assert count_cache_hits(0.5) == 0


def test_change_to_any_ops_module_invalidates_cache(monkeypatch):
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    changed_checksum = jit._compute_source_checksum() + 1
    monkeypatch.setattr(jit, "_compute_source_checksum", lambda: changed_checksum)
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_cold_and_warm_cache_give_identical_results(cache_directory):
    command = [sys.executable, "-c", SOLVE_SCRIPT]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    (cold_hits, cold_checksum), (warm_hits, warm_checksum) = (
        subprocess.check_output(command, env=environment, text=True, timeout=300).split()
        for _ in range(2)
    )
    assert (cold_hits, warm_hits) == ("0", "1")
    assert cold_checksum == warm_checksum


def test_callees_have_internal_linkage():
    """Whether a weak callee changes the results depends on the CPU, so check the cause too."""
    callee = numba.njit(debug=True)(increment)  # debug mode prevents inlining

    @kernel
    def call_increment(value):
        return callee(value)

    assert call_increment(1) == 2
    llvm_ir = call_increment.inspect_llvm(call_increment.signatures[0])
    assert re.search(r'^define internal .*@"?_ZN', llvm_ir, re.MULTILINE)
    assert not re.search(r'^define linkonce_odr .*@"?_ZN', llvm_ir, re.MULTILINE)


def test_kernel_runs_when_cache_disk_is_full(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    assert count_cache_hits() == 0
