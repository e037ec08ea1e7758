"""`stages/code.yaml` names the code that `plan` depends on: src/, or an installed release's digest."""

from pathlib import Path

from halftone.core.files import PACKAGE_DIR, json_sha256
from halftone.core.params import load_params
from halftone.project.plan.code_digest import file_digest

CODE_FILE = Path("stages/code.yaml")


def package_digest() -> str:
    files = [file for suffix in ("py", "jinja", "yaml") for file in PACKAGE_DIR.rglob(f"[!.]*.{suffix}")]
    return json_sha256({file.relative_to(PACKAGE_DIR).as_posix(): file_digest(file) for file in files})


def pin_text() -> str:
    return (
        "# DVC cannot watch the installed Halftone, so `plan` watches this. `halftone upgrade` rewrites it.\n"
        f"code: {CODE_FILE.as_posix()}\ndigest: '{package_digest()}'\n"
    )


def pinned_to_another_release() -> bool:
    pinned = load_params(CODE_FILE).get("digest") if CODE_FILE.is_file() else None
    return pinned is not None and pinned != package_digest()
