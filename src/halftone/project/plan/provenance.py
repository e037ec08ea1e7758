"""Records in Git what the results were made from, and says what a revision has changed since."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from halftone.config.network import PretrainedConfig
from halftone.config.plan import PlannedRun
from halftone.core.errors import HalftoneError
from halftone.core.files import PACKAGE_DIR
from halftone.models.backbones.licences import backbone_of, caution
from halftone.models.backbones.pins import read_pins
from halftone.models.provenance import PINS_FILE, SOURCES_FILE, Pins, Sources
from halftone.project.plan.code_digest import file_digest, imported_files
from halftone.project.plan.release import CODE_FILE
from halftone.project.plan.stages import STAGES
from halftone.review.revisions import Revision

SCORING_STAGES = ("download", "preprocess", "features", "train", "evaluate")
OWN_CODE = Path("src/halftone")
FILES_NAMED = 3


def record_sources(runs: Iterable[PlannedRun]) -> None:
    runs, pins = list(runs), read_pins()
    networks = [run.recipe.network for run in runs if isinstance(run.recipe.network, PretrainedConfig)]
    for text in filter(None, dict.fromkeys(caution(backbone_of(network)) for network in networks)):
        print(f"warning: {text}.", file=sys.stderr)
    # DVC wants this output even where nothing is pinned.
    pins.save(PINS_FILE)
    used = {network.commit for network in networks}
    Sources(
        files={file.as_posix(): file_digest(file) for file in sorted(_project_files(runs))},
        commits={name: commit for name, commit in pins.commits.items() if commit in used},
    ).save(SOURCES_FILE)


def _project_files(runs: list[PlannedRun]) -> Iterator[Path]:
    modules = [STAGES[stage].module for stage in SCORING_STAGES]
    modules += {f"halftone.models.families.{run.recipe.network.name}" for run in runs}
    # CODE_FILE stands for an installed Halftone, which may well lie in the project's .venv.
    has_own_code = OWN_CODE.resolve() == PACKAGE_DIR
    files = set(imported_files(*modules) if has_own_code else ())
    files |= {CODE_FILE, *(Path(f"stages/{name}.py") for name in ("_bootstrap", *SCORING_STAGES))}
    for file in (file for run in runs for file in run.inputs.files()):
        # For weights that were given to `dvc add`, Git has only the .dvc file.
        files |= {file, *(Path(f"{path}.dvc") for path in (file, *file.parents))}
    root = Path.cwd()
    for file in {file.absolute() for file in files}:
        # Links are left out, since Git stores only the name of their target.
        if file.is_file() and file.is_relative_to(root) and file == file.resolve():
            yield file.relative_to(root)


def changes_not_run(revision: Revision) -> list[str]:
    """Edits to its code, to the user's files or to a pin that `plan` has not seen."""
    sources = revision.parsed(Sources, SOURCES_FILE)
    if sources is None:
        return []
    pins = (revision.parsed(Pins, PINS_FILE) or Pins()).commits
    changed = [name for name, digest in sources.files.items() if _differs(revision, Path(name), digest)]
    if not sources.commits.items() <= pins.items():
        changed.append(PINS_FILE.as_posix())
    more = f" and {len(changed) - FILES_NAMED} more files" if len(changed) > FILES_NAMED else ""
    return [f"{', '.join(changed[:FILES_NAMED])}{more} changed since it was trained"] if changed else []


def _differs(revision: Revision, file: Path, digest: str) -> bool:
    if (content := revision.read(file)) is None:
        return file.suffix in (".py", ".dvc")  # anything else may be kept by DVC
    try:
        return file_digest(file, content) != digest
    except HalftoneError:  # no longer valid Python
        return True
