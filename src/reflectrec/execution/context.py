"""The options of one fit that are not hyperparameters."""

import math
import os
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

# Called with the stage name, its completed fraction and a short status text.
ProgressCallback = Callable[[str, float, str], None]
# Called with the stage name, its completed fraction and a validation score. Raising stops the fit.
ValidationCallback = Callable[[str, float, float], None]


def is_distributed() -> bool:
    """Return whether this is one of several processes started by `torchrun`."""
    # Job schedulers export WORLD_SIZE and RANK too. Only `torchrun` sets TORCHELASTIC_RUN_ID.
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def is_main_process() -> bool:
    """Return whether this process prints and saves: under `torchrun`, only rank 0 does."""
    return not is_distributed() or os.environ.get("RANK", "0") == "0"


@dataclass(frozen=True)
class RunContext:
    """The seed, device, deadline and callbacks of a fit. Threads are set by `use_threads`."""

    seed: int = 0
    device: str = "auto"
    deadline: float = math.inf  # a `time.time()` value, which is comparable across processes
    checkpoint_directory: Path | None = None
    scheduler: str | None = None  # a Dask scheduler's address, for independent tasks
    progress: ProgressCallback | None = None
    on_validation: ValidationCallback | None = None
    stage: str = ""

    def create_child(self, name: str) -> RunContext:
        """Return the context of substage `name`, with separate random streams and checkpoints."""
        directory = self.checkpoint_directory and self.checkpoint_directory / name
        return replace(self, stage=f"{self.stage} {name}".strip(), checkpoint_directory=directory)

    def create_rng(self, *stream_ids: int) -> np.random.Generator:
        """Return a generator that depends only on `seed`, `stage` and `stream_ids`."""
        return np.random.default_rng([self.seed, zlib.crc32(self.stage.encode()), *stream_ids])

    def get_remaining_seconds(self) -> float:
        return self.deadline - time.time()

    def allocate_time(self, time_fraction: float) -> RunContext:
        """Return a copy whose deadline is after `time_fraction` of the remaining time."""
        return replace(self, deadline=time.time() + time_fraction * self.get_remaining_seconds())

    def report_progress(self, progress_fraction: float, status: str = "") -> None:
        if self.progress is not None:
            self.progress(self.stage, progress_fraction, status)

    def report_validation(self, progress_fraction: float, score: float, status: str = "") -> None:
        """Report a validation score: an RMSE on the models' scale, or an NDCG."""
        self.report_progress(progress_fraction, status)
        if self.on_validation is not None:
            self.on_validation(self.stage, progress_fraction, score)
