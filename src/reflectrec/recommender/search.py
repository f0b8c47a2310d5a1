"""Searches items by the words of their titles and IDs."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from reflectrec.recommender.state import ModelState


@dataclass(frozen=True)
class TitleIndex:
    items: pl.DataFrame  # item, and title if there are titles; in descending popularity
    texts: pl.Series  # each item's normalized ID and title

    @classmethod
    def from_state(cls, model_state: ModelState) -> TitleIndex:
        order = np.argsort(-model_state.popular.positive_counts, kind="stable")
        items = model_state.build_result_table([model_state.items.gather_ids("item", order)], order)
        texts = items.select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True))
        return cls(items, _normalize_texts(texts.to_series()))

    def find_items(self, text: str, k: int) -> pl.DataFrame:
        """Return the first `k` items that contain every word of `text`."""
        words = set(_normalize_texts(pl.Series([text])).item().split())
        is_match = np.ones(len(self.texts), dtype=bool)
        for word in words:
            is_match &= self.texts.str.contains(word, literal=True).to_numpy()
        return self.items[np.flatnonzero(is_match)[:k]]


def _normalize_texts(texts: pl.Series) -> pl.Series:
    """Return `texts` in lowercase and without accents."""
    return texts.str.normalize("NFKD").str.replace_all(r"\p{Mn}", "").str.to_lowercase()
