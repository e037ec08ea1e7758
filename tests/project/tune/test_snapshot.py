"""The clones in which trials run."""

from pathlib import Path

from dvc.repo import Repo

from halftone.core.params import load_params
from halftone.project.tune.proposals import Proposals
from halftone.project.tune.snapshot import Snapshot
from halftone.project.tune.space import search_space
from tests.support import small


def test_a_clone_keeps_the_local_settings_and_the_link_type(dvc_project, monkeypatch):
    monkeypatch.chdir(dvc_project)
    Path(".dvc/config.local").write_text(
        "[core]\nremote = mine\n[cache]\ntype = symlink\ndir = ../../cache\n"
        "['remote \"mine\"']\nurl = ../../store\n"
    )
    with Repo(str(Snapshot.take(load_params()).clone("trial"))) as clone:
        assert clone.cache.local.cache_types == ["symlink"] and clone.config["core"]["remote"] == "mine"
        assert Path(clone.cache.local_cache_dir) == dvc_project.with_name("cache")
        assert Path(clone.config["remote"]["mine"]["url"]) == dvc_project.with_name("store")


def test_proposals_need_no_symbolic_link(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError("as on Windows without developer mode")

    monkeypatch.setattr("os.symlink", refuse)
    proposals = Proposals(tmp_path / "journal", search_space(small(), "tiny", ["training.lr=log(0.1,1)"]))
    assert 0.1 <= proposals.values(0)["training.lr"] <= 1
