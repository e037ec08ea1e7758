"""Driving a project through real DVC."""

import json
import re

from halftone.core.params import load_params
from tests.support import params_with, run, write_params


def stages_run(project, *command, env=None):
    shown = run(project, "dvc", *command, env=env).stdout
    assert not re.findall(r"WARNING: '.*' is empty", shown)
    return re.findall(r"Running stage '(.+?)'", shown)


def trained(project, *command, env=None):
    return [name for name in stages_run(project, *command, env=env) if name.startswith("train")]


def change(project, changes):
    write_params(project, params_with(changes, load_params(project / "params.yaml")))


def append(path, line="EDITED = True"):
    path.write_text(path.read_text() + line + "\n")


def commit(project):
    run(project, "git", "config", "user.name", "Test")
    run(project, "git", "config", "user.email", "test@example.com")
    run(project, "git", "add", "--all")
    run(project, "git", "commit", "--allow-empty", "--message=Results")


def summary(project):
    return json.loads((project / "metrics/summary.json").read_text())


def card(project, name="tiny"):
    return json.loads((project / "models" / name / "model.json").read_text())
