"""An ONNX graph with 8-bit weights."""

import logging
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnxruntime import quantization

from halftone.inference.export.integer_products import with_integer_products

_PRODUCTS = ("MatMul", "Gemm")
# Convolutions, and what lies between them, so that the values stay in 8 bits.
_SPATIAL = ("Conv", "Add", "Relu", "Clip", "MaxPool")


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
    if any(node.op_type == "LayerNormalization" for node in nodes):
        return with_integer_products(graph, products, views)
    spatial = [node.name for node in nodes if node.op_type in _SPATIAL and ranks.get(node.output[0]) == 4]
    feeds = ({"pixels": view[None]} for view in views)
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(graph, source := Path(folder, "full.onnx"))
            quantization.quantize_static(
                source,
                target := Path(folder, "int8.onnx"),
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                nodes_to_quantize=spatial + products,
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # as LARGEST_WEIGHT, and for the same reason
            )
            return onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)
