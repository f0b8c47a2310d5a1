"""The factor on a model's correction to the baseline.

On sparse or noisy data much of the correction is noise. Scaling it by a regression on the
validation rows keeps the model from being worse than its baseline.
"""

import numpy as np

from reflectrec.arrays import Array

_PRIOR_STANDARD_DEVIATION = 0.5
_MIN_SHRINKAGE = 0.05


def estimate_shrinkage(
    model_corrections: Array, baseline_residuals: Array, prior_mean: float
) -> float:
    """Regress `baseline_residuals` on `model_corrections`, with a Gaussian prior at `prior_mean`.

    Return the slope, clipped to [0.05, 1].
    """
    noise_variance = np.square(baseline_residuals).mean() if len(baseline_residuals) else 1
    prior_weight = noise_variance / _PRIOR_STANDARD_DEVIATION**2 + 1e-9
    covariance = (model_corrections * baseline_residuals).sum() + prior_weight * prior_mean
    slope = covariance / (np.square(model_corrections).sum() + prior_weight)
    return float(np.clip(slope, _MIN_SHRINKAGE, 1))
