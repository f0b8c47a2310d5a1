import numpy as np
import pytest
from scipy import stats

from reflectrec.metrics.bootstrap import UserBootstrap, compute_percentile_interval


@pytest.mark.parametrize("n_users", [300, 8000])
def test_interval_matches_t_interval_over_users(n_users):
    rng = np.random.default_rng(0)
    values = rng.normal(size=n_users)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    users = np.repeat(np.arange(n_users), 20)

    resampled = UserBootstrap(n_users, rng).compute_means(users, np.repeat(values, 20))
    actual = compute_percentile_interval(resampled)

    np.testing.assert_allclose(actual, expected, atol=0.08 * (expected.high - expected.low))


def test_pairing_detects_difference_below_user_variance():
    rng = np.random.default_rng(0)
    users, values = np.arange(500), rng.normal(size=500)
    bootstrap = UserBootstrap(500, rng)
    baseline_means = bootstrap.compute_means(users, values)
    difference = bootstrap.compute_means(users, values + 0.001) - baseline_means
    assert compute_percentile_interval(difference) == pytest.approx((0.001, 0.001))


def test_resample_without_test_users_is_ignored():
    bootstrap = UserBootstrap(50, np.random.default_rng(0))
    resampled = bootstrap.compute_means(np.array([7]), np.array([2.0]))
    assert np.isnan(resampled).any()
    assert compute_percentile_interval(resampled) == (2, 2)
