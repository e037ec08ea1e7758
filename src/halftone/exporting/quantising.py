"""An ONNX graph with 8-bit weights, by onnxruntime's quantisers."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

_PRODUCTS = ("MatMul", "Gemm")
# Between convolutions, these keep the values in 8 bits.
_BETWEEN = ("Add", "Relu", "Clip", "MaxPool")


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, views: list[np.ndarray]) -> None:
        self._feeds: Iterator[dict[str, np.ndarray]] = ({"pixels": view[None]} for view in views)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantised(graph: onnx.ModelProto, views: list[np.ndarray], classes: int) -> onnx.ModelProto:
    """A convolutional network takes its scales from `views`. A transformer's vary too much to be fixed."""
    nodes = graph.graph.node
    weights = {weight.name: list(weight.dims) for weight in graph.graph.initializer}
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.graph.value_info}
    # The head is small, and the answers are most sensitive to it.
    products = [
        node.name
        for node in nodes
        if node.op_type in _PRODUCTS
        and node.input[1] in weights
        and (ranks.get(node.output[0], 2) > 2 or classes not in weights[node.input[1]])
    ]
    # With all 8 bits, sums overflow on x86 processors without VNNI, where the file may well end up.
    common = {"per_channel": True, "reduce_range": True}
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "full.onnx"), Path(folder, "int8.onnx")
            if any(node.op_type == "LayerNormalization" for node in nodes):
                del graph.graph.value_info[
                    :
                ]  # the quantiser transposes some weights, and keeps their old shapes
                onnx.save(graph, source)
                quantization.quantize_dynamic(
                    source, target, op_types_to_quantize=["MatMul"], nodes_to_quantize=products, **common
                )
            else:
                onnx.save(graph, source)
                spatial = [
                    n.name for n in nodes if n.op_type in ("Conv", *_BETWEEN) and ranks.get(n.output[0]) == 4
                ]
                quantization.quantize_static(
                    source,
                    target,
                    _Batches(views),
                    nodes_to_quantize=spatial + products,
                    activation_type=quantization.QuantType.QUInt8,
                    **common,
                )
            return onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)
