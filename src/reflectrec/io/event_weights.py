"""The `event_weight` option: its validation, and the event types that it defines."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from reflectrec.data.event_types import EventType, Meaning
from reflectrec.errors import SettingsError
from reflectrec.io.event_names import (
    find_default_type,
    is_rating_event,
    is_same_event,
    normalize_event_name,
)

# A normalized event name to its weight, or to the known name or the meaning that it stands for.
type EventWeights = dict[str, float | str]

_WEIGHTS_BY_MEANING = {"consumed": 1, "interest": 0.5, "shown": 0, "negative": -1, "undoing": -1}
_MAX_WEIGHT = 1e9  # so that float32 sums stay finite


def parse_event_weights(value: Any) -> EventWeights:
    """Validate and normalize `event_weight`: a mapping, or one or more `NAME=WEIGHT` texts."""
    if value is None or isinstance(value, Mapping):
        entries = list((value or {}).items())
    else:
        is_collection = isinstance(value, Iterable) and not isinstance(value, str)
        entries = [_split_entry(text) for text in (value if is_collection else [value])]
    event_weights: EventWeights = {}
    for name, weight in entries:
        if not (normalized_name := normalize_event_name(str(name))):
            raise SettingsError(f"`event_weight` has the weight {weight!r} without an event name.")
        event_weights[normalized_name] = _parse_weight(name, weight)
    return event_weights


def merge_event_weights(stored: EventWeights, requested: EventWeights) -> EventWeights:
    """Return `requested`, and the entries of `stored` for other events."""
    return {
        name: weight for name, weight in stored.items() if _find_entry(name, requested) is None
    } | requested


def resolve_event_type(name: str, event_weights: EventWeights) -> EventType | None:
    """Return the type of the normalized `name`, or None if it is neither known nor requested."""
    default_type, entry = find_default_type(name), _find_entry(name, event_weights)
    if entry is None:
        return default_type and default_type._replace(name=name)
    if not isinstance(entry, str):
        return EventType(name, _infer_meaning(default_type, entry, event_weights), entry)
    if entry in _WEIGHTS_BY_MEANING:
        return EventType(name, Meaning[entry.upper()], _WEIGHTS_BY_MEANING[entry])
    numeric_weights: EventWeights = {
        other: weight for other, weight in event_weights.items() if not isinstance(weight, str)
    }
    target_type = resolve_event_type(entry, numeric_weights)
    return target_type and target_type._replace(name=name)


def carries_rating(name: str, event_weights: EventWeights) -> bool:
    """Return whether `name` is a rating event, or stands for one in `event_weights`."""
    entry = _find_entry(name, event_weights)
    return is_rating_event(name) or (isinstance(entry, str) and is_rating_event(entry))


def _find_entry(name: str, event_weights: EventWeights) -> float | str | None:
    matches = (weight for other, weight in event_weights.items() if is_same_event(name, other))
    return event_weights.get(name, next(matches, None))


def _infer_meaning(
    default_type: EventType | None, weight: float, event_weights: EventWeights
) -> Meaning:
    default_meaning = None if default_type is None else default_type.meaning
    if weight == 0:
        return Meaning.SHOWN
    if weight < 0:
        return Meaning.UNDOING if default_meaning == Meaning.UNDOING else Meaning.NEGATIVE
    if default_meaning in (Meaning.CONSUMED, Meaning.INTEREST):
        return default_meaning
    consumed_weights = [
        other_weight
        for name, other_weight in event_weights.items()
        if not isinstance(other_weight, str) and other_weight > 0
        if (other_type := find_default_type(name)) and other_type.meaning == Meaning.CONSUMED
    ]
    return Meaning.CONSUMED if weight >= min(consumed_weights, default=1) else Meaning.INTEREST


def _split_entry(text: Any) -> tuple[str, str]:
    if not isinstance(text, str) or "=" not in text:
        raise SettingsError(
            f"`event_weight` must give NAME=WEIGHT, such as view=0.1; got {text!r}."
        )
    name, _, weight = text.rpartition("=")
    return name, weight


def _parse_weight(name: Any, weight: Any) -> float | str:
    if isinstance(weight, Meaning):
        return weight.name.lower()
    try:
        number = float(weight)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if abs(number) <= _MAX_WEIGHT:
        return number
    word = normalize_event_name(weight) if isinstance(weight, str) else ""
    if word in _WEIGHTS_BY_MEANING or find_default_type(word):
        return word
    raise SettingsError(
        f"`event_weight` has {weight!r} for {name!r}. Expected a number within "
        f"±{_MAX_WEIGHT:,.0f}, a known event name such as purchase, or one of: "
        f"{', '.join(_WEIGHTS_BY_MEANING)}."
    )
