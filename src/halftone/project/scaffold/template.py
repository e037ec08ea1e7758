"""The files that Halftone puts into a project, by their path there."""

import json
import re
from pathlib import Path

from halftone.config.shipped import SHIPPED_FILE
from halftone.core.files import PACKAGE_DIR
from halftone.core.listed_outputs import PLOTS_DIR, list_file, list_text
from halftone.core.params import editable_yaml, yaml_text
from halftone.data.images.files import is_hidden
from halftone.data.sources.watching import SWITCH_FILE, switch_text
from halftone.project.plan.release import CODE_FILE, pin_text
from halftone.train.diagnostics import PROFILE_DIR

# A wheel carries these beside the package; pyproject.toml lists the same ones.
PACKAGED_TEMPLATE = PACKAGE_DIR.parent / "halftone_template"
IN_EVERY_PROJECT = (
    *(".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitattributes", ".gitignore"),
    *("dvc.yaml", "stages", "custom/README.md", ".github/workflows"),
    *("metrics/live/scores/.gitignore", "metrics/live/curves/.gitignore"),
)
WITH_OWN_CODE = (
    *("CHANGELOG.md", "LICENSE", "Makefile", "README.md", "constraints.txt", "pyproject.toml"),
    *("data/sample", "data/sources", "docs"),
)
PHOTO_RECIPES = ("probe", "finetune")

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
    if not own_code:
        return files | {CODE_FILE.as_posix(): pin_text().encode(), "params.yaml": _photo_params()}
    # Otherwise the project would not install once its owner deleted the sample or the docs.
    manifest = re.sub(rb"(?s)# What `halftone init` copies.*?\n\n", b"", files["pyproject.toml"])
    files |= {"pyproject.toml": manifest, "params.yaml": SHIPPED_FILE.read_bytes()}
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


def _photo_params() -> bytes:
    params = editable_yaml(SHIPPED_FILE.read_bytes())
    params["variants"] = list(PHOTO_RECIPES[:1])
    params["audit"]["enabled"] = True
    for name in set(params["recipes"]) - set(PHOTO_RECIPES):
        del params["recipes"][name]
    # The comments are about the recipes that went, and about docs that the project lacks.
    text = re.sub(r"(?m)^ *#.*\n", "", yaml_text(params))
    return f"# `halftone check` validates this file.\n{text}".encode()
