import pytest

from tests.data.datasets import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project as the working folder. Datasets go beside it, in tmp_path."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return Project()


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "my photos"
