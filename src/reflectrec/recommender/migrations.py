"""Converts the description and arrays of an earlier format version to the current one."""

from typing import Any

from reflectrec.arrays import Array
from reflectrec.data.rows import MICROSECONDS_PER_SECOND

type Node = dict[str, Any]  # {"kind": ..., "fields": ...}, as `encode_tree` writes it

_VERSION_2_FIELD_NAMES = {
    "clipped-readout": {"columns": "decoder"},
    "code-ranker": {"rated": "uses_ratings"},
    "cranet-encoder": {"mirror": "reflection_weight", "gain": "length_normalization"},
    "dae-encoder": {"table": "projection", "gain": "length_normalization"},
    "drifting": {"errors": "residuals", "latest": "latest_seconds"},
    "extended": {"base_items": "base_item_count", "neighbours": "neighbors"},
    "factors": {"user_folding": "user_fold_in", "item_folding": "item_fold_in"},
    "fusion": {"cell_weights": "pair_weights"},
    "graph": {"strength": "weighting", "links": "weights"},
    "intervals": {"levels": "confidence_levels"},
    "item-weights": {"strength": "weighting"},
    "least-squares": {"strength": "weighting"},
    "neighbors": {"shares": "weights"},
    "popularity": {"likes": "positive_counts"},
    "projection": {
        "strength": "weighting",
        "before": "input_scales",
        "gains": "spectral_weights",
        "after": "output_scales",
    },
    "rows": {"width": "column_count"},
    "strength": {"liked_from": "positive_threshold", "unliked": "non_positive_weight"},
    "trained": {"style": "frame_format"},
    "vocabulary": {"texts": "ids"},
}
_VERSION_2_ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "list-blend": {"popularity_frame": [], "compression": 0.0},
}


def migrate_description(description: Node, arrays: dict[str, Array], format_version: int) -> Node:
    """Return `description` in the current format. `arrays` is changed in place."""
    if format_version < 2:
        description = _migrate_to_version_2(description, arrays)
    return description


def _migrate_to_version_2(description: Node, arrays: dict[str, Array]) -> Node:
    fields = _rename_fields(description)["fields"]
    # Version 1 has one event per pair, with times in seconds.
    if (timestamps := fields.pop("times")) is not None:
        array_name = timestamps["array"]
        arrays[array_name] = arrays[array_name].astype("int64") * MICROSECONDS_PER_SECOND
    events = fields.pop("history")
    fields["histories"] = _create_node("histories", events=events, timestamps=timestamps)
    item_columns = []
    if (titles := fields.pop("titles")) is not None:
        values = titles["fields"]["ids"]
        item_columns.append(
            _create_node("attribute", name="title", attribute_type="text", values=values)
        )
    fields["user_attributes"] = _create_node("attributes", columns=[])
    fields["item_attributes"] = _create_node("attributes", columns=item_columns)
    ranker, cache = fields.pop("ranker"), None
    if ranker is not None and ranker["kind"] == "shortlisted":
        wrapper = ranker["fields"]
        ranker = wrapper["base"]
        cache = _create_node("top-k-cache", items=wrapper["items"], scores=wrapper["values"])
    fields["ranking"] = ranker and _create_node("ranking-head", ranker=ranker, cache=cache)
    fields["schema"] = _create_node("schema")
    return _create_node("trained", **fields)


def _rename_fields(node: Any) -> Any:
    match node:
        case list():
            return list(map(_rename_fields, node))
        case {"kind": kind, "fields": fields}:
            new_names = _VERSION_2_FIELD_NAMES.get(kind, {})
            fields = {
                new_names.get(name, name): _rename_fields(child) for name, child in fields.items()
            }
            return {"kind": kind, "fields": _VERSION_2_ADDED_FIELDS.get(kind, {}) | fields}
    return node


def _create_node(kind: str, **fields: Any) -> Node:
    return {"kind": kind, "fields": fields}
