"""The input of a head's refit after `forget`."""

from dataclasses import dataclass
from typing import Any

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.training_data import TrainingData


@dataclass(frozen=True)
class Removal:
    """The users and items that remain after `forget`."""

    training_data: TrainingData  # the remaining events, with users and items renumbered
    previous_interactions: Interactions  # before the removal
    user_indices: Array  # the previous index of each remaining user, ascending
    item_indices: Array
    report: dict[str, Any]  # the head's training report: its `settings`, and its `members`
