"""A sentence-transformers BERT model in NumPy, which spares the benchmark PyTorch."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

_erf = np.vectorize(math.erf, otypes=[np.float32])


class Encoder:
    def __init__(self, name: str) -> None:
        self._config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
        self._weights = load_file(hf_hub_download(name, "model.safetensors"))
        self._tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        self._tokenizer.no_padding()

    def embed(self, text: str) -> list[float]:
        """The mean of the last layer's tokens."""
        ids = self._tokenizer.encode(text).ids
        rows = {"word": ids, "position": slice(len(ids)), "token_type": 0}
        state = sum(self._weights[f"embeddings.{k}_embeddings.weight"][v] for k, v in rows.items())
        state = self._norm("embeddings", state)
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._attend(f"{layer}.attention.self", state)
            state = self._output(f"{layer}.attention.output", attended, state)
            wide = self._linear(f"{layer}.intermediate.dense", state)
            state = self._output(f"{layer}.output", wide * (1 + _erf(wide / 2**0.5)) / 2, state)
        return list(map(float, state.mean(0)))

    def _attend(self, name: str, state: Any) -> Any:
        shape = (len(state), self._config["num_attention_heads"], -1)
        query, key, value = (
            self._linear(f"{name}.{part}", state).reshape(shape).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        scores = np.exp(scores - scores.max(-1, keepdims=True))
        return (scores / scores.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(state.shape)

    def _output(self, name: str, change: Any, state: Any) -> Any:
        return self._norm(name, state + self._linear(f"{name}.dense", change))

    def _linear(self, name: str, state: Any) -> Any:
        return state @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, name: str, state: Any) -> Any:
        spread = np.sqrt(state.var(-1, keepdims=True) + self._config["layer_norm_eps"])
        scale, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return (state - state.mean(-1, keepdims=True)) / spread * scale + bias
