"""The length of a training phase and its learning rate schedule."""

import math
from dataclasses import dataclass, replace
from typing import Literal

LearningCurve = tuple[tuple[float, float], ...]  # pairs of an epoch and its validation score

_WARMUP_FRACTION = 0.05
_DECAY_PER_EPOCH = 0.96
_FINAL_EPOCH_FRACTION, _FINAL_RATE_FACTOR = 0.2, 0.4
_EXPONENTIAL_VALIDATION_FRACTION = 0.25


@dataclass(frozen=True)
class Schedule:
    """The "linear" shape warms up and then decays to zero; "exponential" is × 0.96 per epoch."""

    epochs: int
    batch_size: int
    peak_learning_rate: float
    shape: Literal["linear", "exponential"] = "linear"

    def compute_learning_rate(self, progress_fraction: float) -> float:
        if self.shape == "exponential":
            epoch = int(progress_fraction * self.epochs)
            return self.peak_learning_rate * _DECAY_PER_EPOCH**epoch
        warmup = progress_fraction / _WARMUP_FRACTION
        decay = (1 - progress_fraction) / (1 - _WARMUP_FRACTION)
        return self.peak_learning_rate * min(warmup, decay)

    def split_phases(self) -> tuple[Schedule, Schedule]:
        """Return the schedules of the validation phase and of the final phase on all rows.

        A linear schedule runs in full, and is followed by a shorter one with a lower rate. An
        exponential one cannot restart, so the validation rows join it after a quarter of it.
        """
        if self.shape == "linear":
            epochs = math.ceil(_FINAL_EPOCH_FRACTION * self.epochs)
            final_rate = _FINAL_RATE_FACTOR * self.peak_learning_rate
            return self, replace(self, epochs=epochs, peak_learning_rate=final_rate)
        epochs = math.ceil(_EXPONENTIAL_VALIDATION_FRACTION * self.epochs)
        final_rate = self.peak_learning_rate * _DECAY_PER_EPOCH**epochs
        final = replace(self, epochs=max(self.epochs - epochs, 1), peak_learning_rate=final_rate)
        return replace(self, epochs=epochs), final
