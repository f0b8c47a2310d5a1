"""Writes user and item embeddings, whose dot products are a head's scores, as Parquet."""

import os
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.errors import OutputError, SettingsError
from reflectrec.io.write import write_table
from reflectrec.models.head import Head
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.ops.top_k import select_top_k
from reflectrec.recommender.queries import QueryUsers
from reflectrec.recommender.state import ModelState
from reflectrec.serialization.permissions import Restrictions

_SCORE_BLOCK_SIZE = 2**23
_MAX_SAMPLE_SCORES = 2**27
_SAMPLE_USER_COUNT = 2048
_OVERLAP_USER_COUNT = 500
_OVERLAP_K = 10


def write_vectors(
    model_state: ModelState,
    path: str | os.PathLike[str],
    head: Head,
    width: int | None,
    restrictions: Restrictions,
) -> dict[str, Any]:
    """Write one table of kind, id, vector and any title: the items, then the users.

    With a `width`, the embeddings are approximate. Return the file's metadata.
    """
    if Path(path).suffix.lower() not in (".parquet", ".pq"):
        raise OutputError(f"Vectors are written as Parquet. Use a path such as {path}.parquet.")
    if width is not None and not (isinstance(width, Integral) and width > 0):
        raise SettingsError(f"`approximate` must be an integer width of at least 1, not {width!r}.")
    metadata: dict[str, Any] = {"format": "vectors", "head": head, "exact": width is None}
    if width is None:
        users, items = _compute_exact_embeddings(model_state, head)
        accuracy = "are exactly"
    else:
        users, items, overlap = _compute_approximate_embeddings(model_state, head, width)
        metadata["overlap@10"] = overlap
        accuracy = f"keep {overlap:.0%} of each top ten of"
    write_table(_generate_tables(model_state, users, items), path, restrictions=restrictions)
    user_count = len(users) - model_state.users.session_count
    description = (
        f"vectors of width {items.shape[1]} for {user_count:,} users and {len(items):,} items. "
        f"Their dot products {accuracy} the {head} head's scores."
    )
    return metadata | {"width": items.shape[1], "description": description}


def compute_ranking_embeddings(ranker: Ranker, queries: QueryBatch) -> tuple[Array, Array] | None:
    """Return `ranker.get_embeddings(queries)`, computed in blocks to bound the memory."""
    query_blocks = []
    for rows in _split_into_blocks(len(queries), queries.n_items):
        if (embeddings := ranker.get_embeddings(queries.select_rows(rows))) is None:
            return None
        query_block, item_embeddings = embeddings
        query_blocks.append(query_block)
    return np.concatenate(query_blocks), item_embeddings


def _compute_exact_embeddings(model_state: ModelState, head: Head) -> tuple[Array, Array]:
    if head == "ranking" and (ranking := model_state.ranking) is not None:
        embeddings = compute_ranking_embeddings(ranking.ranker, model_state.build_queries())
    else:
        rating, scale = model_state.require_rating_head()
        if embeddings := rating.predictor.get_embeddings():
            # An extra coordinate converts from the models' scale to the input's units.
            users, items = embeddings
            offset = scale.middle - float(scale.to_model(scale.middle)) * scale.unit
            embeddings = _append_column(users * scale.unit, offset), _append_column(items, 1)
    if embeddings is None:
        hint = ""
        if "interest_weight" in model_state.report["heads"][head]["settings"]:
            hint = " The terms for views and carts never have one; `use_funnel=False` omits them."
        raise SettingsError(
            f"The {head} head of this {model_state.report['model']} model has no exact vector "
            "form: its scores are not low-dimensional dot products. Use `approximate=128` for the "
            f"closest vectors of that width, or `format='onnx'`, which is exact.{hint}"
        )
    return embeddings


def _compute_approximate_embeddings(
    model_state: ModelState, head: Head, width: int
) -> tuple[Array, Array, float]:
    """Project the scores onto the `width` leading singular vectors of a sample of users' scores.

    Return the user and item embeddings, and the fraction of the top items that they preserve.
    """
    query_users = QueryUsers.from_state(model_state)
    user_count, item_count = len(model_state.users), len(model_state.items)

    def score_items(user_indices: Array) -> Array:
        if head == "rating" or model_state.ranking is None:
            return query_users.predictor.score_items(user_indices, item_count)
        return model_state.ranking.ranker.score_items(query_users.build_queries(user_indices))

    rng = np.random.default_rng(0)
    max_sample_size = max(_MAX_SAMPLE_SCORES // item_count, width)
    sample_size = min(max(_SAMPLE_USER_COUNT, 4 * width), max_sample_size)
    sample_scores = score_items(np.sort(rng.permutation(user_count)[:sample_size]))
    eigenvectors = np.linalg.eigh((sample_scores @ sample_scores.T).astype(np.float64))[1]
    leading_vectors = eigenvectors[:, ::-1][:, : min(width, item_count)]
    items = np.linalg.qr(sample_scores.T @ leading_vectors.astype(np.float32))[0]
    blocks = _split_into_blocks(user_count, item_count)
    users = np.concatenate([score_items(block) @ items for block in blocks])

    test_users = np.sort(rng.permutation(user_count)[:_OVERLAP_USER_COUNT])
    seen = model_state.histories.seen.select_rows(test_users)
    expected = select_top_k(lambda rows: score_items(test_users[rows]), _OVERLAP_K, seen)[0]
    actual = select_top_k(lambda rows: users[test_users[rows]] @ items.T, _OVERLAP_K, seen)[0]
    is_preserved = (expected[:, :, None] == actual[:, None, :]).any(axis=2)[expected >= 0]
    return users, items, float(is_preserved.mean()) if len(is_preserved) else 1.0


def _split_into_blocks(user_count: int, item_count: int) -> list[Array]:
    """Return blocks of user indices with about `_SCORE_BLOCK_SIZE` scores each."""
    block_count = min(user_count * item_count // _SCORE_BLOCK_SIZE + 1, user_count)
    return np.array_split(np.arange(user_count), block_count)


def _append_column(vectors: Array, value: float) -> Array:
    return np.column_stack([vectors, np.full(len(vectors), value, dtype=np.float32)])


def _generate_tables(model_state: ModelState, users: Array, items: Array) -> Iterator[pl.DataFrame]:
    for entity, vocabulary, vectors in (
        ("item", model_state.items, items),
        ("user", model_state.users, users),
    ):
        row_count = len(vocabulary)
        columns = [
            pl.repeat(entity, row_count, eager=True).alias("kind"),
            vocabulary.ids.alias("id"),
            pl.Series("vector", np.ascontiguousarray(vectors, dtype=np.float32)),
        ]
        title_indices = np.arange(row_count) if entity == "item" else np.full(row_count, -1)
        table = model_state.build_result_table(columns, title_indices)
        yield table.filter(~vocabulary.is_session)
