"""`data.images.framing` as ONNX operators, for `--any-size`.

ONNX's Resize smooths as Pillow does, but cannot cut a box with fractional edges. So the box is cut and scaled
by two matrices of filter weights, which the graph works out from the image's size.
"""
# onnxscript reads the annotations and operators below as ONNX, which the checkers cannot follow.
# mypy: ignore-errors
# ruff: noqa: F821

import onnx
from onnx import compose, inliner
from onnxscript import FLOAT, UINT8, script
from onnxscript import opset18 as op

from halftone.data.images.framing import LONGEST_ASPECT, Preprocessing


def framing_graph(view: Preprocessing, ir_version: int) -> onnx.ModelProto:
    # onnxscript turns the functions below into graphs, and takes these as constants.
    stored_size, resize, crop = view.stored_size, float(view.resize), float(view.crop)
    is_bicubic, squash = view.interpolation == "bicubic", view.squash
    longest = LONGEST_ASPECT if view.rectangular else 1.0

    @script()
    def weights(length: FLOAT, count: FLOAT, box: FLOAT) -> FLOAT:
        """count × length: scales the central `box` pixels of one axis to `count`."""
        step = box / count
        centres = op.Range(0.5, count, 1.0) * step + (length - box) * 0.5
        # Each source pixel's distance from each target pixel, in widths of the filter.
        x = op.Abs(op.Range(0.5, length, 1.0) - op.Unsqueeze(centres, [1])) / op.Max(step, 1.0)
        if is_bicubic:
            tail = op.Relu(2.0 - x)
            kernel = (x - 1.0) * op.Where(x < 1.0, (x * 1.5 - 1.0) * x - 1.0, tail * tail * -0.5)
        else:
            kernel = op.Relu(1.0 - x)
        return kernel / op.ReduceSum(kernel, [1])

    @script()
    def framing(
        pixels: UINT8["batch", "image_height", "image_width", 3],
    ) -> UINT8["batch", "height", "width", 3]:
        # In whole numbers, since floats would round some sizes otherwise and browsers' runtimes have no
        # doubles. A half goes to the even side, as in Python.
        given = op.Shape(pixels, start=1, end=3)
        short = op.ReduceMin(given)
        product = given * op.Min(short, stored_size)
        stored_sides = (2 * product + short - 1 + (product / short) % 2) / (2 * short)
        planes = op.Transpose(pixels, perm=[0, 3, 1, 2])
        sizes = op.Concat(op.Shape(planes, end=2), stored_sides, axis=0)
        stored = op.Resize(
            planes, None, None, sizes, mode="cubic", cubic_coeff_a=-0.5, antialias=1, exclude_outside=1
        )

        # As `crop_shape` and `centre_box`.
        size = op.Cast(stored_sides, to=FLOAT.dtype)
        shape = op.Max(op.Floor((op.Min(size / op.ReduceMin(size), longest) * crop + 1e-4) / 8.0) * 8.0, crop)
        if squash:  # noqa: SIM108
            wanted = shape * size / resize
        else:
            wanted = shape * op.ReduceMin(size) / resize
        box = wanted / op.Max(op.ReduceMax(wanted / size), 1.0)

        # Pillow rounds after each pass.
        across = op.Transpose(weights(size[1], shape[1], box[1]))
        narrowed = op.Clip(op.Round(op.Cast(stored, to=FLOAT.dtype) @ across), 0.0, 255.0)
        scaled = op.Clip(op.Round(weights(size[0], shape[0], box[0]) @ narrowed), 0.0, 255.0)
        framed = op.Transpose(op.Cast(scaled, to=UINT8.dtype), perm=[0, 2, 3, 1])
        return framed

    model = inliner.inline_local_functions(framing.to_model_proto(ir_version=ir_version))
    del model.opset_import[:]
    model.opset_import.add(domain="", version=op.version)
    for node in model.graph.node:
        # Older onnxruntimes refuse two nodes of one name, and the notes hold this machine's paths.
        node.name = f"to_{node.output[0]}"
        del node.metadata_props[:]
    return model


def with_framing(graph: onnx.ModelProto, view: Preprocessing) -> onnx.ModelProto:
    """The same graph, for images of any size."""
    for node in graph.graph.node:
        node.input[:] = ["crop_pixels" if name == "pixels" else name for name in node.input]
    graph.graph.input[0].name = "crop_pixels"
    framing = compose.add_prefix(framing_graph(view, graph.ir_version), "framing.", rename_inputs=False)
    return compose.merge_models(
        framing, graph, [("framing.framed", "crop_pixels")], doc_string="", name="halftone"
    )
