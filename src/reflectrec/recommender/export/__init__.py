"""Writes a model in formats that other programs read."""

import os
from typing import Any

from reflectrec.errors import SettingsError
from reflectrec.execution.extras import require_extra
from reflectrec.recommender.export.vectors import write_vectors
from reflectrec.recommender.state import ModelState
from reflectrec.serialization.atomic import check_writable
from reflectrec.serialization.permissions import Restrictions


def export_model(
    model_state: ModelState,
    path: str | os.PathLike[str],
    file_format: str,
    head: str | None,
    approximate: int | None,
    restrictions: Restrictions,
) -> dict[str, Any]:
    """Write `path`, and return its metadata, which includes a human-readable `description`."""
    if file_format not in ("onnx", "vectors"):
        raise SettingsError(f"`format` must be onnx or vectors, not {file_format!r}.")
    selected_head = model_state.choose_head(head)
    check_writable(path)
    if file_format == "vectors":
        return write_vectors(model_state, path, selected_head, approximate, restrictions)
    if approximate is not None:
        raise SettingsError("`approximate` requires `format='vectors'`. An ONNX graph is exact.")
    with require_extra("onnx", "`format='onnx'`"):
        from reflectrec.recommender.export.onnx_file import write_onnx
    selected_head = "rating" if head is None and model_state.rating else selected_head
    return write_onnx(model_state, path, selected_head, restrictions)
