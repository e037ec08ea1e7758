"""`halftone export`"""

from pathlib import Path
from typing import Annotated

import typer

from halftone.core.outputs import check_writable


def export(
    model_dir: Annotated[Path, typer.Argument(help="A model folder, such as models/vgg16.")],
    onnx: Annotated[Path, typer.Option(help="The file to write.")],
) -> None:
    """Write a model for use without PyTorch, and check it against onnxruntime."""
    check_writable(onnx, "--onnx")
    from halftone.api import load_model
    from halftone.inference.export import export_onnx

    difference = export_onnx(load_model(model_dir, "cpu"), onnx)
    print(f"Wrote {onnx}; onnxruntime's probabilities are within {difference:.1e} of PyTorch's.")
