"""Builds an ONNX graph from the layers in a safetensors file, with weights of 8 bits."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

_OPSET = 23
_ROWS_AT_ONCE = 4096
_LARGEST_INLINE = 1024
# Without VNNI, x86 adds pairs of products in 16 bits, which weights over 64 can overflow.
_LARGEST_WEIGHT = 64
_LARGEST_EMBEDDING = 127


class Graph:
    """Each method adds an operation, and returns the name of its output."""

    def __init__(self, weights: Path) -> None:
        self._path = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        # Large arrays stay out of the graph's protobuf, where each would be copied twice.
        self.arrays: dict[str, NDArray[Any]] = {}
        with safe_open(weights, "numpy") as file:
            self.shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        if array.size <= _LARGEST_INLINE:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, dims=array.shape, data_type=kind)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        self._constants.append(tensor)
        # The runtime copies these. Unlike the heap, a mapping then goes back to the system.
        self.arrays[name] = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes))
        self.arrays[name][...] = array
        return name

    def embedding(self, layer: str, ids: str) -> str:
        table, scales = self._quantised(f"{layer}.weight", _LARGEST_EMBEDDING)
        rows = self.op("Cast", self.op("Gather", self.constant(table), ids), to=TensorProto.FLOAT)
        return self.op("Mul", rows, self.op("Gather", self.constant(scales[:, None]), ids))

    def linear(self, layer: str, value: str) -> str:
        matrix, scales = self._quantised(f"{layer}.weight", _LARGEST_WEIGHT)
        weights = self.constant(matrix.T), self.constant(scales)
        bias = self.constant(self._read(f"{layer}.bias"))
        return self.op("DynamicQuantizeMatMul", value, *weights, "", bias, domain="com.microsoft")

    def norm(self, layer: str, value: str, epsilon: float) -> str:
        # Checkpoints that came from TensorFlow have the older names.
        parts = ("gamma", "beta") if f"{layer}.gamma" in self.shapes else ("weight", "bias")
        scale, bias = (self.constant(self._read(f"{layer}.{part}")) for part in parts)
        return self.op("LayerNormalization", value, scale, bias, epsilon=epsilon)

    def serialised(self, ids: str, logits: str) -> bytes:
        graph = helper.make_graph(
            self._nodes,
            "model",
            [helper.make_tensor_value_info(ids, TensorProto.INT64, [1, "tokens"])],
            [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
        version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
        return bytes(model.SerializeToString())

    def _read(self, name: str, rows: slice = slice(None)) -> NDArray[np.float32]:
        # The file is mapped anew for each read, so that its pages do not pile up in memory.
        with safe_open(self._path, "numpy") as file:
            return np.asarray(file.get_slice(name)[rows], dtype=np.float32)

    def _quantised(self, name: str, largest: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
        """Return a matrix as integers, and the scale of each row."""
        matrix = np.empty(self.shapes[name], np.int8)
        scales = np.empty(len(matrix), np.float32)
        for start in range(0, len(matrix), _ROWS_AT_ONCE):
            rows = slice(start, min(start + _ROWS_AT_ONCE, len(matrix)))
            values = self._read(name, rows)
            scales[rows] = np.maximum(np.abs(values).max(axis=1), 1e-12) / largest
            matrix[rows] = np.rint(values / scales[rows, None])
        return matrix, scales
