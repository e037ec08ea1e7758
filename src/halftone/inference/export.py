"""ONNX export, checked against onnxruntime before the file takes its name."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from halftone.core.errors import HalftoneError
from halftone.core.files import atomic_path
from halftone.inference.model import Model, with_augmentation
from halftone.loading.augment import Normalizer

# In probability; the two runtimes only sum in different orders.
TOLERANCE = 1e-3


class _PixelsToLogits(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.view = model.network, model.card.preprocessing
        self.normalize = Normalizer(self.view, model.device)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        images = self.normalize(pixels)
        logits = with_augmentation(self.network, images, self.network(images), self.view.tta)
        return logits, logits.softmax(1)


def export_onnx(model: Model, path: Path) -> float:
    """Returns the largest difference in probability between onnxruntime and PyTorch."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise HalftoneError("export needs ONNX: run `pip install -e '.[onnx]'` in the project") from None
    if path.is_dir():
        raise HalftoneError(f"--onnx: {path} is a folder; name a file")
    view, module = model.card.preprocessing, _PixelsToLogits(model).eval()
    generator = torch.Generator().manual_seed(0)
    example, unseen = (
        torch.randint(256, (count, view.crop, view.crop, 3), dtype=torch.uint8, generator=generator)
        for count in (2, 3)
    )
    free = {0: torch.export.Dim.DYNAMIC}
    if view.rectangular:
        free |= {1: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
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
        expected = module(unseen)[1].numpy()
    assert program is not None
    program.model.metadata_props.update(
        classes=json.dumps(model.classes), preprocessing=view.model_dump_json()
    )
    with atomic_path(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        difference = float(
            np.abs(session.run(["probabilities"], {"pixels": unseen.numpy()})[0] - expected).max()
        )
        if not difference <= TOLERANCE:
            raise HalftoneError(
                f"onnxruntime's probabilities differ from PyTorch's by {difference:.3g}; nothing written"
            )
    return difference
