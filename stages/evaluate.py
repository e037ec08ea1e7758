"""Usage: python stages/evaluate.py RUN"""

import sys

import _bootstrap  # noqa: F401

from halftone.core.errors import run_main
from halftone.pipeline.evaluate import evaluate

if __name__ == "__main__":
    run_main(lambda: evaluate(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
