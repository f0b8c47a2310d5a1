"""The demo data set: synthetic ratings of fictitious films."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from reflectrec.data.dataset import Dataset
from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.io.read import read_dataset

# Each sign of each latent factor is a genre, so recommended titles show a user's preferences.
_GENRES = {
    "sci-fi": "Orbit Signal Android Nebula Colony Comet Reactor Starship",
    "romance": "Letters Waltz Promise Summer Bouquet Serenade Honeymoon Embrace",
    "horror": "Cellar Crypt Whisper Scarecrow Séance Marsh Attic Howl",
    "comedy": "Picnic Mix-Up Llama Reunion Caper Pancake Roommate Fiasco",
    "mystery": "Alibi Witness Cipher Verdict Heist Motive Dossier Suspect",
    "adventure": "Voyage Summit Compass Lagoon Caravan Rapids Treasure Frontier",
}
_ADJECTIVES = (
    "Amber Borrowed Crooked Distant Eleventh Forgotten Gilded Hollow Improbable Lopsided "
    "Midnight Northern Paper Restless Unfinished Velvet"
)
DEMO_RATINGS = SyntheticRatings(
    user_count=600, item_count=240, row_count=30_000, rank=3, factor_scale=0.9, noise=0.5, skew=0.8
)


def generate_demo_dataset() -> Dataset:
    """Return 30,000 deterministic ratings, with item titles."""
    dataset = read_dataset(
        DEMO_RATINGS.generate_frame().cast({"user": pl.String, "item": pl.String})
    )
    reading = dataset.reading | {"source": "the generated sample"}
    return replace(dataset, reading=reading).with_titles(_generate_titles())


def _generate_titles() -> pl.DataFrame:
    rng = np.random.default_rng(DEMO_RATINGS.seed)
    titles_by_genre = [
        [f"The {a} {b} ({genre})" for a, b in product(_ADJECTIVES.split(), nouns.split())]
        for genre, nouns in _GENRES.items()
    ]
    for genre in titles_by_genre:
        rng.shuffle(genre)
    factors = DEMO_RATINGS.item_factors
    genre_scores = np.stack([factors, -factors], axis=2).reshape(len(factors), -1)
    titles = [titles_by_genre[genre].pop() for genre in genre_scores.argmax(axis=1)]
    return pl.DataFrame(
        {"item": [str(n + 1) for n in range(DEMO_RATINGS.item_count)], "title": titles}
    )
