"""An example plugin: a first-order Markov chain over items."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveInt

from reflectrec.plugin import (
    Array,
    CSRMatrix,
    EventLog,
    FitResult,
    Histories,
    Model,
    QueryBatch,
    Ranker,
    RunContext,
    Search,
    TrainingData,
    declare_array,
)


class Transitions(Model):
    """Scores the items that follow a history's last events in the training data."""

    name = "transitions"
    heads = ("ranking",)

    window: PositiveInt = 5
    """The number of last events that are used."""
    decay: Annotated[float, Field(gt=0, le=1), Search(0.01, 1)] = 0.8
    """An event that n others follow has the weight `decay` ** n."""

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        validation_scorer, final_scorer = (
            TransitionRanker(estimate_transitions(events), self.window, self.decay)
            for events in (training_data.train_events, training_data.events)
        )
        return FitResult(validation_scorer, final_scorer)


@dataclass(frozen=True)
class TransitionRanker(Ranker, kind="transitions.ranker"):
    # Previous items × next items.
    probabilities: CSRMatrix = declare_array(half=True)  # noqa: RUF009
    window: int
    decay: float

    def score_items(self, queries: QueryBatch) -> Array:
        events = queries.sequences.events
        ages = events.indptr[events.row_indices + 1] - 1 - np.arange(len(events.indices))
        is_recent = ages < self.window
        query_indices, weights = events.row_indices[is_recent], self.decay ** ages[is_recent]
        successors = self.probabilities.select_rows(events.indices[is_recent])
        event_indices = successors.row_indices
        scores = np.zeros((len(queries), queries.n_items), dtype=np.float32)
        entries = query_indices[event_indices], successors.indices
        np.add.at(scores, entries, weights[event_indices] * successors.values)
        return scores

    @property
    def supports_new_items(self) -> bool:
        return True

    def apply_update(self, training_data: TrainingData) -> Self:
        return replace(self, probabilities=estimate_transitions(training_data.events))


def estimate_transitions(log: EventLog) -> CSRMatrix:
    """Return the items × items matrix of P(next item | previous item)."""
    events, item_count = Histories.from_events(log).sort_by_time().events, log.n_items
    is_same_user = events.row_indices[:-1] == events.row_indices[1:]
    keys = events.indices[:-1].astype(np.int64) * item_count + events.indices[1:]
    keys, counts = np.unique(keys[is_same_user], return_counts=True)
    previous_items, next_items = np.divmod(keys, item_count)
    probabilities = counts / np.bincount(previous_items, counts)[previous_items]
    indptr = previous_items.searchsorted(np.arange(item_count + 1))
    return CSRMatrix(
        indptr, next_items.astype(np.int32), probabilities.astype(np.float32), item_count
    )
