import shutil
import subprocess
import sys
from pathlib import Path

from halftone.data.data_report import DATA_REPORT_FILE, DataReport
from tests.data.datasets import REPOSITORY, encoded, picture, snapshot, write, write_folders


def run_stage(name):
    command = [sys.executable, "-X", "importtime", str(REPOSITORY / f"stages/{name}.py")]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_sample_is_prepared_without_heavy_libraries(project):
    for folder in ("data/sample", "data/sources"):
        shutil.copytree(REPOSITORY / folder, folder)
    assert sum(map(len, snapshot("data/sample").values())) <= 5_000_000
    project.configure("data/sources/sample.yaml")
    for stage in ("download", "preprocess"):
        result = run_stage(stage)
        assert result.returncode == 0, result.stderr
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "numpy" in imported
        assert not imported & {"torch", "pandas", "pyarrow", "requests"}
    report = DataReport.load(DATA_REPORT_FILE)
    assert report.class_counts == {"train": [540] * 10, "val": [60] * 10, "test": [200] * 10}
    assert report.classes[project.split("test").labels[0]] == "Ankle boot"
    assert list(snapshot("data/fetched")) == ["manifest.json"]
    assert str(Path.cwd()) not in Path("data/fetched/manifest.json").read_text()


def test_bad_input_gives_one_message_and_no_traceback(project):
    project.configure("nowhere")
    result = run_stage("download")
    assert result.returncode == 1
    assert "error: dataset: nowhere does not exist" in result.stderr
    assert "Traceback" not in result.stderr


def test_names_survive_a_terminal_that_cannot_show_them(project, photos, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    write_folders(photos, {"猫": 3, "犬": 3})
    project.configure(photos)
    assert [run_stage(stage).returncode for stage in ("download", "preprocess")] == [0, 0]
    assert DataReport.load(DATA_REPORT_FILE).classes == ["犬", "猫"]


def test_the_manifest_follows_content_not_time(project, photos):
    def manifest():
        project.download()
        return snapshot("data/fetched")

    write_folders(photos, {"a": 2})
    project.configure(photos)
    before = manifest()
    write_folders(photos, {"a": 2})
    assert manifest() == before
    write(photos / "a/000.png", encoded(picture("other")))
    assert manifest() != before
