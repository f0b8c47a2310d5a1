"""The autoencoders' default settings, computed from the data's statistics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from reflectrec.data.rows import Entity
from reflectrec.data.statistics import DatasetStatistics
from reflectrec.execution import memory
from reflectrec.models.autoencoder.config import AutoencoderConfig, InputKind, Orientation
from reflectrec.training.schedule import Schedule

# Per input column: two tables with Adam's moments, their best weights and a cached gradient.
_TABLE_COPY_COUNT = 9
_BYTES_PER_RATING = 60
_MIN_LARGE_ENTRY_COUNT = 300_000


@dataclass(frozen=True)
class MatrixShape:
    """The rating matrix in one orientation. Each row is one input vector."""

    row_count: int
    column_count: int
    entry_count: int

    @classmethod
    def from_statistics(cls, statistics: DatasetStatistics, orientation: Entity) -> Self:
        if orientation == "item":
            return cls(statistics.n_items, statistics.n_users, statistics.pair_count)
        return cls(statistics.n_users, statistics.n_items, statistics.pair_count)


def require_memory(config: AutoencoderConfig, shape: MatrixShape) -> None:
    hidden = config.hidden or 0
    weight_count = hidden * (
        _TABLE_COPY_COUNT * shape.column_count + 4 * shape.row_count + 6 * hidden
    )
    memory.require_bytes(
        4 * weight_count + _BYTES_PER_RATING * shape.entry_count,
        f"{config.name} with hidden={hidden}",
        "Decrease `hidden`.",
    )


def build_schedule(config: AutoencoderConfig) -> Schedule:
    """Return the schedule of a `config` whose defaults are resolved."""
    assert config.epochs and config.batch_size and config.learning_rate
    return Schedule(config.epochs, config.batch_size, config.learning_rate, config.schedule)


def list_candidate_configs[Config: AutoencoderConfig](
    config: Config,
    statistics: DatasetStatistics,
    orientation: Orientation,
    resolve_defaults: Callable[[Config, MatrixShape, InputKind], Config],
) -> list[tuple[Config, Entity]]:
    """Return the resolved settings and the orientation of each candidate to be validated.

    Raw item vectors are best on dense data. With few items, or few ratings per user, a decoder
    row per user cannot be learned. An item with two or three ratings has no input after dropout.
    """
    if orientation == "auto" and statistics.n_items > max(
        statistics.pair_count / 4, statistics.n_users
    ):
        orientation = "user"
    layouts: list[tuple[Entity, InputKind]] = [("item", "raw"), ("user", "centered")]
    if not statistics.is_dense:
        layouts.append(("item", "centered"))
    layouts = [(entity, config.inputs or inputs) for entity, inputs in layouts]
    layouts = list(dict.fromkeys(each for each in layouts if orientation in ("auto", each[0])))
    if statistics.is_dense and statistics.pair_count >= _MIN_LARGE_ENTRY_COUNT:
        layouts = layouts[:1]
    candidates = []
    for entity, inputs in layouts:
        shape = MatrixShape.from_statistics(statistics, entity)
        require_memory(candidate := resolve_defaults(config, shape, inputs), shape)
        candidates.append((candidate, entity))
    return candidates


def resolve_shared_defaults[Config: AutoencoderConfig](
    config: Config, shape: MatrixShape, inputs: InputKind
) -> Config:
    """Resolve the fields of `AutoencoderConfig` for a rating head."""
    is_raw, is_large = inputs == "raw", shape.entry_count >= _MIN_LARGE_ENTRY_COUNT
    # A decoder row has `hidden` weights to learn from one column's ratings.
    max_hidden_size = min(
        2 * (shape.entry_count / shape.column_count),
        shape.entry_count / 500,
        shape.column_count / 1.5,
        256 if is_raw else 128,
    )
    return config.apply_defaults(
        inputs=inputs,
        hidden=2 ** round(math.log2(max(max_hidden_size, 16))),
        epochs=int(np.clip(20 * (2e6 / shape.entry_count) ** 0.3, 8, 20)),
        batch_size=math.ceil(shape.row_count / (20 if is_large else 12)),
        learning_rate=(2e-3 if is_large else 4e-3) if is_raw else 1e-2,
        dropout=0.3 if is_large else 0.5,
        visible_weight=float(is_raw),
        length_power=0.4 if is_raw else 0.5,
    )


def estimate_weight_decays(config: AutoencoderConfig, shape: MatrixShape) -> tuple[float, float]:
    """Return the encoder's and decoder's L2 coefficients. Summed over rows, they are constant."""
    totals = (150.0, 50.0) if config.inputs == "raw" else (30.0, 10.0)
    return totals[0] / shape.row_count, totals[1] / shape.row_count
