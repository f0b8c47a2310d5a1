"""`read`, `train`, and the run options that it shares with evaluation."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

from reflectrec.data.dataset import Dataset
from reflectrec.errors import SettingsError
from reflectrec.execution.context import ProgressCallback, RunContext
from reflectrec.execution.threads import use_threads
from reflectrec.io.read import read_dataset, read_titles
from reflectrec.io.reading_log import log_reading
from reflectrec.models.base import Model
from reflectrec.recommender.config_file import resolve_model
from reflectrec.recommender.fitting import fit_model
from reflectrec.recommender.inputs import create_read_context, parse_read_options
from reflectrec.recommender.progress import report_progress
from reflectrec.recommender.provenance import Provenance
from reflectrec.recommender.recommender import Recommender
from reflectrec.serialization.permissions import find_restrictions


def read(data: Any, **reading: Any) -> Dataset:
    """Read and validate a table of ratings or events, as `inspect` does.

    The result has `summary`, `to_frame()` and `to_event_frame()`, and can replace the table in
    any other call.

    Args:
        data: Any input that `train` accepts.
        **reading: The fields of `ReadOptions`, such as `user_col="customer"`.
    """
    return read_dataset(data, parse_read_options(reading))


def train(
    data: Any,
    model: Model | str | None = None,
    *,
    task: str | None = None,
    liked_from: float | str | None = None,
    items: Any = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | bool | None = None,
    **reading: Any,
) -> Recommender:
    """Train a model on a table of ratings or interactions.

    Args:
        data: A path, a database URL, a MovieLens name, a pandas, Polars or Arrow table, or a
            SciPy matrix.
        model: Settings such as `CRANet(hidden=500)`, or a model's name. By default, `auto`.
        task: "rating", "ranking" or "both". By default, every head that model and data support.
        liked_from: The lowest rating that the ranking head treats as positive, or "any".
            By default, the lowest one above the middle of the scale.
        items: A table of items and titles. Results then have a `title` column.
        seed: The same seed and thread count give the same model.
        threads: By default, every core that the process may use.
        device: Where networks train: "auto", "cpu" or "cuda".
        time_limit: The target duration in seconds. The most useful stages run first.
        checkpoint: A directory for checkpoints. Repeating the call resumes from it.
        scheduler: The address of a Dask scheduler, on which an ensemble's members train.
        progress: True, False, or a callback that takes (stage, completed fraction, status).
            By default, a bar if standard error is a terminal.
        **reading: The fields of `ReadOptions`, such as `user_col="customer"`.
    """
    resolved_model, options = resolve_model(model), parse_read_options(reading)
    with create_run_context(
        seed, threads, device, time_limit, checkpoint, scheduler, progress
    ) as context:
        dataset = read_dataset(data, options)
        if dataset is not data:
            log_reading(dataset.reading, len(dataset))
        if items is not None:
            dataset = dataset.with_titles(read_titles(items, create_read_context(dataset)))
        provenance = Provenance(dataset.restrictions + find_restrictions(items))
        model_state = fit_model(dataset, resolved_model, context, task, liked_from)
        return Recommender(model_state, None, provenance)


@contextmanager
def create_run_context(
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | bool | None = None,
) -> Iterator[RunContext]:
    """Validate the options, and yield a `RunContext` with its thread limit and progress display."""
    if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
        raise SettingsError(f"`seed` must be an integer from 0 to 2**63 - 1, not {seed!r}.")
    if time_limit is not None and not time_limit > 0:
        raise SettingsError(f"`time_limit` must be more than 0 seconds, not {time_limit!r}.")
    if device.partition(":")[0] not in ("auto", "cpu", "cuda"):
        raise SettingsError(f"`device` must be auto, cpu, cuda or cuda:N, not {device!r}.")
    deadline = math.inf if time_limit is None else time.time() + time_limit
    directory = None if checkpoint is None else Path(checkpoint).expanduser()
    with use_threads(threads), report_progress(progress) as callback:
        yield RunContext(int(seed), device, deadline, directory, scheduler, callback)
