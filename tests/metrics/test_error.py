import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from reflectrec.metrics.error import compute_mae, compute_rmse


@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_errors_match_scikit_learn(size):
    rng = np.random.default_rng(size)
    targets, predictions = rng.integers(-10, 11, size), rng.normal(0, 5, size)
    expected_rmse = root_mean_squared_error(targets, predictions)
    assert compute_rmse(predictions, targets) == pytest.approx(expected_rmse)
    expected_mae = mean_absolute_error(targets, predictions)
    assert compute_mae(predictions, targets) == pytest.approx(expected_mae)
