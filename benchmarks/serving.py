"""`halftone serve`'s throughput, beside a bare onnxruntime loop over the same photos.

    python -m benchmarks.serving FILE.onnx PHOTOS

Every contender gets one thread, and is also timed in its process's CPU time, which load changes less.
"""

import io
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from PIL import Image
from urllib3 import encode_multipart_formdata

from benchmarks.race import print_table
from halftone import api
from halftone.inference.inputs import image_files
from halftone.inference.onnx_model import start_session

PHOTOS, ROUNDS = 192, 3


def timed(work: Callable[[], object], process: psutil.Process) -> tuple[float, float]:
    """Photos a second, by the clock and by the process's CPU time."""
    started, used = time.perf_counter(), sum(process.cpu_times()[:2])
    work()
    return PHOTOS / (time.perf_counter() - started), PHOTOS / (sum(process.cpu_times()[:2]) - used)


def call(address: str, contents: list[bytes], callers: int, files: int) -> None:
    def caller(number: int) -> None:
        connection, share = HTTPConnection(address), contents[number::callers]
        for start in range(0, len(share), files):
            body, kind = encode_multipart_formdata(
                [("files", ("a", one)) for one in share[start : start + files]]
            )
            connection.request("POST", "/predict", body, {"Content-Type": kind})
            response = connection.getresponse()
            assert response.read() and response.status == 200

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(caller, range(callers)))


def main(file: Path, photos: Path) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    contents = [path.read_bytes() for path in np.random.default_rng(0).choice(image_files([photos]), PHOTOS)]
    model, session = api.load_model(file), start_session(file.read_bytes())
    views = [model.framed(np.asarray(Image.open(io.BytesIO(one)).convert("RGB"))) for one in contents]

    def bare() -> None:
        for content in contents:
            pixels = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
            session.run(None, {"pixels": model.framed(pixels)[None]})

    command = [
        sys.executable,
        "-c",
        "from halftone.cli import main; main()",
        "serve",
        str(file),
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            address = re.search(r"http://(\S+)/", child.stdout.readline())[1]
            here, server = psutil.Process(), psutil.Process(child.pid)
            contenders = {
                "onnxruntime on ready pixels": (
                    lambda: [session.run(None, {"pixels": v[None]}) for v in views],
                    here,
                ),
                "Pillow and onnxruntime": (bare, here),
                "serve, 1 caller": (lambda: call(address, contents, 1, 1), server),
                "serve, 16 callers": (lambda: call(address, contents, 16, 1), server),
                "serve, 16 callers with 12 files a request": (
                    lambda: call(address, contents, 16, 12),
                    server,
                ),
            }
            rounds = [[timed(*contender) for contender in contenders.values()] for _ in range(ROUNDS)]
            memory = server.memory_info().rss / 1e6
        finally:
            child.terminate()
    rows = [
        [name, *(f"{median(one[place][kind] for one in rounds):.0f}" for kind in (0, 1))]
        for place, name in enumerate(contenders)
    ]
    print_table(
        f"{file.name}; the server ends at {memory:.0f} MB", ["Way", "Photos a second", "A CPU second"], rows
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
