"""The end of an exported graph, which turns the network's outputs into answers.

It is added after quantising, so that it stays exact and its numbers can be set on the file's own outputs.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser

from halftone.inference.export.graph import NETWORK_OUTPUTS
from halftone.inference.promises import Promise
from halftone.models.held_out import HeldOutAnswers
from halftone.models.ood_index import OodIndex, OodThresholds
from halftone.models.temperature import to_logits

_SINGLE_LABEL = "probabilities = Softmax(logits)"
_MULTI_LABEL = "probabilities = Sigmoid(logits)"

# As `held_out.answer_confidence`.
_CLASS_CONFIDENCE = "confidence = ReduceMax <keepdims = 0> (probabilities, last)"
_SET_CONFIDENCE = """
    applies = Greater(logits, cuts)
    complements = Sub(one, probabilities)
    chances = Where(applies, probabilities, complements)
    confidence = ReduceProd <keepdims = 0> (chances, last)
"""

# As `OodIndex.distances`. Version 1 of its format has no basis and no means.
_POINTS = """
    offsets = Sub(network_features, centre)
    lengths = ReduceL2(offsets, last)
    divisors = Max(lengths, tiny)
    points = Div(offsets, divisors)
"""
_NEIGHBOUR = """
    products = Gemm <transB = 1> ({points}, directions)
    cosines = Div(products, directions_lengths)
    nearest, places = TopK(cosines, neighbour)
    cosine = ReduceMin <keepdims = 0> (nearest, last)
    {distance} = Sub(one, cosine)
"""
_MEAN = """
    along = MatMul(points, damping)
    removed = Gemm <transB = 1> (along, damping)
    damped = Sub(points, removed)
    mean_products = Gemm <transB = 1> (damped, means)
    scaled = Div(mean_products, means_lengths)
    best = ReduceMax <keepdims = 0> (scaled, last)
    length = ReduceL2 <keepdims = 0> (damped, last)
    divisor = Max(length, tiny)
    mean_cosine = Div(best, divisor)
    to_mean = Sub(one, mean_cosine)
    weighted = Mul(to_mean, weight)
    distance = Add(to_neighbour, weighted)
"""

_OUTPUTS = {
    "logits": TensorProto.FLOAT,
    "probabilities": TensorProto.FLOAT,
    "distance": TensorProto.FLOAT,
    "known": TensorProto.BOOL,
    "accepted": TensorProto.BOOL,
}


@dataclass(frozen=True)
class Calibration:
    """The numbers that belong to one file's outputs."""

    # On top of the model's own, which is inside the network.
    temperature: float
    thresholds: list[float] | None
    ood_thresholds: OodThresholds | None
    held_out: HeldOutAnswers | None
    promise: Promise | None = None


def with_answers(
    network: onnx.ModelProto, classes: int, index: OodIndex | None, calibration: Calibration
) -> onnx.ModelProto:
    """A copy of `network` with the outputs that callers see."""
    steps = ["logits = Div(network_logits, temperature)"]
    steps.append(_MULTI_LABEL if calibration.thresholds else _SINGLE_LABEL)
    numbers: dict[str, object] = {"temperature": calibration.temperature, "one": 1, "tiny": 1e-12}
    constants = {"last": np.array([1], np.int64)}
    if index and calibration.ood_thresholds:
        numbers["known_below"] = calibration.ood_thresholds.threshold()
        constants["neighbour"] = np.array([index.neighbour], np.int64)
        for name, tensor in index.tensors.items():
            constants[f"stored_{name}"] = tensor
            numbers[f"{name}_lengths"] = np.linalg.norm(tensor.astype(np.float32), axis=-1).clip(1e-12)
            steps.append(f"{name} = Cast <to = 1> (stored_{name})")
        steps.append(_POINTS)
        if index.means is None:
            steps.append(_NEIGHBOUR.format(points="points", distance="distance"))
        else:
            steps.append("projected = MatMul(points, basis)")
            steps += [_NEIGHBOUR.format(points="projected", distance="to_neighbour"), _MEAN]
        steps.append("known = LessOrEqual(distance, known_below)")
    if promise := calibration.promise:
        numbers |= {"accept_from": promise.threshold, "cuts": to_logits(calibration.thresholds or [])}
        steps.append(_SET_CONFIDENCE if calibration.thresholds else _CLASS_CONFIDENCE)
        steps.append("is_sure = GreaterOrEqual(confidence, accept_from)")
        steps.append(
            "accepted = And(is_sure, known)" if promise.known_only else "accepted = Identity(is_sure)"
        )
    constants |= {name: np.asarray(value, np.float32) for name, value in numbers.items()}

    nodes = parser.parse_graph("answers () => () {" + "\n".join(steps) + "}").node
    read, written = {name for node in nodes for name in node.input}, {node.output[0] for node in nodes}
    (model := onnx.ModelProto()).CopyFrom(network)
    graph = model.graph
    for node in nodes:
        node.name = f"answers/to_{node.output[0]}"
        node.input[:], node.output[:] = list(map(_unique, node.input)), list(map(_unique, node.output))
    graph.node.extend(nodes)
    graph.initializer.extend(
        numpy_helper.from_array(value, _unique(name)) for name, value in constants.items() if name in read
    )
    del graph.output[:]
    for name, kind in _OUTPUTS.items():
        if name in written:
            shape: list[str | int] = ["batch", classes] if name in ("logits", "probabilities") else ["batch"]
            graph.output.append(helper.make_tensor_value_info(name, kind, shape))
    return model


def _unique(name: str) -> str:
    """The network may use the same name."""
    return name if name in (*NETWORK_OUTPUTS, *_OUTPUTS) else f"answers/{name}"
