"""The `halftone` command. Each command imports what it needs, so that the torch-free ones start at once."""

import typer

from halftone.cli import (
    add,
    check,
    export,
    init,
    label,
    predict,
    recipe,
    review,
    run,
    score,
    serve,
    tune,
    upgrade,
)
from halftone.core.errors import run_main

app = typer.Typer(
    help="Train image classifiers with DVC, and tell whether a change is real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (init, add, label, upgrade, check, recipe, run, tune, predict, score, export, serve, review):
    app.command()(getattr(module, module.__name__.rpartition(".")[2]))


def main() -> None:
    run_main(app)
