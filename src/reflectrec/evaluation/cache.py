"""Cached results, keyed by a digest of all their inputs, so that an interrupted run resumes."""

import hashlib
import json
import logging
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from reflectrec.errors import OutputError
from reflectrec.evaluation.split_plan import TrainTestSplit
from reflectrec.models.base import Model
from reflectrec.models.registry import get_plugin_package
from reflectrec.serialization.atomic import check_writable, replace_file_atomically
from reflectrec.serialization.checksum import compute_checksum

_log = logging.getLogger(__name__)


class ResultCache:
    """A directory of JSON records. With `directory=None`, it stores nothing."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        self._directory = None if directory is None else create_directory(directory)

    def get(self, key: str) -> Any:
        """Return the record, or None if it is absent or does not match its digest."""
        if self._directory is None:
            return None
        path = self._directory / f"{key}.json"
        if not path.exists():
            return None
        content = parse_verified_json(path.read_bytes())
        if content is not None and content["key"] == key:  # a renamed file is rejected too
            return content["record"]
        _log.warning("Ignored %s: its digest is missing or wrong. Its fit is run again.", path)
        return None

    def put(self, key: str, record: Any) -> None:
        if self._directory is not None:
            content = add_digest({"key": key, "record": record})
            with replace_file_atomically(self._directory / f"{key}.json") as temporary_path:
                temporary_path.write_text(json.dumps(content), encoding="utf-8")


def create_directory(directory: str | os.PathLike[str]) -> Path:
    """Create `directory` if it is missing, check that it is writable, and return its path."""
    path = Path(directory).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(
            f"Cannot create the directory {directory}: {error.strerror}. Choose another path."
        ) from None
    check_writable(path / "record.json")
    return path


def add_digest(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` with the SHA-256 of its JSON under "digest"."""
    return content | {"digest": hashlib.sha256(json.dumps(content).encode()).hexdigest()}


def parse_verified_json(data: bytes) -> dict[str, Any] | None:
    """Return the object in `data` without its digest, or None if that is missing or wrong."""
    try:
        content = json.loads(data)
        return content if content.pop("digest") == add_digest(content)["digest"] else None
    except ValueError, KeyError, TypeError, AttributeError:
        return None


def compute_fit_key(model: Model, *inputs: Any) -> str:
    """Return a digest of `model`, the JSON values `inputs`, and the versions of their packages."""
    versions = [version(name) for name in ("reflectrec", get_plugin_package(model.name)) if name]
    parts = [versions, model.name, model.model_dump(mode="json"), *inputs]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def compute_split_digest(split: TrainTestSplit) -> str:
    """Return a digest of every row of `split`."""
    arrays = {"test_user_indices": split.test_user_indices}
    for name, part in ("train", split.train), ("test", split.test), ("history", split.history):
        if part is not None:
            meanings = repr((part.scale, part.events.type_table))
            ids = "\n".join([*part.users.ids, "", *part.items.ids, meanings]).encode()
            columns = part.events.get_columns() | {"ids": np.frombuffer(ids, np.uint8)}
            arrays |= {f"{name} {key}": column for key, column in columns.items()}
    return compute_checksum(arrays)
