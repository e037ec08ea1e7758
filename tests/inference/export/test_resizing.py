import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from halftone.data.images.decode import shrunk_size
from halftone.data.images.framing import Preprocessing, framed
from halftone.inference.export.resizing import framing_graph

PLAIN = {
    "stored_size": 100,
    "resize": 73,
    "crop": 64,
    "input_size": 64,
    "squash": False,
    "rectangular": False,
}
PLAIN |= {"interpolation": "bicubic", "mean": (0, 0, 0), "std": (1, 1, 1), "tta": "none"}


@pytest.mark.parametrize(
    "changes", [{}, {"interpolation": "bilinear", "rectangular": True}, {"squash": True, "resize": 64}]
)
def test_the_graph_cuts_and_scales_as_pillow_does(changes):
    view = Preprocessing(**PLAIN | changes)
    session = onnxruntime.InferenceSession(framing_graph(view, 10).SerializeToString())

    @given(st.integers(1, 560), st.integers(1, 560))
    def check(height, width):
        noise = np.random.default_rng(0).integers(0, 256, (height // 3 + 1, width // 3 + 1, 3), np.uint8)
        pixels = np.asarray(Image.fromarray(noise).resize((width, height)))
        difference = np.abs(
            session.run(None, {"pixels": pixels[None]})[0][0].astype(int) - framed(pixels, view)
        )
        # Pillow may take its two passes in either order, and clips the overshoot between them.
        assert difference.max() <= 8 and difference.mean() < 0.5

    check()


@pytest.mark.parametrize("size", [(200, 201), (200, 203), (205, 200), (99, 333), (300, 452), (101, 1000)])
def test_the_graph_rounds_the_stored_size_as_python_does(size):
    graph = framing_graph(Preprocessing(**PLAIN), 10)
    graph.graph.output.add(name="stored_sides")
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    (sides,) = session.run(["stored_sides"], {"pixels": np.zeros((1, *size, 3), np.uint8)})
    assert tuple(sides) == shrunk_size(*size, 100)
