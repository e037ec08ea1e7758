"""`halftone run -j 2` against `dvc repro`, each in a fresh project: python -m benchmarks.side_by_side"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.growth import run
from benchmarks.race import print_table
from benchmarks.workspace import copy_checkout
from halftone.core.params import load_params, yaml_text

COMMANDS = {
    "dvc repro": ("-m", "dvc", "repro"),
    "halftone run -j 2": ("-c", "from halftone.cli import main; main()", "run", "-j", "2"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+")
    options, rows = parser.parse_args(), list[list[object]]()
    for name, arguments in COMMANDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            project = copy_checkout(Path(scratch, "project"))
            if options.variants:
                (project / "params.yaml").write_text(
                    yaml_text(load_params(project / "params.yaml") | {"variants": options.variants})
                )
            seconds, _ = run(project, *arguments)
            run(project, "-m", "dvc", "status", "--quiet")  # which fails unless all is up to date
            rows.append([f"`{name}`", f"{seconds:.0f}"])
    print_table("The whole pipeline", ["Command", "Seconds"], rows)


if __name__ == "__main__":
    main()
