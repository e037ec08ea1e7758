import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from halftone.inference.export.integer_products import LARGEST_WEIGHT, rounded, with_integer_products


def inputs(random, count):
    """Like a transformer's: nearly of low rank, with a few huge channels."""
    mixing = np.random.default_rng(1).normal(size=(8, 64))
    values = random.normal(size=(count, 20, 8)) @ mixing + 0.3 * random.normal(size=(count, 20, 64))
    return (values * np.where(np.arange(64) < 3, 40, 1)).astype(np.float32)


def test_compensated_rounding_beats_rounding_each_weight_to_the_nearest():
    random = np.random.default_rng(0)
    rows, weight = inputs(random, 20).reshape(-1, 64)[:, 3:], random.uniform(-60, 60, (61, 16))
    whole = rounded(weight, rows.T @ rows)
    assert np.abs(whole).max() <= LARGEST_WEIGHT
    assert (rows @ (whole - weight)).std() < 0.5 * (rows @ (np.rint(weight) - weight)).std()


def test_the_integer_product_is_closer_than_onnxruntimes_own(tmp_path):
    random = np.random.default_rng(0)
    weight = (random.normal(size=(64, 32)) / np.where(np.arange(64) < 3, 40, 1)[:, None]).astype(np.float32)
    ends = [
        [helper.make_tensor_value_info(name, 1, [1, 20, size])] for name, size in (("pixels", 64), ("y", 32))
    ]
    node = helper.make_node("MatMul", ["pixels", "w"], ["y"], name="product")
    graph = helper.make_graph([node], "", *ends, [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    ours, unseen = with_integer_products(model, ["product"], list(inputs(random, 16))), inputs(random, 1)
    quantization.quantize_dynamic(model, tmp_path / "theirs.onnx", per_channel=True, reduce_range=True)
    own, theirs = (
        (onnxruntime.InferenceSession(one).run(None, {"pixels": unseen})[0] - unseen @ weight).std()
        for one in (ours.SerializeToString(), tmp_path / "theirs.onnx")
    )
    assert own < 0.3 * theirs and own < 0.02 * (unseen @ weight).std()
