"""The thread pool of the package's kernels, and BLAS thread limits.

Kernels are serial functions that release the GIL, and the pool assigns them ranges of rows. Its
idle threads sleep rather than spin, so they do not contend with BLAS, PyTorch or other processes.
Each output row has one writer, so results do not depend on scheduling.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import get_cached_controller

from reflectrec.arrays import Array
from reflectrec.errors import SettingsError

_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_blas_limit: ContextVar[int | None] = ContextVar("blas_threads", default=None)


def get_thread_count() -> int:
    """Return the limit set by `use_threads`, or else the default thread count."""
    return _thread_limit.get() or _get_default_thread_count()


def _get_default_thread_count() -> int:
    """Return the minimum of the CPU affinity, the cgroup CPU quota and `OMP_NUM_THREADS`."""
    cpu_count = min(os.process_cpu_count() or 1, _get_quota_cpu_count())
    # The variable is a list with one count per nesting level. OpenMP ignores an invalid value.
    omp_count = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpu_count, int(omp_count) or cpu_count) if omp_count.isdecimal() else cpu_count


@cache
def _get_quota_cpu_count() -> int:
    """Return Polars' thread count: the lowest CPU quota of the process's cgroup and its ancestors.

    Polars takes it from Rust's `available_parallelism`, unless `POLARS_MAX_THREADS` is set.
    joblib's and Dask's counts read a single cgroup, and so miss a quota on its parent.
    """
    import polars as pl

    return pl.thread_pool_size()


@contextmanager
def use_threads(threads: int | None) -> Iterator[None]:
    """Limit the kernels and BLAS to `threads` threads. None keeps the current or default limit."""
    if threads is None:
        with nullcontext() if _blas_limit.get() else _apply_default_blas_limit():
            yield
        return
    if threads < 1:
        raise SettingsError(f"`threads` must be at least 1, got {threads}.")
    with _thread_limit.set(threads), _apply_blas_limit(threads):
        yield


def use_serial_blas() -> AbstractContextManager[None]:
    """Limit BLAS to one thread, for a loop that is parallelized with `run_in_parallel`."""
    return _apply_blas_limit(1)


@contextmanager
def use_scipy_blas() -> Iterator[None]:
    """Load SciPy's BLAS and apply the current thread limit to it. Wrap `scipy.linalg` calls in it.

    SciPy bundles a separate OpenBLAS, and a limit applies only to libraries that are loaded.
    """
    import scipy.linalg  # noqa: F401

    limit = _blas_limit.get()
    with _apply_blas_limit(limit) if limit else _apply_default_blas_limit():
        yield


@contextmanager
def _apply_blas_limit(limit: int) -> Iterator[None]:
    # OpenMP is excluded: PyTorch reports its limit as the host's `get_num_threads()`.
    libraries = get_cached_controller().select(user_api="blas")
    with _blas_limit.set(limit), libraries.limit(limits=limit):
        yield


def _apply_default_blas_limit() -> AbstractContextManager[object]:
    """Lower BLAS to the default thread count. A lower limit set by the host stays in effect."""
    limit = get_thread_count()
    if limit == os.process_cpu_count():  # BLAS's default
        return nullcontext()
    libraries = get_cached_controller().select(user_api="blas")
    limits = {
        info["filepath"]: min(info["num_threads"] or limit, limit) for info in libraries.info()
    }
    return libraries.limit(limits=limits)


def run_in_parallel(kernel: Callable[..., object], rows: int | Array, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` on ranges that cover the rows, in parallel.

    `rows` is the row count, or the cumulative cost (such as an `indptr`) that balances the ranges.
    """
    row_count = len(rows) - 1 if isinstance(rows, np.ndarray) else int(rows)
    thread_count = min(get_thread_count(), row_count)
    if thread_count <= 1:
        kernel(0, row_count, *arguments)
        return
    if isinstance(rows, np.ndarray):
        cost_boundaries = np.arange(1, thread_count) * int(rows[-1]) // thread_count
        boundaries = rows.searchsorted(cost_boundaries).tolist()
    else:
        boundaries = [row_count * index // thread_count for index in range(1, thread_count)]
    boundaries = [0, *boundaries, row_count]
    ranges = iter([(start, stop) for start, stop in pairwise(boundaries) if start < stop])

    def process_ranges() -> None:
        with _thread_limit.set(1):  # a nested `run_in_parallel` runs in the calling thread
            for start, stop in ranges:
                kernel(start, stop, *arguments)

    pool = _get_thread_pool(thread_count - 1)
    futures = [pool.submit(process_ranges) for _ in range(thread_count - 1)]
    try:
        process_ranges()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()


@cache
def _get_thread_pool(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="reflectrec")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)
