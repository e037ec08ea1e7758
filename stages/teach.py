import _bootstrap  # noqa: F401

from halftone.stage import run_stage

if __name__ == "__main__":
    run_stage("teach")
