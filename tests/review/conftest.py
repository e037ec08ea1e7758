import os

import pytest

from tests.review.project import commit, git, set_params, train


@pytest.fixture
def project(tmp_path, monkeypatch, request):
    """The current folder is a committed baseline: the repository's root, or the sub-folder given as param."""
    root = tmp_path / "repository" / getattr(request, "param", "")
    root.mkdir(parents=True)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    git("init", "--quiet", "--initial-branch=main", tmp_path / "repository")
    monkeypatch.chdir(root)
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.invalid")
    set_params()
    train()
    commit()
    return root
