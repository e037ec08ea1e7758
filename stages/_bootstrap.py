"""Imported first by every stage, so that --temp and --queue runs use their own copy of src/."""

import atexit
import gc
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

# Read when torch loads. Huge pages make large tensors cheaper to fault in and to walk.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# OpenMP's idle threads would spin for milliseconds, on cores that the loader processes need.
os.environ.setdefault("GOMP_SPINCOUNT", "20000")
# So would those of NumPy's OpenBLAS. This is the logarithm of a number of cycles.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")

# Importing torch makes a million lasting objects, and the collector would walk them again and again.
gc.set_threshold(10_000)
atexit.register(gc.freeze)
