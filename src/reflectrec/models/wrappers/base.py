"""The base of the rankers that adjust another ranker's scores."""

from abc import ABC
from dataclasses import dataclass

from reflectrec.models.scorer import Ranker


@dataclass(frozen=True)
class RankerWrapper(Ranker, ABC):
    """A subclass's `apply_update` must extend `base` to any new items."""

    base: Ranker

    @property
    def supports_new_items(self) -> bool:
        return True

    @property
    def is_expensive(self) -> bool:
        return self.base.is_expensive

    @property
    def uses_query_time(self) -> bool:
        return self.base.uses_query_time
