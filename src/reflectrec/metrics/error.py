"""Errors of predicted ratings."""

import numpy as np

from reflectrec.arrays import Array


def compute_rmse(predictions: Array, targets: Array) -> float:
    return float(np.sqrt(np.mean(np.square(predictions - targets), dtype=np.float64)))


def compute_mae(predictions: Array, targets: Array) -> float:
    return float(np.mean(np.abs(predictions - targets), dtype=np.float64))
