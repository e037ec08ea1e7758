"""What six typical edits rerun, through real DVC, in a project with a probe and the audit."""

import csv
import re

import pytest

from tests.project.pipeline.driving import append, change
from tests.support import run, with_backbone, write_params

# `watch` always runs, and is left out. * marks a stage that imports torch. `teach` and `profile` are idle.
RERUNS = {
    "a corrected label": "plan download preprocess features audit teach train@probe evaluate@probe "
    "profile plot",
    "a change to the report": "plan plot",
    # `plot` records which code the scores came from, for `halftone review`.
    "a new label format": "plan preprocess plot",
    "a new metric": "plan teach train@probe evaluate@probe profile plot",
    "a new augmentation": "plan features teach train@probe evaluate@probe profile plot",
    "a learning rate": "plan train@finetune* evaluate@finetune* plot",
}


def replace(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new, 1))


def cached_work(project):
    """Each decoded photo and each computed part of a feature table, with the time that it was written."""
    files = [file for name in ("decoded", "features") for file in (project / ".work" / name).rglob("*.*")]
    # copies.json is the result of the search for copies, which reads no photo again.
    return {file: file.stat().st_mtime_ns for file in files if file.name != "copies.json"}


def rerun(project):
    output = run(
        project, "dvc", "repro", env={"PYTHONPROFILEIMPORTTIME": "1", "PYTHONUNBUFFERED": "1"}
    ).stdout
    parts = re.split(r"Running stage '(.+?)'", output)
    logs = {name: log for name, log in zip(parts[1::2], parts[2::2], strict=True) if name != "watch@inputs"}
    return {f"{name}*" if re.search(r"\| +torch\n", log) else name for name, log in logs.items()}


@pytest.mark.slow
def test_small_edits_rerun_little_and_neither_decode_nor_compute_features(dvc_project, photos, tiny_dinov2):
    project, code, seen = dvc_project, dvc_project / "src/halftone", []
    (corrections := project / "corrections.csv").write_text("file,label\n")
    changes = {"audit.enabled": True, "data.corrections": corrections.name}
    write_params(project, with_backbone(tiny_dinov2, photos, changes))
    assert {"features*", "train@probe*", "audit", "plot"} <= rerun(project)
    cached = cached_work(project)
    assert len(cached) > 57

    with (project / "metrics/audit/files.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["split"], row["label"]) == ("train", "green [b]")]
    append(corrections, f"{rows[0]['file']},blue $x$")
    seen.append(rerun(project))

    append(code / "report/report.html.jinja", "<!-- edited -->")
    seen.append(rerun(project))

    append(code / "data/tables/formats.py", 'TABLE_READERS[".tab"] = read_delimited')
    seen.append(rerun(project))

    entry = '"plain": Metric("plain", lambda labels, answers: float((labels == answers).mean())),'
    replace(code / "metrics.py", "\nMETRICS = {", "\nMETRICS = {" + entry)
    seen.append(rerun(project))

    replace(code / "config/recipe.py", "\n    flip_vertical:", "\n    blur: float = 0.0\n    flip_vertical:")
    append(code / "data/loader/distortions.py", "class Blur(Erase):\n    stream = 99")
    seen.append(rerun(project))

    change(project, {"variants": ["probe", "finetune"], "recipes.finetune.epochs": 2})
    rerun(project)
    change(project, {"recipes.finetune.optimizer.lr": 0.001})
    seen.append(rerun(project))

    assert dict(zip(RERUNS, seen, strict=True)) == {edit: set(text.split()) for edit, text in RERUNS.items()}
    assert cached_work(project) == cached
