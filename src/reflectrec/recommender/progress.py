"""A progress bar on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from reflectrec.execution.context import ProgressCallback, is_main_process

_LOG_LINES_PER_STAGE = 4


@contextmanager
def report_progress(progress: ProgressCallback | bool | None) -> Iterator[ProgressCallback | None]:
    """Yield the progress callback of a `RunContext`.

    True and None show a bar on a terminal. Elsewhere, True logs lines and None is silent.
    """
    if callable(progress):
        yield progress
    elif progress is False or not is_main_process():
        yield None
    elif sys.stderr.isatty():
        with _show_progress_bar() as callback:
            yield callback
    else:
        yield _create_progress_logger() if progress else None


@contextmanager
def _show_progress_bar() -> Iterator[ProgressCallback]:
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    task = bar.add_task("starting", total=None, status="")

    def update_bar(stage: str, fraction: float, status: str) -> None:
        # Rich stops the timer of a completed task, and more stages may follow.
        bar.update(task, description=stage, total=1, completed=min(fraction, 0.999), status=status)

    with bar:
        yield update_bar


def _create_progress_logger() -> ProgressCallback:
    logged_steps: set[tuple[str, int]] = set()

    def log_progress(stage: str, fraction: float, status: str) -> None:
        if (step := (stage, int(fraction * _LOG_LINES_PER_STAGE))) not in logged_steps:
            logged_steps.add(step)
            print(f"{stage}: {fraction:.0%} {status}".rstrip(), file=sys.stderr, flush=True)

    return log_progress
