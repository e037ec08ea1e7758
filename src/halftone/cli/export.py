"""`halftone export`"""

from pathlib import Path
from typing import Annotated

import typer

from halftone.cli.predict import Accept, PassRate, TrustCode
from halftone.core.errors import HalftoneError
from halftone.core.machine import require_extra
from halftone.core.outputs import check_writable
from halftone.core.progress import progress


def export(
    model_dir: Annotated[Path, typer.Argument(help="A model folder, such as models/probe.")],
    onnx: Annotated[Path, typer.Option(help="The file to write. Its metadata goes beside it, in NAME.json.")],
    any_size: Annotated[
        bool, typer.Option("--any-size", help="Put resizing and cropping inside the graph.")
    ] = False,
    int8: Annotated[bool, typer.Option("--int8", help="Quantise: smaller, and often faster.")] = False,
    min_agreement: Annotated[
        float, typer.Option(min=0, max=1, help="Write no int8 file that agrees less with the full model.")
    ] = 0.95,
    images: Annotated[
        list[Path] | None, typer.Option(help="Photos for --int8, in place of the project's own.")
    ] = None,
    accept: Accept = None,
    unknown: Annotated[
        bool,
        typer.Option("--unknown", help="With --accept: accept no image that is unlike the training data."),
    ] = False,
    pass_rate: PassRate = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a model for use without PyTorch, and check it against onnxruntime."""
    check_writable(onnx, "--onnx")
    if images and not int8:
        raise HalftoneError("--images is only used by --int8")
    if unknown and accept is None:
        raise HalftoneError("--unknown is only used by --accept: every export has the output `known`")
    require_extra("onnx", "export", "onnxruntime", "onnxscript")
    with progress("Exporting"):
        from halftone.inference.export.write import Options, export_onnx

        options = Options(
            any_size, int8, pass_rate, tuple(images or ()), min_agreement, trust_code, accept, unknown
        )
        lines = export_onnx(model_dir, onnx, options)
    print(*lines, sep="\n")
