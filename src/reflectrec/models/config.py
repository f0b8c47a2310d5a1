"""The base of every model's settings.

A hyperparameter is declared once, as a field with a docstring. The command line, the model file,
the tuner and the reference docs all read it from there.
"""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from reflectrec.errors import SettingsError
from reflectrec.models.head import Head


@dataclass(frozen=True)
class Search:
    """A setting's search space for the tuner, as `Annotated` metadata: a range, or `choices`."""

    low: float = 0
    high: float = 0
    log: bool = False
    choices: tuple[Any, ...] = ()
    head: Head | None = None  # set if the setting affects only this head


class ModelConfig(BaseModel):
    """Frozen, validated settings. A setting that is None gets a default computed from the data."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    name: ClassVar[str]
    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise SettingsError(" ".join(map(self._format_error, error.errors()))) from None

    @classmethod
    def preset(cls, name: str, /, **settings: Any) -> Self:
        """Return the preset `name`, such as "paper", overridden by `settings`."""
        if name not in cls.presets:
            names = ", ".join(cls.presets) or "none"
            raise SettingsError(f"{cls.name} has no preset {name!r}. Its presets are: {names}.")
        return cls(**cls.presets[name] | settings)

    def replace(self, **settings: Any) -> Self:
        """Return a validated copy with `settings` changed."""
        return type(self)(**self.model_dump(exclude_unset=True) | settings)

    def apply_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which `defaults` replace the settings that are None."""
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    @classmethod
    def _format_error(cls, error: Any) -> str:
        reason = error["msg"].removeprefix("Value error, ").rstrip(".")
        if not error["loc"]:
            return f"{cls.name}: {reason}."
        key = str(error["loc"][0])
        if error["type"] != "extra_forbidden":
            return f"{cls.name}: {key}={error['input']!r} is not valid. {reason}."
        if matches := get_close_matches(key, cls.model_fields, n=1):
            return f"{cls.name} has no setting {key!r}. Did you mean {matches[0]!r}?"
        return (
            f"{cls.name} has no setting {key!r}. It has: {', '.join(cls.model_fields) or 'none'}."
        )


class FunnelConfig(ModelConfig):
    """The base of the settings of a personalized ranking model."""

    use_funnel: bool = True
    """Whether, in a log with views or carts, scores add conversion and the user's own interest."""
