import shutil
from contextlib import chdir

import pytest

from tests.label.projects import prepare, write_photos


@pytest.fixture(scope="package")
def prepared_flat_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flat")
    truth = write_photos(folder / "photos", 100)
    (folder / "project").mkdir()
    with chdir(folder / "project"):
        prepare(folder / "photos")
    return folder, truth


@pytest.fixture
def flat_folder(prepared_flat_folder):
    return prepared_flat_folder[0] / "photos"


@pytest.fixture
def truth(prepared_flat_folder, tmp_path, monkeypatch):
    """The true class by file. The working folder is a project in which no photo has a label."""
    folder, truth = prepared_flat_folder
    monkeypatch.chdir(shutil.copytree(folder / "project", tmp_path / "project"))
    return truth
