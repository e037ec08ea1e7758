"""`data.images.framing` as ONNX operators, for `--any-size`.

ONNX's Resize smooths as Pillow does, but cannot cut a box with fractional edges. So the box is cut and scaled
by two matrices of filter weights, which the graph works out from the image's size.
"""

import re

import onnx
from onnx import compose, parser

from halftone.data.images.framing import LONGEST_ASPECT, Preprocessing
from halftone.inference.export.graph import OPSET

# `{a}` is the axis, and `x` each source pixel's distance from each target pixel, in widths of the filter.
_KERNELS = {
    "bilinear": """
        tent{a} = Sub(one, x{a})
        kernel{a} = Relu(tent{a})""",
    "bicubic": """
        from1{a} = Sub(x{a}, one)
        n1{a} = Mul(x{a}, one_and_half)
        n2{a} = Sub(n1{a}, one)
        n3{a} = Mul(n2{a}, x{a})
        n4{a} = Sub(n3{a}, one)
        near{a} = Mul(n4{a}, from1{a})
        to2{a} = Sub(two, x{a})
        f1{a} = Relu(to2{a})
        f2{a} = Mul(f1{a}, f1{a})
        f3{a} = Mul(f2{a}, from1{a})
        far{a} = Mul(f3{a}, minus_half)
        is_near{a} = Less(x{a}, one)
        kernel{a} = Where(is_near{a}, near{a}, far{a})""",
}

# In whole numbers, since floats would round some sizes otherwise and browsers' runtimes have no doubles.
# A half goes to the even side, as in Python.
_SHRINK = """
    given = Shape <start = 1, end = 3> (pixels)
    given_short = ReduceMin(given)
    stored_short = Min(given_short, stored_size)
    product = Mul(given, stored_short)
    quotient = Div(product, given_short)
    odd = Mod(quotient, pair)
    doubled = Add(product, product)
    past_half = Add(doubled, given_short)
    below_tie = Sub(past_half, unit)
    to_even = Add(below_tie, odd)
    divisor = Add(given_short, given_short)
    stored_sides = Div(to_even, divisor)
    planes = Transpose <perm = [0, 3, 1, 2]> (pixels)
    leading = Shape <end = 2> (planes)
    stored_shape = Concat <axis = 0> (leading, stored_sides)
    shrunk = Resize <mode = "cubic", cubic_coeff_a = -0.5, antialias = 1, exclude_outside = 1>
        (planes, , , stored_shape)
    stored = Cast <to = 1> (shrunk)
    size = Cast <to = 1> (stored_sides)
    short = ReduceMin(size)
"""

_SQUARE = "shape = Mul(crop, ones)"
_RECTANGLE = """
    aspects = Div(size, short)
    bounded = Min(aspects, longest)
    sides = Mul(bounded, crop)
    nudged = Add(sides, rounding)
    eighths = Div(nudged, eight)
    whole_eighths = Floor(eighths)
    floored = Mul(whole_eighths, eight)
    shape = Max(floored, crop)
"""

_BOX = """
    reach = Mul(shape, {extent})
    wanted = Div(reach, resize)
    overhangs = Div(wanted, size)
    worst = ReduceMax(overhangs)
    overhang = Max(worst, one)
    box = Div(wanted, overhang)
    spare = Sub(size, box)
    start = Mul(spare, half)
    step = Div(box, shape)
    support = Max(step, one)
"""

_WEIGHTS = """
    length{a} = Gather(size, axis{a})
    count{a} = Gather(shape, axis{a})
    start{a} = Gather(start, axis{a})
    step{a} = Gather(step, axis{a})
    support{a} = Gather(support, axis{a})
    sources{a} = Range(half, length{a}, one)
    targets{a} = Range(half, count{a}, one)
    scaled{a} = Mul(targets{a}, step{a})
    centres{a} = Add(scaled{a}, start{a})
    column{a} = Unsqueeze(centres{a}, last)
    offsets{a} = Sub(sources{a}, column{a})
    apart{a} = Abs(offsets{a})
    x{a} = Div(apart{a}, support{a})
    {kernel}
    total{a} = ReduceSum(kernel{a}, last)
    weights{a} = Div(kernel{a}, total{a})
"""

# Pillow rounds after each pass.
_SCALE = """
    across = Transpose(weights1)
    narrowed = MatMul(stored, across)
    narrowed_whole = Round(narrowed)
    narrowed_bytes = Clip(narrowed_whole, zero, white)
    scaled = MatMul(weights0, narrowed_bytes)
    scaled_whole = Round(scaled)
    scaled_bytes = Clip(scaled_whole, zero, white)
    framed_planes = Cast <to = 2> (scaled_bytes)
    framed = Transpose <perm = [0, 2, 3, 1]> (framed_planes)
"""


def framing_graph(view: Preprocessing, ir_version: int) -> onnx.ModelProto:
    numbers = {"zero": 0, "half": 0.5, "minus_half": -0.5, "one": 1, "one_and_half": 1.5, "two": 2}
    numbers |= {"eight": 8, "white": 255, "rounding": 1e-4, "longest": LONGEST_ASPECT}
    numbers |= {"crop": view.crop, "resize": view.resize}
    constants = [f"float {name} = {{{value:f}}}" for name, value in numbers.items()]
    constants += [f"int64 stored_size = {{{view.stored_size}}}", "int64 unit = {1}", "int64 pair = {2}"]
    constants += ["int64 axis0 = {0}", "int64 axis1 = {1}", "int64[1] last = {1}", "float[2] ones = {1, 1}"]
    steps = [
        _SHRINK,
        _RECTANGLE if view.rectangular else _SQUARE,
        _BOX.format(extent="size" if view.squash else "short"),
        *(_WEIGHTS.replace("{kernel}", _KERNELS[view.interpolation]).format(a=axis) for axis in (0, 1)),
        _SCALE,
    ]
    # onnxruntime would warn of each unused constant.
    words = set(re.findall(r"\w+", "".join(steps)))
    constants = [constant for constant in constants if constant.split()[1] in words]
    model = parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["" : {OPSET}]>'
        "framing (uint8[batch, image_height, image_width, 3] pixels)"
        " => (uint8[batch, height, width, 3] framed)"
        f"<{', '.join(constants)}> {{{''.join(steps)}}}"
    )
    # A prefix would give nameless nodes all the same name, which onnxruntime refuses.
    for node in model.graph.node:
        node.name = f"to_{node.output[0]}"
    return model


def with_framing(graph: onnx.ModelProto, view: Preprocessing) -> onnx.ModelProto:
    """The same graph, for images of any size."""
    for node in graph.graph.node:
        node.input[:] = ["crop_pixels" if name == "pixels" else name for name in node.input]
    graph.graph.input[0].name = "crop_pixels"
    framing = compose.add_prefix(framing_graph(view, graph.ir_version), "framing/", rename_inputs=False)
    return compose.merge_models(
        framing, graph, [("framing/framed", "crop_pixels")], doc_string="", name="halftone"
    )
