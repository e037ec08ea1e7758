"""Usage: python stages/train.py RUN"""

import sys

import _bootstrap  # noqa: F401

from halftone.core.errors import run_main
from halftone.launching.launch import launch

if __name__ == "__main__":
    run_main(lambda: launch(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
