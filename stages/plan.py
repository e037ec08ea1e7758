import _bootstrap  # noqa: F401

from halftone.core.errors import run_main
from halftone.pipeline.plan import plan

if __name__ == "__main__":
    run_main(plan)
