"""Runs independent tasks serially in this process, or on the Dask cluster at `context.scheduler`.

A task is the call `function(shared, task, context)`. `shared` is sent to a cluster once for all
tasks. A task is read from `tasks` only when a worker is idle, so a generator can choose the next
one from earlier results, or stop at a deadline.
"""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from reflectrec.errors import SettingsError, TrainingError
from reflectrec.execution.context import RunContext
from reflectrec.execution.extras import require_extra
from reflectrec.execution.threads import use_threads

if TYPE_CHECKING:
    from distributed import Client, Future


_CONNECT_TIMEOUT_SECONDS = 10
_FIRST_WORKER_TIMEOUT_SECONDS = 60
# Thread limits are global to a process, so a worker runs one task at a time on all its threads.
_task_lock = threading.Lock()


def map_unordered[Shared, Task, Result](
    function: Callable[[Shared, Task, RunContext], Result],
    shared: Shared,
    tasks: Iterable[Task],
    context: RunContext,
) -> Iterator[tuple[Task, Result]]:
    """Yield each task with its result, in order of completion."""
    return _execute_tasks(function, shared, tasks, context, ordered=False)


def map_ordered[Shared, Task, Result](
    function: Callable[[Shared, Task, RunContext], Result],
    shared: Shared,
    tasks: Iterable[Task],
    context: RunContext,
) -> Iterator[Result]:
    """Yield the results in the order of `tasks`. At most one per worker is buffered."""
    return (result for _, result in _execute_tasks(function, shared, tasks, context, ordered=True))


def _execute_tasks[Shared, Task, Result](
    function: Callable[[Shared, Task, RunContext], Result],
    shared: Shared,
    tasks: Iterable[Task],
    context: RunContext,
    ordered: bool,
) -> Iterator[tuple[Task, Result]]:
    if context.scheduler is None:
        yield from ((task, function(shared, task, context)) for task in tasks)
        return
    worker_context = replace(context, scheduler=None, progress=None)
    pending_tasks = iter(tasks)
    running_tasks: dict[Future, tuple[Task, str | None]] = {}
    with _connect_to_cluster(context.scheduler) as client:
        import cloudpickle  # Dask's serializer, which supports classes defined in a notebook
        from distributed import wait

        # Submitted, not scattered: the scheduler can then recompute it if its worker dies.
        shared_future = client.submit(pickle.loads, cloudpickle.dumps(shared), pure=False)
        while True:
            busy_workers = {worker for _, worker in running_tasks.values()}
            idle_workers = [worker for worker in client.nthreads() if worker not in busy_workers]
            for task in islice(pending_tasks, max(len(idle_workers), 0 if running_tasks else 1)):
                worker = idle_workers.pop() if idle_workers else None
                call = partial(_run_on_worker, function, task, worker_context)
                future = client.submit(
                    call,
                    shared_future,
                    pure=False,
                    workers=worker,
                    allow_other_workers=bool(worker),
                )
                running_tasks[future] = task, worker
            if not running_tasks:
                return
            with client.as_current():
                awaited_futures = list(islice(running_tasks, 1 if ordered else None))
                completed_futures = wait(awaited_futures, return_when="FIRST_COMPLETED").done
            for future in completed_futures:
                yield running_tasks.pop(future)[0], future.result()


def _run_on_worker[Result](
    function: Callable[..., Result], task: Any, context: RunContext, shared: Any
) -> Result:
    from distributed import get_worker

    with _task_lock, use_threads(get_worker().state.nthreads):
        return function(shared, task, context)


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`, and convert Dask's errors to the package's."""
    with require_extra("cluster", "`scheduler`"):
        import dask
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
        from distributed.comm import CommClosedError
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"Cannot connect to a Dask scheduler at {address} ({error}). Start one with the "
            "command 'dask scheduler', or omit `scheduler` to run in this process."
        ) from None
    # Dask warns about the size of `shared` and suggests scattering, which is not fault tolerant.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise SettingsError(
                f"The scheduler at {address} has no workers. Add one: dask worker {address}"
            ) from None
        try:
            yield client
        except KilledWorker:
            raise TrainingError(
                "Every worker that ran one of the tasks died, most likely out of memory. "
                "Start the Dask workers with a higher memory limit."
            ) from None
        except FutureCancelledError, CommClosedError:
            raise TrainingError(f"Lost the connection to the scheduler at {address}.") from None
