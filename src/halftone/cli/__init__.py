"""The `halftone` command. Each command imports what it needs, so that the torch-free ones start at once."""

from importlib import import_module

import typer

from halftone.core.errors import run_main

app = typer.Typer(
    help="Train image classifiers with DVC, and tell whether a change is real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
# Each command is the function of that name in the module of that name.
COMMANDS = "init add label upgrade check recipe run tune predict score export serve review"
for name in COMMANDS.split():
    app.command()(getattr(import_module(f"halftone.cli.{name}"), name))


def main() -> None:
    run_main(app)
