import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(DVC_NO_ANALYTICS="1", DVC_TEST="1", RAY_USAGE_STATS_ENABLED="0", MPLBACKEND="Agg")
# Tests run side by side, and OpenMP's threads spin when they outnumber the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Ray lowers its workers' priority, and the test beside them would starve them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
os.environ.pop("DVC_ROOT", None)
# Or each of a thousand stages would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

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
            pytest.skip("needs a CUDA device, or the simulated one: PYTHONPATH=tests/card")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    """The folder with cifar10/ and imagenette-160-subset.tgz, whose licences keep them out of Git."""
    if not os.environ.get("HALFTONE_TEST_DATA"):
        pytest.skip("HALFTONE_TEST_DATA is not set")
    return Path(os.environ["HALFTONE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    from tests.support import prepare, small

    return prepare(tmp_path_factory.mktemp("sample"), small())


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    from tests.support import write_photos

    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def photo_data(tmp_path_factory, photos):
    from tests.support import prepare, small

    changes = {
        "dataset": str(photos),
        "data.stored_size": 100,
        "data.storage": "jpeg",
        "data.val_fraction": 0.25,
    }
    return prepare(tmp_path_factory.mktemp("prepared-photos"), small(changes))


def _project(tmp_path, monkeypatch, prepared):
    folder = tmp_path / "project"
    shutil.copytree(prepared, folder / "data/prepared")
    (folder / "custom").mkdir()
    shutil.copy(Path(__file__).with_name("nets.py"), folder / "custom")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch, sample_data):
    """The working folder, with prepared sample data and the tests' custom networks."""
    return _project(tmp_path, monkeypatch, sample_data)


@pytest.fixture
def photo_project(tmp_path, monkeypatch, photo_data):
    return _project(tmp_path, monkeypatch, photo_data)


@pytest.fixture
def dvc_project(tmp_path, fresh_project):
    """A clone of this repository, with small parameters committed."""
    return shutil.copytree(fresh_project, tmp_path / "project")


@pytest.fixture(scope="session")
def fresh_project(tmp_path_factory):
    from benchmarks.workspace import copy_checkout
    from tests.support import run, small, write_params

    folder = copy_checkout(tmp_path_factory.mktemp("fresh") / "project")
    params = small({"dataset": "data/sources/sample.yaml"})
    write_params(folder, params)
    shutil.copy(Path(__file__).with_name("nets.py"), folder / "custom")
    run(folder, "git", "add", "--all")
    run(folder, "git", "commit", "--message=Small parameters")
    # Once for all copies: bytecode and code digests.
    run(folder, sys.executable, "-m", "compileall", "-q", "src")
    run(folder, sys.executable, "stages/plan.py")
    shutil.rmtree(folder / "data/plans")
    return folder


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    """A folder as transformers saves it, with random weights."""
    # Another torch draws other weights from the same seed, and some tests' margins are for these.
    if given := os.environ.get("HALFTONE_TEST_BACKBONE"):
        return Path(given)
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=32, num_hidden_layers=3, num_attention_heads=2, image_size=70, patch_size=14
    )
    model, folder = Dinov2Model(config), tmp_path_factory.mktemp("dinov2")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def photo_model(tmp_path_factory, photo_data):
    """A calibrated model of `photos`, in its project. Tests share it, and must not change it."""
    from tests.support import run_stages, small

    folder = tmp_path_factory.mktemp("trained")
    shutil.copytree(photo_data, folder / "data/prepared")
    changes = {"epochs": 12, "recipes.tiny.image_size": 48, "recipes.tiny.evaluation": {"resize_ratio": 1.14}}
    with chdir(folder):
        run_stages(small(changes), "train@tiny", "evaluate@tiny")
    return folder / "models/tiny"
