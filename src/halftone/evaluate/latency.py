"""How long models take to answer one photo, on one thread of this machine's CPU."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import numpy as np
import torch

from halftone.core.errors import HalftoneError
from halftone.core.machine import require_extra
from halftone.data.images.framing import framed
from halftone.inference.model import Model
from halftone.inference.onnx_model import start_session

WARM_UP_PASSES, ROUNDS = 2, 7
# A round repeats the pass for at least this long, since a thread's clock may tick only every 16 ms.
ROUND_SECONDS = 0.1


def latencies(models: Sequence[Model], pixels: np.ndarray) -> tuple[list[float], str]:
    """Each model's milliseconds, and the runtime in which all of them were timed.

    That is onnxruntime, as they would be shipped. It is PyTorch if any cannot be exported.
    """
    try:
        passes, runtime = [_exported(model, pixels) for model in models], "onnxruntime"
    except HalftoneError:
        passes, runtime = [partial(model.run, model.framed(pixels)[None]) for model in models], "PyTorch"
    return [milliseconds(one_pass) for one_pass in passes], runtime


def _exported(model: Model, pixels: np.ndarray) -> Callable[[], object]:
    require_extra("onnx", "timing an export", "onnx", "onnxruntime", "onnxscript")
    from halftone.inference.export.graph import traced

    graph, view, _ = traced(model)
    session = start_session(graph.SerializeToString(), most_threads=1)
    return partial(session.run, None, {"pixels": framed(pixels, view)[None]})


def milliseconds(one_pass: Callable[[], object]) -> float:
    """The thread's processor time, which other programs on the machine change far less than the clock's."""
    threads, rounds = torch.get_num_threads(), []
    torch.set_num_threads(1)
    try:
        for _ in range(WARM_UP_PASSES):
            one_pass()
        for _ in range(ROUNDS):
            started, passes = time.thread_time(), 0
            while (seconds := time.thread_time() - started) < ROUND_SECONDS:
                one_pass()
                passes += 1
            rounds.append(seconds / passes)
    finally:
        torch.set_num_threads(threads)
    return float(f"{1000 * median(rounds):.3g}")
