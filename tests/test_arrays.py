import numpy as np
import pytest

from reflectrec.arrays import factorize_keys


@pytest.mark.parametrize("dtype", [np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("distinct_count", [1, 7, 5_000, 200_000])
def test_factorize_keys_gives_equal_codes_exactly_to_equal_keys(dtype, distinct_count):
    rng, limits = np.random.default_rng(distinct_count), np.iinfo(dtype)
    extremes = np.array([0, limits.min, limits.max], dtype)
    for values in (
        np.append(rng.integers(limits.min, limits.max, distinct_count, dtype), extremes),
        np.arange(distinct_count, dtype=dtype) << (limits.bits - 18),  # equal low bits
    ):
        keys = rng.choice(values, 150_000)
        codes, rows = factorize_keys(keys)
        np.testing.assert_array_equal(keys[rows][codes], keys)
        assert len(rows) == len(np.unique(keys))


def test_factorize_keys_accepts_no_keys():
    assert list(map(len, factorize_keys(np.empty(0, np.int64)))) == [0, 0]
