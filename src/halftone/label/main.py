"""Starts `halftone label`: checks the project, runs the stages that it needs, and opens the session."""

import os
import subprocess
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from halftone.config.data import DataParams
from halftone.core.errors import HalftoneError
from halftone.core.params import load_params
from halftone.label.session import Session


def corrections_path() -> Path:
    if not (name := DataParams.read(load_params()).data.corrections):
        raise HalftoneError(
            "answers go into the corrections file, and this project has none. Make corrections.csv with the "
            "line `file,label`, and set data.corrections to it in params.yaml"
        )
    return Path(name)


def open_session() -> Session:
    corrections = corrections_path()
    run_stages()
    return Session(corrections)


def run_stages() -> None:
    # The stages call `python`, which must be this one.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "features"]
    if subprocess.run(command, env={**os.environ, "PATH": path}, stdout=sys.stderr).returncode:
        raise HalftoneError("`dvc repro features` failed, for the cause above. Fix that, and run this again")


def serve_page(port: int, browser: bool) -> None:
    from halftone.core.web import address, listen, serve
    from halftone.label.server import label_app

    with listen(port) as listener:
        session = open_session()
        # Refuses a file that answers cannot be added to, and fits the first head.
        session.logits(session.labels_and_rows([])[0])
        print(f"Labelling at {address(listener)}")
        print(f"Each answer is saved in {session.file.path} at once. Stop with Ctrl-C.", flush=True)
        if browser:  # in a thread, since a text-mode browser returns only when it is closed
            threading.Thread(target=webbrowser.open, args=[address(listener)], daemon=True).start()
        with suppress(KeyboardInterrupt):
            serve(label_app(session), listener)
    print(f"\n{session.labels().labelled.sum():,} photos have a label. Run `dvc repro` to train on them.")
