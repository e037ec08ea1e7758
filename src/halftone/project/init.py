"""`halftone init`: a new Git and DVC project with its own copy of the pipeline."""

import re
import shutil
import subprocess
from pathlib import Path

from halftone.core.errors import HalftoneError

PACKAGE_DIR = Path(__file__).resolve().parents[1]
# A wheel carries the project's files here; pyproject.toml lists the same ones.
PACKAGED_TEMPLATE = PACKAGE_DIR.parent / "halftone_template"
TEMPLATE = (
    *(".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitattributes", ".gitignore", ".github/workflows"),
    *("LICENSE", "Makefile", "README.md", "constraints.txt", "dvc.yaml", "params.yaml", "pyproject.toml"),
    *("custom/README.md", "data/sample", "data/sources", "docs", "stages"),
)
_GENERATED = shutil.ignore_patterns("__pycache__")


def init_project(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HalftoneError(f"{folder} is not an empty folder")
    if shutil.which("git") is None:
        raise HalftoneError("git is not installed, and DVC needs it")
    source = PACKAGED_TEMPLATE if PACKAGED_TEMPLATE.is_dir() else PACKAGE_DIR.parents[1]
    for name in TEMPLATE:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (source / name).is_dir():
            shutil.copytree(source / name, folder / name, ignore=_GENERATED)
        else:
            shutil.copyfile(source / name, folder / name)
    shutil.copytree(PACKAGE_DIR, folder / "src/halftone", ignore=_GENERATED)
    # Otherwise the new project would not install once its owner deleted the sample or the docs.
    manifest = folder / "pyproject.toml"
    template_list = r"# What `halftone init` copies.*?\n\n"
    manifest.write_text(re.sub(template_list, "", manifest.read_text("utf-8"), flags=re.DOTALL), "utf-8")

    _git(folder, "init", "--initial-branch=main")
    _git(folder, "add", "--all")
    has_identity = all(_git(folder, "config", key, check=False) for key in ("user.name", "user.email"))
    identity = [] if has_identity else ["-c", "user.name=Halftone", "-c", "user.email=halftone@localhost"]
    _git(folder, *identity, "commit", "--message=Start a Halftone project")
    print(f"Made a project in {folder}. Run `dvc repro` there.")
    if not has_identity:
        print("`dvc exp run` also needs a Git identity: set user.name and user.email with `git config`.")


def _git(folder: Path, *arguments: str, check: bool = True) -> str:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise HalftoneError(f"git failed in {folder}: {done.stderr.strip()}")
    return done.stdout.strip()
