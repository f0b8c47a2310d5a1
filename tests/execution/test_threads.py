"""The default thread count, and thread limits on BLAS."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext

import polars as pl
import pytest
from scipy.linalg import lapack
from threadpoolctl import threadpool_info, threadpool_limits

from reflectrec.execution import threads
from reflectrec.execution.threads import get_thread_count, use_serial_blas, use_threads
from reflectrec.io.read import read_dataset
from reflectrec.models.linear.ease import EASE
from reflectrec.models.signals import InteractionWeighting

# Records the BLAS thread counts at each solver call, in a process that has not loaded SciPy.
FIRST_SOLVE_SCRIPT = """
import json, sys
import numpy as np, polars as pl, threadpoolctl
from reflectrec.execution.threads import use_threads
from reflectrec.io.read import read_dataset
from reflectrec.models.linear.ease import EASE
from reflectrec.models.signals import InteractionWeighting
from reflectrec.ops.ridge import solve_ridge

thread_counts = []

def record_thread_counts(frame, event, _):
    if event == "return" and frame.f_code.co_name in {"_solve_weights", "sample_posterior"}:
        libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        thread_counts.extend(library["num_threads"] for library in libraries)

users, items = np.random.default_rng(0).integers(80, size=(2, 1500))
pairs = read_dataset(pl.DataFrame({"user": users, "item": items})).interactions
assert "scipy.linalg" not in sys.modules
sys.setprofile(record_thread_counts)
with use_threads(1):
    if sys.argv[1] == "ease":
        EASE().create_solver(pairs, InteractionWeighting(None, 1.0))(10.0)
    else:  # the solver of ALS
        solve_ridge(pairs.by_user, np.ones((pairs.n_items, 3), dtype=np.float32))
sys.setprofile(None)
print(json.dumps(thread_counts))
"""


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.fixture
def set_cpu_quota(monkeypatch):
    """Mock a machine with 8 CPUs. Returns a function that sets the cgroup's CPU quota."""

    def set_quota(cpu_count):
        monkeypatch.setattr(pl, "thread_pool_size", lambda: cpu_count)
        threads._get_quota_cpu_count.cache_clear()

    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield set_quota
    threads._get_quota_cpu_count.cache_clear()


@pytest.mark.parametrize("solver_name", ["ease", "ridge"])
def test_first_solve_in_process_limits_scipy_blas(solver_name):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    command = [sys.executable, "-c", FIRST_SOLVE_SCRIPT, solver_name]
    output = subprocess.check_output(command, env=environment, timeout=300)
    assert set(json.loads(output)) == {1}


@pytest.mark.parametrize(
    ("cpu_quota", "omp_value", "expected"),
    [
        (3, "", 3),
        (64, "", 8),
        (8, "5", 5),
        (8, " 4,2", 4),
        (3, "5", 3),
        (8, "0", 8),
        (8, "-1", 8),
        (8, "auto", 8),
    ],
)
def test_default_thread_count_is_lowest_limit(
    set_cpu_quota, monkeypatch, cpu_quota, omp_value, expected
):
    set_cpu_quota(cpu_quota)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_value)
    assert get_thread_count() == expected


def test_explicit_thread_count_overrides_default(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert get_thread_count() == 1
    with use_threads(3), use_threads(None):
        assert get_thread_count() == 3
        assert get_blas_thread_counts() == {3}


@pytest.mark.parametrize(("host_limit", "expected"), [(4, 3), (1, 1)])
def test_blas_is_lowered_to_default_and_restored(set_cpu_quota, host_limit, expected):
    set_cpu_quota(3)
    with threadpool_limits(host_limit, "blas"):
        with use_threads(None):
            assert get_blas_thread_counts() == {expected}
        assert get_blas_thread_counts() == {host_limit}


@pytest.mark.parametrize(
    ("create_context", "expected"),
    [(nullcontext, 2), (use_serial_blas, 1), (lambda: use_threads(3), 3)],
    ids=["default", "use_serial_blas", "use_threads"],
)
def test_direct_solver_call_uses_current_limit(
    two_cluster_ratings, set_cpu_quota, monkeypatch, create_context, expected
):
    set_cpu_quota(2)
    factorize, thread_counts = lapack.spotrf, set()

    def record_and_factorize(*arguments, **options):
        thread_counts.update(get_blas_thread_counts())
        return factorize(*arguments, **options)

    monkeypatch.setattr(lapack, "spotrf", record_and_factorize)
    pairs = read_dataset(two_cluster_ratings).interactions
    with threadpool_limits(4, "blas"), create_context():
        EASE().create_solver(pairs, InteractionWeighting(None, 1.0))(10.0)
    assert thread_counts == {expected}
