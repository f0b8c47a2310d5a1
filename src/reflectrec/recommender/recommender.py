"""The public class of a trained model: its methods take IDs and tables, and return tables."""

import os
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from reflectrec.data.event_summary import summarize_events
from reflectrec.data.frame_format import FrameFormat, get_frame_library
from reflectrec.data.ids import normalize_ids
from reflectrec.data.rows import Entity
from reflectrec.errors import SettingsError
from reflectrec.execution.context import ProgressCallback, RunContext
from reflectrec.execution.threads import use_threads
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_titles
from reflectrec.io.reading_log import log_reading
from reflectrec.recommender.explaining import build_explanation_table
from reflectrec.recommender.filters import NO_FILTER, ItemFilter, build_item_filter
from reflectrec.recommender.inputs import (
    create_event_options,
    parse_read_options,
    read_filter_list,
    read_new_rows,
    read_queried_pairs,
    read_query_history,
)
from reflectrec.recommender.model_file import FORMAT_VERSION, FileLabel, write_model
from reflectrec.recommender.predicting import build_prediction_table
from reflectrec.recommender.progress import report_progress
from reflectrec.recommender.provenance import Provenance
from reflectrec.recommender.queries import QueryUsers, is_anonymous
from reflectrec.recommender.search import TitleIndex
from reflectrec.recommender.similarity import Similarity
from reflectrec.recommender.state import ModelState
from reflectrec.recommender.top_k import (
    TopKOptions,
    check_k,
    check_result_size,
    generate_top_k_blocks,
)
from reflectrec.recommender.updating import update_state
from reflectrec.serialization.atomic import lock_file, resolve_path
from reflectrec.serialization.checksum import compute_checksum
from reflectrec.serialization.codec import encode_tree
from reflectrec.serialization.permissions import Restrictions, find_restrictions


class Recommender:
    """Returned by `train` or `load`. It is immutable, so threads can share it.

    A result has the table and ID types of the call's input, or else those of the training data.
    `**reading` takes the fields of `ReadOptions`; by default a table is read as the training data
    was.
    """

    def __init__(
        self,
        model_state: ModelState,
        label: FileLabel | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        self.model_state, self._label = model_state, label
        self.provenance = provenance or Provenance()
        self._known_users = QueryUsers.from_state(model_state)
        self._similarity = Similarity(model_state)

    def __repr__(self) -> str:
        model_state, report = self.model_state, self.model_state.report
        user_count = len(model_state.users) - model_state.users.session_count
        size = f"{user_count:,} users × {len(model_state.items):,} items"
        return f"<Recommender {report['model']}: {' and '.join(report['heads'])}, {size}>"

    @property
    def checksum(self) -> str:
        """The SHA-256 that this model's file has, or would have."""
        return self._get_label().checksum

    def info(self) -> dict[str, Any]:
        """Return the counts, scale, settings, and each head's members and validation scores."""
        model_state, scale = self.model_state, self.model_state.scale
        return deepcopy(model_state.report) | {
            **deepcopy(self._event_summary),
            "titles": model_state.titles is not None,
            "scale": scale and [scale.low, scale.high],
            "liked_from": "any" if model_state.liked_from is None else model_state.liked_from,
            **self._get_label()._asdict(),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. An existing model is replaced atomically.

        Saving a changed model over the file that it was loaded from fails if another writer has
        replaced that file since. `reflectrec.lock` makes other writers wait instead.
        """
        target, provenance = resolve_path(path), self.provenance
        with lock_file(path):
            expected = provenance.checksums.get(target) if provenance.is_changed else None
            self._label = write_model(self.model_state, path, provenance.restrictions, expected)
            if target in provenance.checksums:
                provenance.checksums[target] = self._label.checksum

    def predict(
        self,
        pairs: Any,
        *,
        interval: float | None = None,
        history: Any = None,
        replace_history: bool = False,
        **reading: Any,
    ) -> Any:
        """Return each pair's rating, in input order: user, item, prediction, source.

        `interval=0.9` adds `low` and `high`, which contain that fraction of true ratings. `history`
        is added to its users' stored histories, or with `replace_history` replaces them. A history
        without a user column applies to the user of every pair.
        """
        table, frame_format = read_queried_pairs(pairs, self.model_state, reading)
        fold_in_users = None
        if history is not None:
            fold_in_users = self._read_history(history, table["user"], replace_history, reading)[0]
        result = build_prediction_table(self._known_users, table, interval, fold_in_users)
        return frame_format.convert_result(result)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        history: Any = None,
        replace_history: bool = False,
        allow: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        **reading: Any,
    ) -> Any:
        """Return the best `k` items for each user: user, rank, item, score, source.

        `users` is one ID or several; by default all the model's, or all those of `history`.
        `history` is `{item: rating}`, a list of items, or a table like the training data. It is
        added to a known user's stored history, or with `replace_history` replaces it.
        `allow` and `exclude` apply before the top `k` are selected. Each is item IDs for all users,
        or per user: a table of user and item, such pairs, or `{user: [items]}`.
        """
        blocks, frame_format = self._generate_blocks(
            users, k, history, None, replace_history, allow, exclude, include_seen, **reading
        )
        tables = list(blocks)
        return frame_format.convert_result(tables[0] if len(tables) == 1 else pl.concat(tables))

    def recommend_blocks(
        self,
        users: Any = None,
        k: int = 10,
        *,
        history: Any = None,
        scheduler: str | None = None,
        **options: Any,
    ) -> Iterator[Any]:
        """Yield the result of `recommend` in blocks of users, locally or from a Dask cluster."""
        context = RunContext(scheduler=scheduler)
        blocks, frame_format = self._generate_blocks(users, k, history, context, **options)
        return map(frame_format.convert_result, blocks)

    def similar(
        self,
        item: Any = None,
        k: int = 10,
        *,
        user: Any = None,
        allow: Any = None,
        exclude: Any = None,
    ) -> Any:
        """Return the `k` most similar items, or users: rank, item or user, score, source."""
        if (item is None) == (user is None):
            raise SettingsError(
                f"similar requires exactly one of `item` and `user`; "
                f"got item={item!r}, user={user!r}."
            )
        if item is None and (allow is not None or exclude is not None):
            raise SettingsError("`allow` and `exclude` list items, so they do not apply to users.")
        entity: Entity = "user" if item is None else "item"
        item_filter = self._build_filter(None, allow, exclude)
        if entity == "user":
            item_filter = ItemFilter(~self.model_state.users.is_session)
        options = TopKOptions(k, item_filter)
        table = self._similarity.build_table(
            entity, self._require_index(entity, user if item is None else item), options
        )
        return self.model_state.frame_format.convert_result(table)

    def explain(
        self,
        user: Any = None,
        item: Any = None,
        k: int = 10,
        *,
        history: Any = None,
        replace_history: bool = False,
        head: str | None = None,
        **reading: Any,
    ) -> Any:
        """Return the main reasons for `item`'s score: rank, item, rating, effect, score, source.

        An effect is the decrease in the score when a history item is omitted. `head`
        is "ranking" or "rating"; by default, the one that `recommend` uses. A rating head has
        learned a known user's vector, so it explains the folded-in score: source `history`.
        """
        check_k(k)
        parse_read_options(reading)
        selected_head = self.model_state.choose_head(head)
        query_users, frame_format, user_index = self._known_users, self.model_state.frame_format, -1
        if history is not None:
            user_ids = None if user is None else normalize_ids([user])
            query_users, frame_format = self._read_history(
                history, user_ids, replace_history, reading
            )
            if user_ids is not None:
                user_index = int(query_users.find_users(user_ids)[0])
            elif len(query_users.users) == 1:
                user_index = 0
        if user_index < 0:
            if user is None:
                raise SettingsError("explain requires `user`, or a `history` of one user.")
            query_users, user_index = self._known_users, self._require_index("user", user)
        table = build_explanation_table(
            query_users, user_index, self._require_index("item", item), k, selected_head
        )
        return frame_format.convert_result(table)

    def search(self, text: str = "", k: int = 10) -> Any:
        """Return the `k` most liked items that have every word of `text` in their title or ID."""
        check_k(k)
        return self.model_state.frame_format.convert_result(self._title_index.find_items(text, k))

    def update(self, rows: Any, *, items: Any = None, **reading: Any) -> Recommender:
        """Return a new model that also has the events in `rows`. `items` adds titles."""
        dataset = read_new_rows(rows, self.model_state, reading)
        if dataset is not rows:
            log_reading(dataset.reading, len(dataset))
        updated = self._derive_model(update_state(self.model_state, dataset), dataset.restrictions)
        return updated if items is None else updated.with_titles(items, reading.get("encoding"))

    def forget(
        self,
        users: Any,
        *,
        threads: int | None = None,
        progress: ProgressCallback | bool | None = None,
    ) -> Recommender:
        """Return a new model without `users`, and without the items that only they had.

        Everything but the networks' gradient-trained weights is fitted again without them.
        `threads` and `progress` are as for `train`.
        """
        from reflectrec.recommender.forgetting import forget_users

        with use_threads(threads), report_progress(progress) as callback:
            context = RunContext(self.model_state.report["seed"], progress=callback)
            return self._derive_model(forget_users(self.model_state, normalize_ids(users), context))

    def export(
        self,
        path: str | os.PathLike[str],
        format: str,
        *,
        head: str | None = None,
        approximate: int | None = None,
    ) -> dict[str, Any]:
        """Write the model as "onnx" or as "vectors" in Parquet, and return the metadata.

        `head` is "rating" or "ranking". `approximate` is the width of approximate vectors.
        """
        from reflectrec.recommender.export import export_model

        return export_model(
            self.model_state, path, format, head, approximate, self.provenance.restrictions
        )

    def with_titles(self, items: Any, encoding: str | None = None) -> Recommender:
        """Return this model with the titles in `items`, whose text is UTF-8 or in `encoding`."""
        titles = read_titles(items, self.model_state.read_context.with_encoding(encoding))
        return self._derive_model(self.model_state.with_titles(titles), find_restrictions(items))

    def as_text(self) -> Recommender:
        """Return this model with Polars tables and text IDs as its default result format."""
        return Recommender(
            replace(self.model_state, frame_format=FrameFormat()),
            self._get_label(),
            self.provenance,
        )

    def _get_label(self) -> FileLabel:
        if self._label is None:
            self._label = FileLabel(FORMAT_VERSION, compute_checksum(encode_tree(self.model_state)))
        return self._label

    def _derive_model(
        self, model_state: ModelState, restrictions: Restrictions = ()
    ) -> Recommender:
        combined = tuple(dict.fromkeys(self.provenance.restrictions + restrictions))
        provenance = replace(self.provenance, restrictions=combined, is_changed=True)
        return Recommender(model_state, None, provenance)

    @cached_property
    def _event_summary(self) -> dict[str, Any]:
        return summarize_events(self.model_state.histories.to_events(), self.model_state.users)

    @cached_property
    def _title_index(self) -> TitleIndex:
        return TitleIndex.from_state(self.model_state)

    @cached_property
    def _default_event_options(self) -> ReadOptions:
        return create_event_options(self.model_state, {})

    def _require_index(self, entity: Entity, value: Any) -> int:
        vocabulary = self.model_state.users if entity == "user" else self.model_state.items
        return int(vocabulary.require(normalize_ids([value]), entity)[0])

    def _generate_blocks(
        self,
        users: Any,
        k: int,
        history: Any,
        streaming_context: RunContext | None,
        /,
        replace_history: bool = False,
        allow: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        **reading: Any,
    ) -> tuple[Iterator[pl.DataFrame], FrameFormat]:
        encoding = parse_read_options(reading).encoding
        users = list(users) if isinstance(users, Iterator) else users
        user_ids = None if users is None else normalize_ids(users)
        query_users, frame_format = self._known_users, self.model_state.frame_format
        if history is not None:
            query_users, frame_format = self._read_history(
                history, user_ids, replace_history, reading
            )
        elif users is None and (known_users := self.model_state.users).session_count:
            user_ids = known_users.ids.filter(~known_users.is_session)
        if users is not None:
            frame_format = frame_format.adapt_to_query(users)
        item_filter = NO_FILTER
        if allow is not None or exclude is not None:
            filter_user_ids = user_ids
            if user_ids is None and not is_anonymous(query_users.users):
                filter_user_ids = query_users.users.ids
            item_filter = self._build_filter(filter_user_ids, allow, exclude, encoding)
        options = TopKOptions(k, item_filter, include_seen)
        if streaming_context is None:
            check_result_size(query_users, user_ids, options)
        return generate_top_k_blocks(
            query_users, user_ids, options, streaming_context
        ), frame_format

    def _read_history(
        self,
        history: Any,
        user_ids: pl.Series | None,
        replace_history: bool,
        reading: dict[str, Any],
    ) -> tuple[QueryUsers, FrameFormat]:
        """Return the users of `history`. Without a user column, it applies to `user_ids`."""
        options = (
            create_event_options(self.model_state, reading)
            if reading
            else self._default_event_options
        )
        dataset = read_query_history(history, self.model_state, options)
        is_frame = get_frame_library(history) and hasattr(history, "columns")
        query_users = QueryUsers.from_history(self.model_state, dataset)
        if not replace_history:
            query_users = query_users.add_stored_histories(user_ids)
        return query_users, dataset.frame_format if is_frame else self.model_state.frame_format

    def _build_filter(
        self, user_ids: pl.Series | None, allow: Any, exclude: Any, encoding: str | None = None
    ) -> ItemFilter:
        context = self.model_state.read_context.with_encoding(encoding)
        filter_lists = read_filter_list(allow, context), read_filter_list(exclude, context)
        return build_item_filter(self.model_state.items, user_ids, *filter_lists)
