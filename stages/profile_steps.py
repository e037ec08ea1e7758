import _bootstrap  # noqa: F401

from halftone.core.errors import run_main
from halftone.pipeline.profile import profile

if __name__ == "__main__":
    run_main(profile)
