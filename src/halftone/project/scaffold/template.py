"""The files that Halftone puts into a project, by their path there."""

import json
import re
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from halftone.config.schema import default_params
from halftone.core.files import PACKAGE_DIR, text_checksum
from halftone.core.listed_outputs import PLOTS_DIR, list_file, list_text
from halftone.core.params import Params, editable_yaml, yaml_text
from halftone.core.versioned import Versioned
from halftone.data.images.files import is_hidden
from halftone.data.sources.watching import SWITCH_FILE, switch_text
from halftone.project.plan.release import CODE_FILE, pin_text
from halftone.project.scaffold.stages import stage_digests
from halftone.train.diagnostics import PROFILE_DIR

# A wheel carries these beside the package; pyproject.toml lists the same ones.
PACKAGED_TEMPLATE = PACKAGE_DIR.parent / "halftone_template"
TEMPLATE_PATHS = (
    *(".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitattributes", ".gitignore"),
    *("dvc.yaml", "params.yaml", "stages", "custom/README.md", ".github/workflows"),
    *("metrics/live/scores/.gitignore", "metrics/live/curves/.gitignore"),
)
ORIGIN_FILE = Path(".halftone.json")
# The first release left no such file in its projects.
FIRST_RELEASE = Path(__file__).with_name("origin-0.1.0.json")

Files = dict[str, bytes]


class Origin(Versioned):
    """Checksums of what Halftone put into a project, by which an upgrade tells what the user edited."""

    VERSION = 2  # Version 1 also had `own_code` and `recipes`.

    release: str
    stages: dict[str, str]
    files: dict[str, str]

    @classmethod
    def of(cls, files: Files) -> Self:
        return cls(
            release=metadata.version("halftone-pipeline"),
            stages=stage_digests(files["dvc.yaml"].decode()),
            files={name: text_checksum(content) for name, content in sorted(files.items())},
        )


def template_root() -> Path:
    return PACKAGED_TEMPLATE if PACKAGED_TEMPLATE.is_dir() else PACKAGE_DIR.parents[1]


def template(prefix: str = "") -> Files:
    """`prefix` is the project's folder within its repository, as `git rev-parse --show-prefix` gives it."""
    root = template_root()
    files = {path: content for name in TEMPLATE_PATHS for path, content in _read(root / name, name).items()}
    params = _reset(editable_yaml(files["params.yaml"]), default_params("data/photos", ["probe"]))
    files["params.yaml"] = yaml_text(params).encode()
    files[CODE_FILE.as_posix()] = pin_text().encode()
    files[SWITCH_FILE.as_posix()] = switch_text(watching=True).encode()
    if prefix:
        files[workflow_file(prefix)] = files.pop(workflow_file("")).replace(
            b"PROJECT_DIR: .\n", f"PROJECT_DIR: {json.dumps(prefix.rstrip('/'))}\n".encode()
        )
    files["data/pinned/.gitkeep"] = b""
    for folder in (PLOTS_DIR, PROFILE_DIR):
        files[list_file(folder).as_posix()] = list_text([]).encode()
    return files


def workflow_file(prefix: str) -> str:
    """GitHub looks for workflows only at the top of a repository."""
    name = re.sub(r"\W+", "-", f"review/{prefix}").rstrip("-")
    return f"{'../' * prefix.count('/')}.github/workflows/{name}.yml"


def _read(source: Path, name: str) -> Files:
    inside = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    return {
        Path(name, path).as_posix(): (source / path).read_bytes()
        for path in ([Path()] if source.is_file() else inside)
        if not any(map(is_hidden, path.parts))
    }


def _reset(block: Any, values: Params) -> Any:
    """Keeps the keys and comments of the checkout's params.yaml, but no value that a `-S` has left there."""
    for key in list(block):
        if key not in values:
            del block[key]
        elif isinstance(block[key], dict) and values[key]:
            _reset(block[key], values[key])
        elif block[key] != values[key]:
            block[key] = values[key]
    return block
