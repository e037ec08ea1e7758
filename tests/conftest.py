import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(DVC_NO_ANALYTICS="1", DVC_TEST="1", RAY_USAGE_STATS_ENABLED="0", MPLBACKEND="Agg")
# Tests run side by side, and OpenMP's threads spin when they outnumber the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("DVC_ROOT", None)

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    """The folder with cifar10/ and imagenette-160-subset.tgz, whose licences keep them out of Git."""
    if not os.environ.get("HALFTONE_TEST_DATA"):
        pytest.skip("HALFTONE_TEST_DATA is not set")
    return Path(os.environ["HALFTONE_TEST_DATA"]).resolve()
