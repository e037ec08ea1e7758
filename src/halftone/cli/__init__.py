"""The `halftone` command. Each command imports what it needs, so that the torch-free ones start at once."""

import os
import subprocess
import sys
from pathlib import Path

import typer

from halftone.cli import add, check, export, init, predict, recipe, review, run, score, tune, upgrade
from halftone.core.errors import run_main
from halftone.core.files import PACKAGE_DIR

app = typer.Typer(
    help="Train image classifiers with DVC, and tell whether a change is real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (init, add, upgrade, check, recipe, run, tune, predict, score, export, review):
    app.command()(getattr(module, module.__name__.rpartition(".")[2]))


def main() -> None:
    own = Path("src/halftone").resolve()
    has_own_code = (
        own != PACKAGE_DIR and (own / "cli/__init__.py").is_file() and Path("stages/plan.py").is_file()
    )
    # The project's stages run its own src/, so whatever reads their settings and models must too.
    if has_own_code and sys.argv[1:2] not in ([], ["init"], ["upgrade"], ["--help"]):
        start = "import sys; sys.path[0] = sys.argv.pop(1); sys.argv[0] = 'halftone'; "
        start += "from halftone.cli import main; main()"
        command = [sys.executable, "-c", start, str(own.parent), *sys.argv[1:]]
        if os.name == "posix":  # so that a signal reaches the command itself
            os.execv(sys.executable, command)
        run_main(lambda: sys.exit(subprocess.call(command)))
    run_main(app)
