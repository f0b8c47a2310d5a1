"""A scikit-learn regressor that predicts the ratings of user-item pairs."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.frame_format import get_frame_library
from reflectrec.data.ids import normalize_ids
from reflectrec.errors import DataError
from reflectrec.execution.extras import require_extra
from reflectrec.execution.threads import use_threads
from reflectrec.io.read import read_pairs
from reflectrec.models.base import Model
from reflectrec.recommender.api import train
from reflectrec.recommender.config_file import resolve_model

with require_extra("sklearn", "RatingRegressor"):
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

_SETTING_PREFIX = "model__"


class RatingRegressor(RegressorMixin, BaseEstimator):
    """Any model that has a rating head, for `cross_val_score`, `GridSearchCV` and similar tools.

    X is a table of users and items, or an array of those two columns; y holds the ratings. The
    model's settings are the parameters `model__KEY`. After `fit`, `recommender_` is the model,
    `n_features_in_` is X's column count, and `feature_names_in_` has a table's column names.

    An integer `random_state` is the seed of `train`. With a `RandomState`, or None for NumPy's
    global one, each `fit` draws a new seed from it.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        random_state: int | np.random.RandomState | None = 0,
        threads: int | None = None,
        device: str = "auto",
    ) -> None:
        self.model = model
        self.random_state = random_state
        self.threads = threads
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        validate_data(self, X, y, skip_check_array=True)
        pairs, ratings = _convert_pairs(X), np.asarray(y, dtype=np.float64).ravel()
        if len(pairs) != len(ratings):
            raise DataError(f"X has {len(pairs):,} pairs, and y has {len(ratings):,} ratings.")
        self.recommender_ = train(
            pairs.with_columns(rating=ratings),
            self.model,
            task="rating",
            seed=_resolve_seed(self.random_state),
            threads=self.threads,
            device=self.device,
            progress=False,
        )
        return self

    def predict(self, X: Any) -> Array:
        """Return a rating for every pair. An unknown user or item gets the model's fallback."""
        check_is_fitted(self)
        validate_data(self, X, reset=False, skip_check_array=True)
        with use_threads(self.threads):
            return self.recommender_.predict(_convert_pairs(X))["prediction"].to_numpy(
                writable=True
            )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        settings = resolve_model(self.model).model_dump() if deep else {}
        nested_params = {_SETTING_PREFIX + key: value for key, value in settings.items()}
        return super().get_params(deep) | nested_params

    def set_params(self, **params: Any) -> Self:
        nested_keys = [key for key in params if key.startswith(_SETTING_PREFIX)]
        settings = {key.removeprefix(_SETTING_PREFIX): params.pop(key) for key in nested_keys}
        super().set_params(**params)
        if settings:
            self.model = resolve_model(self.model).replace(**settings)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "recommender_")  # a failed `fit` also sets `n_features_in_`

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _resolve_seed(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))


def _convert_pairs(X: Any) -> pl.DataFrame:
    if get_frame_library(X):
        return read_pairs(X)
    # With dtype=object, NumPy does not convert a list's numbers to strings.
    array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
    if array.ndim != 2 or array.shape[1] != 2:
        raise DataError(f"X must have two columns, user and item. Got shape {array.shape}.")
    users, items = (column if column.dtype == object else pl.Series(column) for column in array.T)
    return pl.DataFrame({"user": normalize_ids(users), "item": normalize_ids(items)})
