"""Checkpoint files of named arrays, from which an interrupted fit resumes."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from reflectrec.arrays import Array
from reflectrec.errors import ModelFileError, OutputError
from reflectrec.execution.context import RunContext, is_main_process
from reflectrec.serialization.atomic import replace_file_atomically
from reflectrec.serialization.checksum import compute_checksum

# Saving takes at most about 5% of the training time.
_WORK_TO_SAVE_TIME_RATIO = 20


def create_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents with mode 0o700. Existing ones keep their mode."""
    # `mkdir(parents=True)` would give the parents the default mode.
    for path in (*reversed(directory.parents), directory):
        if not path.is_dir():
            path.mkdir(mode=0o700, exist_ok=True)


class Checkpoint:
    """One stage's latest state. Without `context.checkpoint_directory` it does nothing."""

    def __init__(self, context: RunContext, name: str) -> None:
        directory = context.checkpoint_directory
        self.path: Path | None = directory and directory / f"{name}.safetensors"
        self.stage_id = f"{context.stage} {name}, seed {context.seed}".strip()
        self.next_save_time = 0.0

    def load(self, expected_shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array] | None:
        """Return the saved arrays, or None if there is no checkpoint file.

        Args:
            expected_shapes: The shape, by name, of each array whose shape the caller knows.

        Raises:
            ModelFileError: The file is corrupt, or belongs to another stage or model.
        """
        if self.path is None or not self.path.exists():
            return None
        try:
            with safe_open(self.path, "numpy", backend="pread") as file:
                metadata, arrays = file.metadata() or {}, file.get_tensors()
        except OSError, SafetensorError, TypeError, ValueError:
            raise self._create_error("cannot be read") from None
        if metadata.get("checksum") != compute_checksum(arrays):
            raise self._create_error("is corrupt: its checksum is missing or does not match")
        if (stage_id := metadata.get("stage")) != self.stage_id:
            raise self._create_error(f"is for stage {stage_id!r}, expected {self.stage_id!r}")
        for name, expected in expected_shapes.items():
            if (shape := arrays[name].shape if name in arrays else None) != expected:
                raise self._create_error(
                    f"is for another model: array {name!r} has shape {shape}, expected {expected}"
                )
        return {name: array.copy() for name, array in arrays.items()}

    def _create_error(self, description: str) -> ModelFileError:
        return ModelFileError(
            f"The checkpoint {self.path} {description}. Delete it to rerun that stage."
        )

    def save(
        self, export_arrays: Callable[[], Mapping[str, Array]], *, force: bool = False
    ) -> None:
        """Write `export_arrays()`, if `force` is set or `next_save_time` has passed."""
        start = time.monotonic()
        is_due = force or start >= self.next_save_time
        if self.path is None or not is_main_process() or not is_due:
            return
        try:
            create_private_directory(self.path.parent)
        except OSError as error:
            raise OutputError(f"Cannot create {self.path.parent}: {error.strerror}.") from None
        arrays = {name: np.asarray(array, order="C") for name, array in export_arrays().items()}
        metadata = {"checksum": compute_checksum(arrays), "stage": self.stage_id}
        with replace_file_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(save(arrays, metadata))
        end = time.monotonic()
        self.next_save_time = end + _WORK_TO_SAVE_TIME_RATIO * (end - start)
