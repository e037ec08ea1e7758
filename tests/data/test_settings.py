import subprocess
from pathlib import Path

import pytest

from halftone.config.data import DataParams
from halftone.core.errors import HalftoneError
from halftone.data.sources.descriptor import load_descriptor
from halftone.data.sources.location import check_dataset
from tests.data.datasets import REPOSITORY, write, write_folders

SAMPLE = str(REPOSITORY / "data/sources/sample.yaml")
SHA256 = "ab" * 32


def check_data_params(params):
    check_dataset(Path(DataParams.read(params).dataset))


@pytest.fixture
def repository(project):
    subprocess.run(["git", "init", "--quiet"], check=True)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"dataset": None}, "dataset: is missing"),
        ({"dataset": "nowhere"}, "dataset: nowhere does not exist"),
        ({"dataset": "~/photos"}, "does not expand ~"),
        ({"dataset": "https://example.invalid/a.zip"}, "not an address"),
        ({"dataset": ".."}, "holds this project"),
        ({"limit": 0}, "limit: should be greater than or equal to 1"),
        ({"data": {"val_fraction": 10}}, r"data\.val_fraction: should be less than 1"),
        ({"data": {"val_fraction": 0.5, "test_fraction": 0.5}}, "add up to less than 1"),
        ({"data": {"on_bad_image": "ignore"}}, r"data\.on_bad_image: should be 'fail' or 'skip'"),
        ({"data": {"val_fracton": 0.1}}, "did you mean 'val_fraction'"),
        ({"data": {"labels_encoding": "klingon"}}, r"data\.labels_encoding: should be an encoding"),
    ],
)
def test_bad_parameters_are_named(project, params, message):
    with pytest.raises(HalftoneError, match=message):
        check_data_params({"dataset": SAMPLE, **params})


@pytest.mark.parametrize("dataset", ["my photos", "my photos/a/000.png"])
@pytest.mark.parametrize("pattern", ["/my photos", "*.png"])
def test_data_in_the_repository_must_be_ignored(repository, dataset, pattern):
    write_folders(Path("my photos"), {"a": 1})
    with pytest.raises(HalftoneError, match=f"add the line /{dataset} to .gitignore"):
        check_data_params({"dataset": dataset})
    write(Path(".gitignore"), pattern)
    assert check_data_params({"dataset": dataset}) is None
    subprocess.run(["git", "add", "--force", dataset], check=True)
    with pytest.raises(HalftoneError, match="git rm -r --cached"):
        check_data_params({"dataset": dataset})


def test_a_temporary_run_guards_the_real_checkout(repository, tmp_path, monkeypatch):
    write_folders(dataset := Path("photos").resolve(), {"a": 1})
    monkeypatch.setenv("DVC_ROOT", str(Path.cwd()))
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir(tmp_path / "copy")
    with pytest.raises(HalftoneError, match="Git does not ignore it"):
        check_data_params({"dataset": str(dataset)})


@pytest.mark.parametrize("dataset", ["link", "link/inner"])
def test_a_link_to_data_outside_must_be_ignored_too(repository, project, photos, dataset):
    write_folders(photos / Path(dataset).relative_to("link"), {"a": 3, "b": 3})
    Path("link").symlink_to(photos)
    write(Path(".gitignore"), "/link/")  # matches only a real folder
    with pytest.raises(HalftoneError, match=r"add the line /link to \.gitignore"):
        project.run(dataset)
    write(Path(".gitignore"), "/link")
    assert project.run(dataset).classes == ["a", "b"]


def test_data_inside_an_output_is_refused(project):
    write_folders(Path("data/fetched/photos"), {"a": 1})
    with pytest.raises(HalftoneError, match="lies in data/fetched, which DVC deletes"):
        check_data_params({"dataset": "data/fetched/photos"})


def test_a_table_is_no_dataset(project, tmp_path):
    with pytest.raises(HalftoneError, match="Give the folder that holds both"):
        check_data_params({"dataset": str(write(tmp_path / "labels.csv", "file,label"))})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("files: [", "not valid YAML"),
        ("url: x", "unknown key 'url'"),
        ("files: [{name: a.zip, sha256: abc, mirrors: [b]}]", r"files\.0\.sha256: should be the 64"),
        (f"files: [{{name: ../a.zip, sha256: {SHA256}, mirrors: [b]}}]", "without folders"),
        (f"files: [{{name: a.zip, sha256: {SHA256}}}]", "give either `mirrors`"),
        (f"files: [{{name: a.zip, sha256: {SHA256}, mirrors: ['s3://b/a']}}]", "should be http"),
        (f"folder: .\nfiles: [{{name: a.zip, sha256: {SHA256}}}]", r"a\.zip, which does not exist"),
    ],
)
def test_bad_descriptors_are_named(project, text, message):
    with pytest.raises(HalftoneError, match=rf"set\.yaml.*{message}"):
        check_data_params({"dataset": str(write(Path("set.yaml"), text))})


def test_a_local_file_with_the_wrong_checksum_is_refused(project):
    write(Path("a.zip"), "other")
    with pytest.raises(HalftoneError, match=rf"wrong checksum: a\.zip .* expects {SHA256}"):
        project.run(write(Path("set.yaml"), f"folder: .\nfiles: [{{name: a.zip, sha256: {SHA256}}}]"))


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "fashion-mnist", "imagenette"])
def test_bundled_descriptors_pin_every_file(name):
    for file in load_descriptor(REPOSITORY / f"data/sources/{name}.yaml").files:
        assert file.size and file.mirrors[0].startswith("https://")
        assert all(mirror.endswith(f"/{file.name}") for mirror in file.mirrors)
