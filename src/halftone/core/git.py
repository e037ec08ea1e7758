"""Running Git."""

import os
import subprocess
from pathlib import Path

from halftone.core.errors import HalftoneError


def try_git(*arguments: str, folder: Path = Path()) -> subprocess.CompletedProcess[bytes]:
    try:
        command = ["git", "--literal-pathspecs", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise HalftoneError("git is not installed, and both DVC and Halftone need it") from None


def git(*arguments: str, folder: Path = Path(), check: bool = True) -> str:
    """Its output, which without `check` is empty after a failure."""
    done = try_git(*arguments, folder=folder)
    if check and done.returncode:
        raise HalftoneError(f"git failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def has_git_identity(folder: Path) -> bool:
    return all(git("config", key, folder=folder, check=False) for key in ("user.name", "user.email"))
