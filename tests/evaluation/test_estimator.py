import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.utils.validation import check_is_fitted

import reflectrec as rr

FOLDS = KFold(3, shuffle=True, random_state=0)
INPUT_FORMATS = {
    "polars": lambda pairs: pairs,
    "pandas, items first": lambda pairs: pairs.select("item", "user").to_pandas(),
    "integers": lambda pairs: pairs.to_numpy(),
    "floats": lambda pairs: pairs.to_numpy().astype(float),
    "text": lambda pairs: pairs.to_numpy().astype(str),
    "tuples": lambda pairs: pairs.rows(),
}


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_cross_validation_matches_train_and_predict(ratings, input_format):
    expected = [
        root_mean_squared_error(
            ratings[test]["rating"],
            rr.train(ratings[train], "bias").predict(ratings[test])["prediction"],
        )
        for train, test in FOLDS.split(ratings)
    ]
    pairs, targets = (
        INPUT_FORMATS[input_format](ratings.select("user", "item")),
        ratings["rating"].to_numpy(),
    )
    scores = cross_val_score(
        rr.RatingRegressor("bias"), pairs, targets, cv=FOLDS, scoring="neg_root_mean_squared_error"
    )
    np.testing.assert_allclose(-scores, expected)


def test_grid_search_sets_model_settings(ratings):
    grid = {"model": [rr.Bias(user_damping=4)], "model__item_damping": [1e6, 3]}
    search = GridSearchCV(rr.RatingRegressor(), grid, cv=FOLDS, error_score="raise")
    best = search.fit(ratings.select("user", "item"), ratings["rating"]).best_estimator_
    assert best.model == rr.Bias(user_damping=4, item_damping=3)
    assert clone(best).get_params()["model__item_damping"] == 3
    pairs = pl.DataFrame({"user": ["new", "1"], "item": ["new", "1"]})
    np.testing.assert_equal(pickle.loads(pickle.dumps(best)).predict(pairs), best.predict(pairs))


def test_invalid_usage_raises_descriptive_errors():
    with pytest.raises(NotFittedError):
        rr.RatingRegressor("bias").predict([(1, 1)])
    with pytest.raises(rr.SettingsError, match="user_damping"):
        rr.RatingRegressor("bias").set_params(model__user_dampin=1)
    with pytest.raises(rr.DataError, match="two columns"):
        rr.RatingRegressor("bias").fit(np.ones((4, 5)), np.ones(4))
    with pytest.raises(rr.DataError, match="4 pairs, and y has 3"):
        rr.RatingRegressor("bias").fit(np.ones((4, 2)), np.ones(3))


def fit_and_get_seed(ratings, random_state):
    estimator = rr.RatingRegressor("bias", random_state=random_state)
    estimator.fit(ratings.select("user", "item"), ratings["rating"])
    assert estimator.random_state is random_state
    return estimator.recommender_.info()["seed"]


def test_integer_random_state_is_the_seed(ratings):
    assert fit_and_get_seed(ratings, np.int64(7)) == 7


def test_each_fit_draws_a_seed_from_a_random_state_instance(ratings):
    rng = np.random.RandomState(0)
    first_seed, second_seed = fit_and_get_seed(ratings, rng), fit_and_get_seed(ratings, rng)
    assert second_seed != first_seed == fit_and_get_seed(ratings, np.random.RandomState(0))


def test_random_state_none_uses_numpys_global_generator(ratings):
    np.random.seed(0)  # noqa: NPY002
    assert fit_and_get_seed(ratings, None) == fit_and_get_seed(ratings, np.random.RandomState(0))


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_fit_records_the_input_features(ratings, input_format):
    pairs = ratings.select("user", "item")
    estimator = rr.RatingRegressor("bias").fit(pairs, ratings["rating"])
    features = INPUT_FORMATS[input_format](pairs)
    estimator.fit(features, ratings["rating"])
    assert estimator.n_features_in_ == 2
    expected_names = list(getattr(features, "columns", []))
    assert list(getattr(estimator, "feature_names_in_", [])) == expected_names


def test_predict_rejects_other_feature_names(ratings):
    estimator = rr.RatingRegressor("bias").fit(ratings.select("user", "item"), ratings["rating"])
    with pytest.raises(ValueError, match="feature names should match"):
        estimator.predict(ratings.select("user", movie="item"))


def test_failed_fit_leaves_estimator_unfitted():
    estimator = rr.RatingRegressor("bias")
    with pytest.raises(rr.DataError):
        estimator.fit(np.ones((4, 2)), np.ones(3))
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)
