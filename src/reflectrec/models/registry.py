"""The models by name: built-in ones, installed plugins, and those registered at run time.

A model's module is imported only when the model is requested.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, get_args

from reflectrec.errors import PluginError, SettingsError
from reflectrec.models.base import Model
from reflectrec.models.head import Head
from reflectrec.serialization.base import format_class_name

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

DEFAULT_MODEL = "auto"
ENTRY_POINT_GROUP = "reflectrec.models"
BUILTIN_MODELS = {
    "auto": "ensemble.model:Auto",
    "cranet": "cranet.model:CRANet",
    "dccr": "dccr.model:DCCR",
    "autorec": "cranet.model:AutoRec",
    "dae": "dccr.model:DAE",
    "bayes-mf": "bayes.model:BayesMF",
    "ease": "linear.ease:EASE",
    "slim": "linear.slim:SLIM",
    "graph-filter": "linear.graph:GraphFilter",
    "als": "linear.als:ALS",
    "bias": "baselines.bias:Bias",
    "popular": "baselines.popular:Popular",
}
_registered_models: dict[str, type[Model]] = {}


def list_model_names() -> list[str]:
    """Return the names of the built-in models, then those of the plugins."""
    plugin_names = {*_find_entry_points(), *_registered_models} - BUILTIN_MODELS.keys()
    return [*BUILTIN_MODELS, *sorted(plugin_names)]


def get_model_class(name: str) -> type[Model]:
    """Import and return the model called `name`."""
    entry_point = _get_entry_point(name)
    if name in BUILTIN_MODELS:
        module, _, class_name = BUILTIN_MODELS[name].partition(":")
        return getattr(import_module(f"reflectrec.models.{module}"), class_name)
    if name in _registered_models:
        return _registered_models[name]
    if entry_point is not None:
        return _load_plugin(entry_point)
    if model_class := _find_subclass(Model, name):
        raise SettingsError(
            f"The model {name!r} is defined by {format_class_name(model_class)}, but is not "
            "registered. Pass that class to reflectrec.plugin.register_model."
        )
    raise SettingsError(
        f"There is no model {name!r}. Choose from: {', '.join(list_model_names())}."
    )


def get_plugin_package(name: str) -> str | None:
    """Return the name of the distribution that provides the model `name`, if it is a plugin."""
    entry_point = None if name in BUILTIN_MODELS else _get_entry_point(name)
    return entry_point.dist.name if entry_point and entry_point.dist else None


def register_model[ModelClass: type[Model]](model_class: ModelClass) -> ModelClass:
    """Make a model available by name in this process, without packaging it. Also a decorator."""
    _check_model_class(model_class, repr(model_class))
    name, class_name = model_class.name, format_class_name(model_class)
    # A package may register its own entry point, which cannot be loaded during that import.
    entry_point, package = _get_entry_point(name), class_name.partition(".")[0]
    is_entry_point = entry_point is not None and entry_point.module.partition(".")[0] == package
    if name in _registered_models or (name in list_model_names() and not is_entry_point):
        # The same qualified name is a redefinition, as when a notebook cell runs again.
        existing_class_name = format_class_name(get_model_class(name))
        if existing_class_name != class_name:
            raise PluginError(
                f"{existing_class_name} and {class_name} both have name={name!r}. Rename one."
            )
    _registered_models[name] = model_class
    return model_class


@cache
def _find_entry_points() -> dict[str, list[EntryPoint]]:
    from importlib.metadata import entry_points

    entry_points_by_name: dict[str, list[EntryPoint]] = {}
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_points_by_name.setdefault(entry_point.name, []).append(entry_point)
    return entry_points_by_name


def _get_entry_point(name: str) -> EntryPoint | None:
    """Return the entry point of `name`. A duplicate makes only that name unusable."""
    entry_points = _find_entry_points().get(name, [])
    providers = ["reflectrec"] * (name in BUILTIN_MODELS)
    providers += sorted(map(_describe_provider, entry_points))
    if len(providers) > 1:
        raise PluginError(
            f"The model name {name!r} is registered by {' and by '.join(providers)}. "
            "Uninstall the duplicate, or rename its model."
        )
    return entry_points[0] if entry_points else None


def _find_subclass(base: type[Model], name: str) -> type[Model] | None:
    if getattr(base, "name", None) == name:
        return base
    return next(filter(None, (_find_subclass(each, name) for each in base.__subclasses__())), None)


def _load_plugin(entry_point: EntryPoint) -> type[Model]:
    description = f"The model {entry_point.name!r} of {_describe_provider(entry_point)}"
    try:
        model_class = entry_point.load()
    except Exception as error:  # importing a plugin runs its code
        raise PluginError(
            f"{description} cannot be imported: {type(error).__name__}: {error}"
        ) from error
    _check_model_class(model_class, description)
    if model_class.name != entry_point.name:
        raise PluginError(
            f"{description} has name={model_class.name!r}, expected its entry point's name."
        )
    return model_class


def _check_model_class(model_class: Any, description: str) -> None:
    is_model = isinstance(model_class, type) and issubclass(model_class, Model)
    if not (is_model and hasattr(model_class, "name") and hasattr(model_class, "heads")):
        raise PluginError(
            f"{description} is not a subclass of reflectrec.plugin.Model that sets name and heads."
        )
    heads = model_class.heads
    if not (isinstance(heads, tuple) and heads and set(heads) <= set(get_args(Head))):
        raise PluginError(
            f"{description} has heads={heads!r}, expected a tuple of 'rating', 'ranking' or both."
        )


def _describe_provider(entry_point: EntryPoint) -> str:
    return f"the package {entry_point.dist.name}" if entry_point.dist else entry_point.value
