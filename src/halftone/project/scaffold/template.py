"""The files that Halftone puts into a project, by their path there."""

import json
import re
from pathlib import Path
from typing import Any

from halftone.config.schema import default_params
from halftone.core.files import PACKAGE_DIR
from halftone.core.listed_outputs import PLOTS_DIR, list_file, list_text
from halftone.core.params import Params, editable_yaml, yaml_text
from halftone.data.images.files import is_hidden
from halftone.data.sources.watching import SWITCH_FILE, switch_text
from halftone.project.plan.release import CODE_FILE, pin_text
from halftone.train.diagnostics import PROFILE_DIR

# A wheel carries these beside the package; pyproject.toml lists the same ones.
PACKAGED_TEMPLATE = PACKAGE_DIR.parent / "halftone_template"
IN_EVERY_PROJECT = (
    *(".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitattributes", ".gitignore"),
    *("dvc.yaml", "params.yaml", "stages", "custom/README.md", ".github/workflows"),
    *("metrics/live/scores/.gitignore", "metrics/live/curves/.gitignore"),
)
WITH_OWN_CODE = (
    *("CHANGELOG.md", "LICENSE", "Makefile", "README.md", "constraints.txt", "pyproject.toml"),
    *("data/sample", "data/sources", "docs"),
)
SAMPLE_VARIANTS = ["resnext29", "fast_resnet", "resnet50", "vgg16", "proxyless", "speedrun"]

Files = dict[str, bytes]


def template_root() -> Path:
    return PACKAGED_TEMPLATE if PACKAGED_TEMPLATE.is_dir() else PACKAGE_DIR.parents[1]


def template(own_code: bool, prefix: str = "") -> Files:
    """`prefix` is the project's folder within its repository, as `git rev-parse --show-prefix` gives it."""
    names = IN_EVERY_PROJECT + (WITH_OWN_CODE if own_code else ())
    files = {path: content for name in names for path, content in _read(template_root() / name, name).items()}
    files[SWITCH_FILE.as_posix()] = switch_text(watching=not own_code).encode()
    if prefix:
        files[workflow_file(prefix)] = files.pop(workflow_file("")).replace(
            b"PROJECT_DIR: .\n", f"PROJECT_DIR: {json.dumps(prefix.rstrip('/'))}\n".encode()
        )
    files["data/pinned/.gitkeep"] = b""
    files |= {list_file(folder).as_posix(): list_text([]).encode() for folder in (PLOTS_DIR, PROFILE_DIR)}
    values = default_params("data/sources/sample.yaml", SAMPLE_VARIANTS if own_code else ["probe"])
    values["audit"]["enabled"] = not own_code
    files["params.yaml"] = yaml_text(_reset(editable_yaml(files["params.yaml"]), values)).encode()
    if not own_code:
        return files | {CODE_FILE.as_posix(): pin_text().encode()}
    # Otherwise the project would not install once its owner deleted the sample or the docs.
    manifest = re.sub(rb"(?s)# What `halftone init` copies.*?\n\n", b"", files["pyproject.toml"])
    files |= {"pyproject.toml": manifest}
    return files | _read(PACKAGE_DIR, "src/halftone")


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
