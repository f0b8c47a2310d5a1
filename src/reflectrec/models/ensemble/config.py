"""The settings of `auto`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from reflectrec.models.config import FunnelConfig


def _split_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


ModelNames = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_split_names)]


class AutoConfig(FunnelConfig):
    rating_members: ModelNames = ("bayes-mf", "cranet", "dccr")
    """The names of the rating head's members, most useful first. They may be plugins."""
    ranking_members: ModelNames | None = None
    """The same for the ranking head. The default depends on the catalog size and the memory."""
    use_time: bool = True
    """Whether to add a time-dependent user bias, if it lowers the validation error."""
