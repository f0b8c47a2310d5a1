"""A head's score on the validation rows."""

import numpy as np

from reflectrec.metrics.error import compute_rmse
from reflectrec.metrics.ranking import compute_ndcg, find_hits
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.training_data import TrainingData

VALIDATION_K = 10


def compute_validation_rmse(
    predictor: Predictor, training_data: TrainingData, *, warm: bool = False
) -> float:
    """Return the RMSE on the models' scale, or NaN without validation rows.

    With `warm`, only pairs whose user and item have training rows count.
    """
    pairs = training_data.warm_validation if warm else training_data.validation
    if not len(pairs):
        return np.nan
    return compute_rmse(
        predictor.predict(pairs.users, pairs.items, pairs.timestamps), pairs.ratings
    )


def compute_validation_ndcg(
    ranker: Ranker, training_data: TrainingData, k: int = VALIDATION_K
) -> float:
    """Return the mean NDCG@k on the positive validation items, or NaN if there are none."""
    queries, relevant = training_data.validation_queries
    if not len(queries):
        return np.nan
    hits = find_hits(ranker.recommend_top_k(queries, k)[0], relevant)
    return float(compute_ndcg(hits, relevant.row_lengths, k).mean())
