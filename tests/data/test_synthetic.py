"""Synthetic ratings, the demo data set and rating scales."""

import numpy as np
import pytest

from reflectrec.data.scale import Scale
from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.errors import SettingsError
from reflectrec.io.demo_data import generate_demo_dataset
from reflectrec.io.read import read_dataset


@pytest.mark.parametrize("shape", [(50, 40, 600), (5, 90, 90), (6, 7, 42)])
def test_synthetic_ratings_have_requested_shape_and_are_seeded(shape):
    summary = read_dataset(SyntheticRatings(*shape).generate_frame()).summary
    assert (summary["users"], summary["items"], summary["rows"]) == shape
    frame = SyntheticRatings(*shape).generate_frame()
    assert frame.equals(SyntheticRatings(*shape).generate_frame())
    assert not frame.equals(SyntheticRatings(*shape, seed=1).generate_frame())


def test_rejects_impossible_shape():
    with pytest.raises(SettingsError, match="cannot cover"):
        SyntheticRatings(3, 3, 10)


def test_expected_rating_is_unbiased_and_has_lower_error_than_mean():
    synthetic_data = SyntheticRatings(300, 200, 15_000)
    users, items, ratings = (column.to_numpy() for column in synthetic_data.generate_frame())
    errors = ratings - synthetic_data.compute_expected_ratings(users, items)
    assert abs(errors.mean()) < 0.02
    assert errors.std() < 0.75 * ratings.std()


def test_demo_dataset_is_labeled_generated_and_has_distinct_titles():
    dataset = generate_demo_dataset()
    assert "generated" in dataset.summary["source"]
    titles = dataset.item_attributes.get_column("title").values
    assert not titles.has_nulls()
    assert len(titles) == titles.n_unique() == len(dataset.items)


def test_select_pairs_equals_reading_only_those_rows():
    dataset = read_dataset(SyntheticRatings(30, 20, 100).generate_frame())
    pair_indices = np.flatnonzero(dataset.interactions.ratings == 4)[::2]
    actual, expected = (
        dataset.select_pairs(pair_indices),
        read_dataset(dataset.to_frame()[pair_indices]),
    )
    assert actual.users.ids.to_list() == expected.users.ids.to_list()
    assert actual.interactions.items.tolist() == expected.interactions.items.tolist()
    assert actual.scale == expected.scale == Scale(4, 4)


def test_scale_maps_to_model_range_and_back():
    scale = Scale(-10, 10)
    np.testing.assert_array_equal(scale.to_model(np.array([-10, 0, 10, np.nan])), [1, 3, 5, np.nan])
    assert scale.from_model(np.array([0, 3, 4, 9])).tolist() == [-10, 0, 5, 10]
    assert Scale(4, 4).from_model(Scale(4, 4).to_model(4.0)) == 4
