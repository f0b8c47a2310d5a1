"""Writes one head as an ONNX file that takes IDs as text and has the same fallbacks as a query."""

import json
import os
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from reflectrec.data.scale import MAX_RATING, MIN_RATING
from reflectrec.data.vocabulary import Vocabulary
from reflectrec.errors import OutputError
from reflectrec.models.head import Head
from reflectrec.models.scorer import Ranker
from reflectrec.recommender.export.graph import Graph, Symbol
from reflectrec.recommender.export.scorers import trace_item_scores, trace_pair_scores
from reflectrec.recommender.state import ModelState
from reflectrec.serialization.atomic import replace_file_atomically
from reflectrec.serialization.permissions import Restrictions

_OPSETS = {"": 18, "ai.onnx.ml": 3}
_IR_VERSION = 8
_MAX_PROTOBUF_BYTES = 2_000_000_000


def write_onnx(
    model_state: ModelState, path: str | os.PathLike[str], head: Head, restrictions: Restrictions
) -> dict[str, Any]:
    """Write `head`, and return the file's metadata.

    The rating head takes pairs of `user` and `item`. The ranking head takes `user`.
    """
    graph = Graph()
    users = _trace_id_lookup(graph, "user", model_state.users)
    shape: list[str | int]
    if head == "ranking" and model_state.ranking is not None:
        input_names, output_name, shape = ["user"], "scores", ["n", len(model_state.items)]
        values, is_known = _trace_ranking(model_state, model_state.ranking.ranker, users)
    else:
        input_names, output_name, shape = ["user", "item"], "prediction", ["n"]
        items = _trace_id_lookup(graph, "item", model_state.items)
        values, is_known = _trace_rating(model_state, users, items)
    byte_count = sum(array.nbytes for array in graph.constants.values())
    if byte_count > _MAX_PROTOBUF_BYTES:
        raise OutputError(
            f"The graph needs {byte_count / 1e9:.1f} GB, and an ONNX file is limited to 2 GB. "
            "Use `format='vectors'`, or a smaller model."
        )
    output_nodes = [
        helper.make_node("Identity", [values.name], [output_name]),
        helper.make_node("Identity", [is_known.name], ["known"]),
    ]
    graph_proto = helper.make_graph(
        graph.nodes + output_nodes,
        f"reflectrec {head}",
        [helper.make_tensor_value_info(name, TensorProto.STRING, ["n"]) for name in input_names],
        [
            helper.make_tensor_value_info(output_name, TensorProto.FLOAT, shape),
            helper.make_tensor_value_info("known", TensorProto.BOOL, ["n"]),
        ],
        [numpy_helper.from_array(array, name) for name, array in graph.constants.items()],
    )
    opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
    model_proto = helper.make_model(
        graph_proto, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="reflectrec"
    )
    helper.set_model_props(model_proto, {"items": json.dumps(model_state.items.ids.to_list())})
    with replace_file_atomically(path, restrictions) as temporary_path:
        temporary_path.write_bytes(model_proto.SerializeToString())
    input_list = " and ".join(input_names)
    return {
        "format": "onnx",
        "head": head,
        "inputs": input_names,
        "outputs": [output_name, "known"],
        "description": f"the {head} head, from {input_list} as text to {output_name} and known.",
    }


def _trace_id_lookup(graph: Graph, input_name: str, vocabulary: Vocabulary) -> Symbol:
    """Return the indices of the IDs in the input `input_name`, with -1 for an unknown ID."""
    return Symbol(graph, input_name).apply_op(
        "LabelEncoder",
        domain="ai.onnx.ml",
        default_int64=-1,
        keys_strings=vocabulary.ids.to_list(),
        values_int64s=list(range(len(vocabulary))),
    )


def _trace_ranking(model_state: ModelState, ranker: Ranker, users: Symbol) -> tuple[Symbol, Symbol]:
    """Return the scores of all items, and which `users` are known."""
    # A user with only impressions or negative events gets the fallback, as index -1 does.
    history_lengths = np.append(model_state.histories.matrix.row_lengths, 0)
    is_known = users.gather_from(history_lengths).apply_op("Greater", 0)
    scores = trace_item_scores(ranker, model_state.build_queries(), users.apply_op("Max", 0))
    return is_known.unsqueeze().where(scores, model_state.popular.positive_counts), is_known


def _trace_rating(model_state: ModelState, users: Symbol, items: Symbol) -> tuple[Symbol, Symbol]:
    """Return the ratings in the input's units, and which pairs have a known user and item."""
    head, scale = model_state.require_rating_head()
    is_known = users.apply_op("Min", items).apply_op("GreaterOrEqual", 0)
    scores = trace_pair_scores(head.predictor, users.apply_op("Max", 0), items.apply_op("Max", 0))
    user_bias, item_bias = head.fallback.cold_start_biases
    fallbacks = users.gather_from(user_bias) + items.gather_from(item_bias) + head.fallback.mean
    ratings = is_known.where(scores, fallbacks).clip(MIN_RATING, MAX_RATING)
    return (ratings - MIN_RATING) * scale.unit + scale.low, is_known
