"""The executor, in this process and on a cluster of real worker processes on loopback."""

import os
import signal
import socket
import time

import pytest
from distributed import LocalCluster

from reflectrec.errors import DataError, SettingsError
from reflectrec.execution import executor
from reflectrec.execution.context import RunContext
from reflectrec.execution.executor import map_ordered, map_unordered
from reflectrec.execution.threads import get_thread_count


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=3, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


@pytest.fixture
def cluster_context(cluster):
    cluster.wait_for_workers(2)
    return RunContext(seed=7, scheduler=cluster.scheduler_address, progress=lambda *_: None)


@pytest.fixture(params=["local", "cluster"])
def context(request):
    if request.param == "local":
        return RunContext(seed=7)
    return request.getfixturevalue("cluster_context")


def test_map_ordered_preserves_task_order(context):
    def run_task(shared, task, context):
        time.sleep(0.1 * (task == 0))
        return shared["base"] + task + context.seed

    results = map_ordered(run_task, {"base": 100}, range(6), context)
    assert list(results) == list(range(107, 113))


def test_tasks_are_read_only_when_worker_is_idle(context):
    completed_tasks = []
    tasks = (len(completed_tasks) for _ in range(8))
    for task, result in map_unordered(lambda _, task, __: -task, None, tasks, context):
        assert result == -task
        completed_tasks.append(task)
    assert max(completed_tasks) >= 6


def test_task_exception_propagates_unchanged(context):
    def run_task(shared, task, context):
        raise DataError("no such column")

    with pytest.raises(DataError, match="no such column"):
        list(map_ordered(run_task, None, [1], context))


def test_task_gets_worker_thread_count_and_no_scheduler(cluster_context):
    def run_task(shared, task, context):
        return os.getpid(), get_thread_count(), context.scheduler

    results = map_ordered(run_task, None, range(2), cluster_context)
    process_ids, thread_counts, schedulers = zip(*results, strict=True)
    assert len({*process_ids, os.getpid()}) == 3
    assert (thread_counts, schedulers) == ((3, 3), (None, None))


def test_task_of_killed_worker_is_retried(cluster_context, tmp_path):
    def run_task(marker_path, task, context):
        if task == 2 and not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return task

    results = map_ordered(run_task, tmp_path / "killed", range(6), cluster_context)
    assert list(results) == list(range(6))
    assert (tmp_path / "killed").exists()


def test_connection_error_names_scheduler_address(monkeypatch):
    monkeypatch.setattr(executor, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unconnected_socket.getsockname()[1]}"
        with pytest.raises(SettingsError, match=f"Cannot connect to .* at {address}.*`scheduler`"):
            list(map_ordered(max, None, [1], RunContext(scheduler=address)))
