"""The (user, item) pairs on which the ranking ensemble's weights are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.execution.threads import run_in_parallel, use_serial_blas
from reflectrec.metrics.ranking import find_hits
from reflectrec.models.ensemble.features import SCORE_COMPRESSION, compute_moments, normalize_scores
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.ops.top_k import select_top_k

TOP_ITEM_COUNT = 40  # per member and user
_RANDOM_ITEM_COUNT = 128  # per user
_BLOCK_SCORE_COUNT = 2_000_000


@dataclass(frozen=True)
class CandidateSet:
    """For each history, the members' top items and a uniform sample of the other unseen items."""

    top_items: Array  # members × users × rank; -1 is padding
    items: Array  # users × candidates, distinct within a row; -1 is padding
    is_top: Array  # users × candidates; True for an item in `top_items`
    scores: Array  # users × candidates × members, normalized

    @classmethod
    def from_members(
        cls, members: Sequence[Ranker], queries: QueryBatch, rng: np.random.Generator
    ) -> Self:
        """Score each row of `queries`, which must not be empty, with all `members`."""
        histories, item_count = queries.seen, queries.n_items
        random_items = rng.integers(item_count, size=(len(queries), _RANDOM_ITEM_COUNT))
        random_items[find_hits(random_items, histories)] = -1
        block_count = min(len(queries) * item_count // _BLOCK_SCORE_COUNT + 1, len(queries))
        blocks = np.array_split(np.arange(len(queries)), block_count)
        results: dict[int, tuple[Array, ...]] = {}

        def score_blocks(start: int, stop: int) -> None:
            for index in range(start, stop):
                rows = blocks[index]
                results[index] = _score_block(
                    members, queries.select_rows(rows), random_items[rows]
                )

        with use_serial_blas():
            run_in_parallel(score_blocks, block_count)
        top_items, *other_fields = zip(*map(results.get, range(block_count)), strict=True)
        return cls(np.hstack(top_items), *map(np.vstack, other_fields))


def _score_block(
    members: Sequence[Ranker], queries: QueryBatch, random_items: Array
) -> tuple[Array, ...]:
    """Return the fields of a `CandidateSet` for the rows of `queries`."""
    member_scores = [member.score_items(queries) for member in members]
    top_items = [
        select_top_k(each.__getitem__, TOP_ITEM_COUNT, queries.seen)[0] for each in member_scores
    ]
    items = np.hstack([*top_items, random_items])
    # The sort is stable, so a duplicate's first occurrence is the top item, not the random one.
    order = np.argsort(items, axis=1, kind="stable")
    items = np.take_along_axis(items, order, axis=1)
    items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
    is_top = (order < len(members) * top_items[0].shape[1]) & (items >= 0)
    columns = [
        normalize_scores(
            np.take_along_axis(scores, items, axis=1), *compute_moments(scores), SCORE_COMPRESSION
        )
        for scores in member_scores
    ]
    return np.stack(top_items), items, is_top, np.stack(columns, axis=2)
