"""ONNX export, checked against onnxruntime before the file takes its name."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.machine import require_extra
from halftone.inference.model import Model
from halftone.loading.augment import Normalizer
from halftone.loading.crops import crop_shape
from halftone.tasks.classification import probabilities

# In probability; the two runtimes only sum in different orders.
TOLERANCE = 1e-3


class _PixelsToLogits(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.model = model.network, model
        self.normalize = Normalizer(model.card.preprocessing, model.device)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        images = self.normalize(pixels)
        logits = self.model.augmented(images, self.network(images))
        return logits, probabilities(logits, self.model.card.multi_label)


def export_onnx(model: Model, path: Path) -> float:
    """Returns the largest difference in probability between onnxruntime and PyTorch."""
    require_extra("onnx", "export", "onnxruntime", "onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    problem = ""
    # Not every network can be exported for sides of any length; a square is the fallback.
    for rectangular in (True, False) if model.card.preprocessing.rectangular else (False,):
        try:
            content, difference = _exported(model, rectangular)
        except Exception as error:  # the exporter and onnxruntime raise many kinds
            problem = str(error).strip().partition("\n")[0]
            continue
        if difference <= TOLERANCE:
            write_bytes(path, content)
            return difference
        problem = f"onnxruntime's probabilities differ from PyTorch's by {difference:.3g}"
    raise HalftoneError(f"the model could not be exported, and nothing was written: {problem}")


def _exported(model: Model, rectangular: bool) -> tuple[bytes, float]:
    import onnxruntime
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    view = model.card.preprocessing.model_copy(update={"rectangular": rectangular})
    module, generator = _PixelsToLogits(model).eval(), torch.Generator().manual_seed(0)
    example, *unseen = (
        torch.randint(256, (count, *crop_shape(view, aspect), 3), dtype=torch.uint8, generator=generator)
        for count, aspect in ((2, 1.0), (3, 2.5), (1, 0.6))
    )
    free = {0: "batch"}
    if rectangular:
        free |= {1: "height", 2: "width"}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["pixels"],
            output_names=["logits", "probabilities"],
            dynamic_shapes=(free,),
            dynamo=True,
            verbose=False,
        )
        expected = [module(pixels)[1].numpy() for pixels in unseen]
    assert program is not None
    # The graph normalises, so a caller must not.
    program.model.metadata_props.update(
        classes=json.dumps(model.classes), preprocessing=view.model_dump_json(exclude={"mean", "std"})
    )
    if model.card.thresholds:
        program.model.metadata_props["thresholds"] = json.dumps(model.card.thresholds)
    # Each node records the source lines that made it, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    content = program.model_proto.SerializeToString()
    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    actual = [session.run(["probabilities"], {"pixels": pixels.numpy()})[0] for pixels in unseen]
    return content, float(np.abs(np.concatenate(actual) - np.concatenate(expected)).max())
