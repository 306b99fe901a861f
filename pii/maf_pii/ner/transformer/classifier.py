"""Gives each token of a text its probability of being part of a person's name."""

from typing import NamedTuple

import numpy as np
import onnxruntime
from tokenizers import Encoding

from maf_pii.findings import ModelMissing
from maf_pii.ner.transformer import bert
from maf_pii.ner.transformer.files import ModelFiles
from maf_pii.ner.transformer.graph import Graph
from maf_pii.ner.transformer.labels import is_person
from maf_pii.ner.transformer.tokenizer import Vocabulary, load_tokenizer

# Attention's cost grows with the square of the window, and a name needs little context.
_LONGEST_WINDOW = 256
_WEIGHTS = "model.safetensors"
_ONNX_FILES = ("model_quantized.onnx", "onnx/model_quantized.onnx", "model.onnx", "onnx/model.onnx")
_FATAL_ONLY = 4


class Token(NamedTuple):
    start: int
    end: int
    person: float


def _person_labels(files: ModelFiles) -> list[int]:
    labels = files.config.get("id2label", {})
    if found := [int(number) for number, label in labels.items() if is_person(label)]:
        return found
    listed = ", ".join(list(labels.values())[:12]) or "none"
    raise ModelMissing(
        f"{files.name!r} has no label for a person, such as PER, PERSON or FIRSTNAME (its labels: "
        f"{listed}): choose a model for named entities, such as dslim/bert-base-NER"
    )


def _session(files: ModelFiles) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Scans have one thread, so that the rest of the process keeps its share of the CPU.
    options.intra_op_num_threads = 1
    # A failure is raised. A log line could quote token ids, which spell the text.
    options.log_severity_level = _FATAL_ONLY
    found = files.find(*([_WEIGHTS] if bert.is_bert(files.config) else []), *_ONNX_FILES)
    if not found:
        raise ModelMissing(
            f"{files.name!r} needs model.onnx, or {_WEIGHTS} for a model_type of "
            f"{', '.join(bert.ARCHITECTURES)}; pickled weights are never loaded. Export it with "
            "`optimum-cli export onnx --task token-classification --model MODEL FOLDER`, and give "
            "that folder"
        )
    model: bytes | str = str(found)
    if found.name == _WEIGHTS:
        graph = Graph(found)
        model = bert.build(graph, files.config)
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(a) for a in graph.arrays.values()]
        options.add_external_initializers(list(graph.arrays), values)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Classifier:
    """Reads one text at a time, so that a result never depends on another caller's text."""

    def __init__(self, files: ModelFiles) -> None:
        self._person_labels = _person_labels(files)
        self._tokenizer = load_tokenizer(files)
        self.vocabulary = Vocabulary(self._tokenizer)
        positions = files.config.get("max_position_embeddings", _LONGEST_WINDOW)
        self._window = min(positions - bert.first_position(files.config), _LONGEST_WINDOW)
        self._window -= self._tokenizer.num_special_tokens_to_add(is_pair=False)
        self._session = _session(files)
        self._inputs = [entry.name for entry in self._session.get_inputs()]

    def tokens(self, text: str) -> list[Token]:
        """A text longer than the window is read in windows that overlap."""
        margin = self._window // 8
        first = self._tokenizer.encode(text, add_special_tokens=False)
        first.truncate(self._window, stride=2 * margin)
        tokens = self._classified(first)
        for window in first.overflowing:
            # Each token is judged in the window that gives it context on both sides.
            tokens[len(tokens) - margin :] = self._classified(window)[margin:]
        return tokens

    def _classified(self, window: Encoding) -> list[Token]:
        framed = self._tokenizer.post_process(window)
        given = {
            "input_ids": framed.ids,
            "attention_mask": framed.attention_mask,
            "token_type_ids": framed.type_ids,
        }
        inputs = {name: np.array([given[name]], np.int64) for name in self._inputs}
        logits = self._session.run(None, inputs)[0][0].astype(np.float32)
        if not np.isfinite(logits).all():
            raise FloatingPointError("the model's output is not a number")
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        person = odds[:, self._person_labels].sum(axis=1) / odds.sum(axis=1)
        rows = zip(framed.offsets, person.tolist(), framed.special_tokens_mask, strict=True)
        return [Token(start, end, chance) for (start, end), chance, special in rows if not special]
