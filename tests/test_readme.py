"""The README's walk for one's own photos runs as typed, with the real backbones."""

import re
import signal
import tarfile
from pathlib import Path

import pytest
import requests
from huggingface_hub.constants import HF_HOME

from tests.project.scaffold.test_init import install
from tests.support import ROOT, run, server

PHOTOS_A_CLASS, CLASSES, BATCHES = 40, 4, 3


def flat_folder(archive, folder):
    """Returns each photo's class, which stands in for a person."""
    truth = {}
    folder.mkdir()
    with tarfile.open(archive) as photos:
        for member in filter(tarfile.TarInfo.isfile, photos):
            name, label = Path(member.name).name, Path(member.name).parent.name
            if len({*truth.values(), label}) <= CLASSES and [*truth.values()].count(label) < PHOTOS_A_CLASS:
                (folder / name).write_bytes(photos.extractfile(member).read())
                truth[name] = label
    return truth


def until_ctrl_c(project, line, env):
    return server(project, "bash", "-c", f"exec {line}", env=env, stop=signal.SIGINT)


@pytest.mark.slow
@pytest.mark.long
def test_the_walk_from_unlabelled_photos_to_a_served_file(tmp_path, real_data):
    walk = re.search(r"(?s)## Your own photos.*?```sh\n(.*?)```", (ROOT / "README.md").read_text())[1]
    pip, init, label, *training, serve = walk.splitlines()
    env = install(re.search(r"'\.(.*?)'", pip).expand(rf"{ROOT}\1"), home := tmp_path / "home")
    env |= {"HF_HOME": HF_HOME, "BROWSER": "true"}
    truth = flat_folder(real_data / "imagenette-160-subset.tgz", home / "photos")
    project = Path(run(home, "bash", "-ec", f"{init}\npwd", env=env).stdout.splitlines()[-1])
    run(project, "git", "config", "--global", "user.name", "Test", env=env)
    run(project, "git", "config", "--global", "user.email", "test@example.org", env=env)

    with until_ctrl_c(project, label, env) as page:
        address = page.address
        for _ in range(BATCHES):
            sections = requests.post(f"{address}api/page", json={"view": "label"}).json()["sections"]
            files = [card["file"] for section in sections for card in section["cards"]]
            answers = [{"file": file, "action": "label", "labels": [truth[file]]} for file in files]
            requests.post(
                f"{address}api/answers", json={"view": "label", "answers": answers}
            ).raise_for_status()
    run(project, "bash", "-ec", "\n".join(training), env=env)

    assert (project / "exports/model.onnx").stat().st_size <= 12e6
    unlabelled = [file for file in truth if file not in (project / "corrections.csv").read_text()]
    with until_ctrl_c(project, serve, env) as served:
        files = [("files", (file, (home / "photos" / file).read_bytes())) for file in unlabelled]
        answers = requests.post(f"{served.address}predict", files=files).json()
    assert len(answers) == CLASSES * PHOTOS_A_CLASS - 32 * BATCHES
    assert sum(answer["label"] == truth[answer["path"]] for answer in answers) >= 0.9 * len(answers)
