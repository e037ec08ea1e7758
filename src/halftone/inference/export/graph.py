"""A model's network as an ONNX graph, checked against onnxruntime."""

import logging
import warnings

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from halftone.core.errors import HalftoneError
from halftone.data.images.framing import Preprocessing, crop_shape
from halftone.data.loader.normalize import Normalizer
from halftone.inference.model import Model
from halftone.inference.onnx_model import start_session

OPSET = 18
NETWORK_OUTPUTS = ("network_logits", "network_features")
# In probability; the two runtimes only sum in different orders.
TOLERANCE = 1e-3


class _FromPixels(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.model = model.network, model
        self.normalize = Normalizer(model.card.preprocessing, model.device)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits, _, features = self.model.traceable_outputs(self.normalize(pixels))
        return logits, features


def traced(model: Model) -> tuple[onnx.ModelProto, Preprocessing, float]:
    """The graph, the crops that it takes, and its largest difference from PyTorch in probability."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    module, wanted, problem = _FromPixels(model).eval(), model.card.preprocessing, ""
    # Not every network can be exported for sides of any length; a square is the fallback.
    for view in dict.fromkeys([wanted, wanted.model_copy(update={"rectangular": False})]):
        try:
            graph, difference = _traced(module, view)
        except Exception as error:  # the exporter and onnxruntime raise many kinds
            problem = str(error).strip().partition("\n")[0]
            continue
        if difference <= TOLERANCE:
            return graph, view, difference
        problem = f"onnxruntime's probabilities differ from PyTorch's by {difference:.3g}"
    raise HalftoneError(f"the model could not be exported, and nothing was written: {problem}")


def _traced(module: _FromPixels, view: Preprocessing) -> tuple[onnx.ModelProto, float]:
    generator = torch.Generator().manual_seed(0)
    example, *unseen = (
        torch.randint(256, (count, *crop_shape(view, aspect), 3), dtype=torch.uint8, generator=generator)
        for count, aspect in ((2, 1.0), (3, 2.5), (1, 0.6))
    )
    free = {0: "batch"} | ({1: "height", 2: "width"} if view.rectangular else {})
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        expected = np.concatenate([module(pixels)[0].numpy() for pixels in unseen])
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["pixels"],
            output_names=NETWORK_OUTPUTS,
            dynamic_shapes=(free,),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # Each node records the source lines that made it, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    graph = program.model_proto
    session = start_session(graph.SerializeToString())
    actual = np.concatenate([session.run(None, {"pixels": pixels.numpy()})[0] for pixels in unseen])
    probabilities = module.model.task.probabilities
    return graph, float(np.abs(probabilities(actual) - probabilities(expected)).max())
