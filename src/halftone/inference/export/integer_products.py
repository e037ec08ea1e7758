"""A transformer's linear layers in integers. Its activations are scaled anew for each image.

A few of its channels are far larger than the rest, and with onnxruntime's own quantiser that costs DINOv2 one
label in twenty. So the channels are evened out first (SmoothQuant; Xiao et al., 2023), and each weight's
rounding error is made up for by those not yet rounded (GPTQ; Frantar et al., 2023).
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.linalg import cholesky, inv

from halftone.core.progress import track
from halftone.inference.onnx_model import start_session

# With all 8 bits, sums overflow on x86 processors without VNNI, where the file may well end up.
LARGEST_WEIGHT = 64
DAMPING = 0.01


@dataclass
class _Inputs:
    """What a layer was given: each channel's largest value, and the channels' second moments."""

    largest: np.ndarray
    moments: np.ndarray


def with_integer_products(
    graph: onnx.ModelProto, names: Iterable[str], views: list[np.ndarray]
) -> onnx.ModelProto:
    """Replaces the MatMul nodes of these names."""
    chosen, body = set(names), graph.graph
    products = [node for node in body.node if node.name in chosen and node.op_type == "MatMul"]
    seen, weights = _inputs(graph, products, views), {weight.name: weight for weight in body.initializer}
    nodes, made = [], dict[str, onnx.TensorProto]()
    for node in track(body.node, "Rounding weights"):
        if node.name not in chosen or node.op_type != "MatMul":
            nodes.append(node)
            continue
        given, weight = node.input
        # With test-time augmentation, several nodes share a weight.
        if f"{weight}/whole" not in made:
            parts = _quantised(numpy_helper.to_array(weights[weight]), seen[weight])
            for key, part in parts.items():
                made[f"{weight}/{key}"] = numpy_helper.from_array(part, f"{weight}/{key}")
        nodes += _integer_product(given, weight, node.output[0])
    used = {name for node in nodes for name in node.input}
    kept = [weight for name, weight in (weights | made).items() if name in used]
    changed = helper.make_graph(nodes, body.name, body.input, body.output, kept)
    return helper.make_model(changed, ir_version=graph.ir_version, opset_imports=graph.opset_import)


def _integer_product(given: str, weight: str, result: str) -> list[onnx.NodeProto]:
    """onnxruntime fuses all but the first node into one kernel."""
    even, codes, step, zero, sums, floats, steps = (f"{result}/{number}" for number in range(7))
    return [
        helper.make_node("Mul", [given, f"{weight}/evening"], [even], even),
        helper.make_node("DynamicQuantizeLinear", [even], [codes, step, zero], codes),
        helper.make_node("MatMulInteger", [codes, f"{weight}/whole", zero], [sums], sums),
        helper.make_node("Cast", [sums], [floats], floats, to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [step, f"{weight}/steps"], [steps], steps),
        helper.make_node("Mul", [floats, steps], [result], f"to_{result}"),
    ]


def _inputs(
    graph: onnx.ModelProto, products: list[onnx.NodeProto], views: list[np.ndarray]
) -> dict[str, _Inputs]:
    """By the name of each weight."""
    sources = {node.input[1]: node.input[0] for node in reversed(products)}
    (tapped := onnx.ModelProto()).CopyFrom(graph)
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(sources.values()))
    session, seen = start_session(tapped.SerializeToString()), dict[str, _Inputs]()
    for view in track(views if sources else (), "Measuring activations"):
        outputs = session.run(list(sources.values()), {"pixels": view[None]})
        for weight, values in zip(sources, outputs, strict=True):
            rows = values.reshape(-1, values.shape[-1])
            inputs = seen.setdefault(weight, _Inputs(np.zeros(1, np.float32), np.zeros(1, np.float32)))
            inputs.largest = np.maximum(inputs.largest, np.abs(rows).max(0))
            inputs.moments = inputs.moments + rows.T @ rows
    return seen


def _quantised(weight: np.ndarray, inputs: _Inputs) -> dict[str, np.ndarray]:
    """`weight` is inputs × outputs."""
    relative = np.abs(weight) / np.abs(weight).max(0).clip(1e-12)
    evening = np.sqrt(relative.max(1).clip(1e-4) / inputs.largest.clip(1e-4))
    even = weight / evening[:, None]
    steps = np.abs(even).max(0).clip(1e-12) / LARGEST_WEIGHT
    whole = rounded(even / steps, inputs.moments * np.outer(evening, evening))
    return {"evening": evening, "whole": whole, "steps": steps}


def rounded(weight: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The whole numbers that change the outputs least, for inputs with these second moments."""
    order = np.argsort(-moments.diagonal())
    damping = DAMPING * moments.diagonal().mean() + 1e-12
    damped = moments[np.ix_(order, order)] + damping * np.eye(len(order))
    spread = cholesky(inv(damped)).T.astype(np.float32, order="C")
    whole, errors = np.empty(weight.shape, np.int8), np.empty(weight.shape, np.float32)
    for place, row in enumerate(order):
        wanted = weight[row] - spread[place, :place] @ errors[:place]
        whole[row] = np.rint(wanted).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        errors[place] = (wanted - whole[row]) / spread[place, place]
    return whole
