"""A model's search space, from the `Search` metadata of its fields."""

from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from reflectrec.errors import SettingsError
from reflectrec.models.base import Model
from reflectrec.models.config import Search
from reflectrec.models.head import Head


def build_search_space(model: Model, head: Head) -> dict[str, Any]:
    """Return the distribution of each setting that affects `head` and is not set in `model`."""
    schema = model.model_json_schema()["properties"]
    space = {
        name: _create_distribution(search, schema[name])
        for name, field in type(model).model_fields.items()
        for search in field.metadata
        if isinstance(search, Search) and search.head in (None, head)
        if name not in model.model_fields_set
    }
    if not space:
        raise SettingsError(
            f"{model.name} has no {head} setting left to tune. Choose another model, such as "
            "cranet, or set fewer of its settings, directly or by a preset."
        )
    return space


def find_nearest_point(space: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` clipped to `space`, without those that it cannot represent."""
    point = {}
    for name, distribution in space.items():
        value, choices = settings.get(name), getattr(distribution, "choices", ())
        if value is not None and value in choices:
            point[name] = value
        elif not choices and isinstance(value, int | float):
            point[name] = min(max(value, distribution.low), distribution.high)
    return point


def _create_distribution(search: Search, schema: dict[str, Any]) -> Any:
    if search.choices:
        return CategoricalDistribution(search.choices)
    if any(option.get("type") == "integer" for option in schema.get("anyOf", [schema])):
        return IntDistribution(int(search.low), int(search.high), search.log)
    return FloatDistribution(search.low, search.high, search.log)
