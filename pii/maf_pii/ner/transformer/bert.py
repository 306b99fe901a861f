"""The encoder that BERT and its relatives share, for a model that comes with no ONNX graph."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from maf_pii.ner.transformer.graph import Graph


class _Layer(NamedTuple):
    """The names of one layer's weights."""

    prefix: str
    attention: tuple[str, str, str]
    attention_output: str
    attention_norm: str
    expand: str
    contract: str
    output_norm: str


_BERT = _Layer(
    "encoder.layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT = _Layer(
    "transformer.layer",
    ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
)
# For each `model_type`, the prefix of its weights, and its layers.
ARCHITECTURES = {
    "bert": ("bert", _BERT),
    "camembert": ("roberta", _BERT),
    "distilbert": ("distilbert", _DISTILBERT),
    "electra": ("electra", _BERT),
    "roberta": ("roberta", _BERT),
    "xlm-roberta": ("roberta", _BERT),
}
_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
}


def _activation(config: Mapping[str, Any]) -> str:
    return str(config.get("hidden_act") or config.get("activation") or "gelu")


def is_bert(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") in ARCHITECTURES
        and config.get("position_embedding_type", "absolute") == "absolute"
        and _activation(config) in _ACTIVATIONS
        and not (config.get("is_decoder") or config.get("auto_map"))
    )


def first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa numbers its positions from after the padding token's id."""
    is_roberta = config.get("model_type") in ("camembert", "roberta", "xlm-roberta")
    return int(config.get("pad_token_id", 1)) + 1 if is_roberta else 0


def build(graph: Graph, config: Mapping[str, Any]) -> bytes:
    """Return a graph from `input_ids` to logits. It takes one text, so it needs no mask."""
    root, names = ARCHITECTURES[config["model_type"]]
    heads = config.get("n_heads") or config["num_attention_heads"]
    epsilon = float(config.get("layer_norm_eps", 1e-12))
    activation, options = _ACTIVATIONS[_activation(config)]

    state = _embedded(graph, f"{root}.embeddings", first_position(config))
    state = graph.norm(f"{root}.embeddings.LayerNorm", state, epsilon)
    if f"{root}.embeddings_project.weight" in graph.shapes:
        state = graph.linear(f"{root}.embeddings_project", state)
    for number in range(config.get("n_layers") or config["num_hidden_layers"]):
        layer = f"{root}.{names.prefix}.{number}."
        projections = [graph.linear(layer + name, state) for name in names.attention]
        change = graph.op("Attention", *projections, q_num_heads=heads, kv_num_heads=heads)
        change = graph.linear(layer + names.attention_output, change)
        state = graph.norm(layer + names.attention_norm, graph.op("Add", state, change), epsilon)
        change = graph.op(activation, graph.linear(layer + names.expand, state), **options)
        change = graph.linear(layer + names.contract, change)
        state = graph.norm(layer + names.output_norm, graph.op("Add", state, change), epsilon)
    return graph.serialised("input_ids", graph.linear("classifier", state))


def _embedded(graph: Graph, layer: str, first: int) -> str:
    start, zero, one = (graph.constant(np.array(n, np.int64)) for n in (first, 0, 1))
    length = graph.op("Gather", graph.op("Shape", "input_ids"), one)
    positions = graph.op("Range", start, graph.op("Add", start, length), one)
    words = graph.embedding(f"{layer}.word_embeddings", "input_ids")
    total = graph.op("Add", words, graph.embedding(f"{layer}.position_embeddings", positions))
    if f"{layer}.token_type_embeddings.weight" in graph.shapes:
        return graph.op("Add", total, graph.embedding(f"{layer}.token_type_embeddings", zero))
    return total
