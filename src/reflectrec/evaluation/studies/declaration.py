"""The declaration of a study: the variants to train, and the columns to plot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from reflectrec.data.rows import Entity
from reflectrec.errors import SettingsError
from reflectrec.evaluation.settings import apply_settings
from reflectrec.models.base import Model
from reflectrec.models.head import Head
from reflectrec.models.registry import get_model_class
from reflectrec.recommender.state import ModelState


@dataclass(frozen=True)
class Variant:
    """Variants with the same `panel` are plotted together; those with one `label` form a line."""

    label: str
    model_name: str
    settings: dict[str, Any] = field(default_factory=dict)
    x: float | None = None  # its value in a sweep
    panel: str = ""
    head: Head | None = None  # by default, that of `task`
    quintile: tuple[Entity, int] | None = None  # restricts its training and test rows


@dataclass(frozen=True)
class Study:
    name: str
    source: str
    question: str
    variants: Sequence[Variant]
    default_settings: dict[str, Any] = field(default_factory=dict)  # the caller may override them
    sweep_column: str = ""  # the table's column for `Variant.x`
    reference_x: float | None = None  # of the reference variant, by default the first
    plot_columns: tuple[str, ...] = ()  # by default, the primary metric
    cutoffs: tuple[int, ...] = (10,)
    has_curves: bool = False  # also plot validation scores by epoch
    is_timed: bool = False  # warm up before each fit, because its duration is the result
    probe: Callable[[ModelState], dict[str, Any]] | None = None

    def build_models(self, preset: str | None, settings: dict[str, Any]) -> list[Model]:
        """Apply `preset`, `default_settings`, `settings` and each variant's settings, in order."""
        varied_keys = {key for variant in self.variants for key in variant.settings}
        if conflicts := [key for key in settings if key.rpartition(".")[2] in varied_keys]:
            raise SettingsError(f"The study {self.name} sets {conflicts[0]} itself. Omit it.")
        models = [get_model_class(variant.model_name)() for variant in self.variants]
        models = apply_settings(models, preset, self.default_settings | settings)
        return [
            model.replace(**variant.settings)
            for model, variant in zip(models, self.variants, strict=True)
        ]


def build_choices(
    model_name: str, key: str, values_by_label: dict[str, Any], panel: str = "", **settings: Any
) -> list[Variant]:
    """Return a variant for each labeled value of the setting `key`."""
    return [
        Variant(label, model_name, settings | {key: value}, panel=panel)
        for label, value in values_by_label.items()
    ]


def build_sweep(
    label: str, model_name: str, key: str, values: Sequence[float], panel: str = "", **settings: Any
) -> list[Variant]:
    """Return a variant for each of `values` of the setting `key`, plotted as one line."""
    return [Variant(label, model_name, settings | {key: value}, value, panel) for value in values]
