"""Reads the hidden codes of a trained item-based autoencoder."""

from typing import Any

import numpy as np

from reflectrec.models.factors import FactorPredictor
from reflectrec.recommender.state import ModelState

_SAMPLE_QUANTILES = 0.02, 0.1, 0.3, 0.6, 0.85, 0.98  # of the items' rating counts
_NEUTRAL_TOLERANCE = 0.1  # a sigmoid unit within this distance of 0.5 is neutral


def probe_hidden_codes(model_state: ModelState) -> dict[str, Any]:
    """Return the fraction of neutral units in the two extreme quintiles, and six items' codes."""
    predictor = model_state.require_rating_head()[0].predictor
    assert isinstance(predictor, FactorPredictor)
    hidden_size = model_state.report["heads"]["rating"]["settings"]["hidden"]
    codes = predictor.item_vectors[:, :hidden_size]
    rating_counts = model_state.get_interactions().select_rated().item_counts
    order = np.argsort(rating_counts, kind="stable")
    neutral_fractions = (np.abs(codes[order] - 0.5) < _NEUTRAL_TOLERANCE).mean(axis=1)
    quintile_size = max(len(order) // 5, 1)
    return {
        "neutral_sparsest": float(neutral_fractions[:quintile_size].mean()),
        "neutral_densest": float(neutral_fractions[-quintile_size:].mean()),
        "codes": [
            {"ratings": int(rating_counts[item]), "units": codes[item].tolist()}
            for item in (order[int(quantile * len(order))] for quantile in _SAMPLE_QUANTILES)
        ],
    }
