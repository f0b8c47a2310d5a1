"""The source files of a model in memory, which restrict how it may be saved."""

from dataclasses import dataclass, field
from pathlib import Path

from reflectrec.serialization.permissions import Restrictions


@dataclass(frozen=True)
class Provenance:
    """The permissions and checksums of the files from which a model was derived."""

    restrictions: Restrictions = ()
    # For a loaded file, its checksum when last read or written. Derived models share the dict.
    checksums: dict[Path, str] = field(default_factory=dict)
    is_changed: bool = False
