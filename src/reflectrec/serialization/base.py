"""The base of every class that a model file holds."""

from dataclasses import Field, field
from typing import Any, ClassVar, Literal

from reflectrec.errors import PluginError

CSR_KIND = "rows"  # the kind of `CSRMatrix`, which is below this layer


def declare_array(axis: Literal["user", "item"] | None = None, *, half: bool = False) -> Any:
    """Declare a dataclass field of a `Serializable`, and how it is stored.

    Args:
        axis: Set if the array has one row per user or per item. `update` and `forget` then add,
            replace and remove a predictor's rows.
        half: Store float32 values as float16. In memory they stay float32.
    """
    return field(metadata={"axis": axis, "half": half})


class Serializable:
    """A frozen dataclass that the model file identifies by the class keyword `kind`.

    A field holds a NumPy array, a `CSRMatrix`, a Polars series, a JSON value, another
    `Serializable`, or a tuple of these.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    kinds: ClassVar[dict[str, type[Serializable]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is None:
            return
        if kind == CSR_KIND:
            raise PluginError(
                f"{format_class_name(cls)} has the reserved kind={kind!r}. Rename it."
            )
        # The same qualified name is a redefinition, as when a notebook cell runs again.
        names = [format_class_name(each) for each in (Serializable.kinds.get(kind, cls), cls)]
        if names[0] != names[1]:
            raise PluginError(f"{names[0]} and {names[1]} both have kind={kind!r}. Rename one.")
        cls.kind = kind
        Serializable.kinds[kind] = cls


def format_class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
