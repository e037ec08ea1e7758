"""Digests of code, blind to comments, docstrings and layout. DVC does not follow imports; this does."""

import ast
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from halftone.core.errors import HalftoneError
from halftone.core.files import PACKAGE_DIR, file_sha256, json_sha256, scratch_dir, write_cache_file

# Part of the key of each cached digest, since it decides the digest.
_THIS_CODE = Path(__file__).read_bytes()


def imported_files(*modules: str, without: Sequence[str] = ()) -> list[Path]:
    """The modules' files and all that they import from the package, at any depth and inside functions too.

    Imports are not followed into the modules and packages of `without`.
    """
    if absent := [module for module in modules if not _file_of(module).is_file()]:
        raise ModuleNotFoundError(absent[0])
    found, seen, waiting = {PACKAGE_DIR / "__init__.py"}, set(modules), list(modules)
    skipped = tuple(f"{name}." for name in without)
    while waiting:
        # A name after `from module import` may be a submodule, and is otherwise no file.
        if (file := _file_of(waiting.pop())).is_file():
            found.add(file)
            imports = set(_read(file.read_bytes(), file)[1]) - seen
            waiting += [name for name in imports if not f"{name}.".startswith(skipped)]
            seen |= imports
    return sorted(found)


def _file_of(module: str) -> Path:
    return Path(f"{PACKAGE_DIR.parent}/{module.replace('.', '/')}.py")


def module_digest(*modules: str, without: Sequence[str] = ()) -> str:
    files = imported_files(*modules, without=without)
    folders = {file.parent for file in files}
    templates = sorted(template for folder in folders for template in folder.glob("[!.]*.jinja"))
    return json_sha256(
        {file.relative_to(PACKAGE_DIR).as_posix(): file_digest(file) for file in files + templates}
    )


def cache_digest(*modules: str, without: Sequence[str] = ()) -> str:
    """Of the code that fills a cache which takes long to fill again.

    It leaves out config/, since the settings' values are in the cache's key, and the plumbing in core/.
    """
    return module_digest(*modules, without=["halftone.config", "halftone.core", *without])


def file_digest(file: Path, content: bytes | None = None) -> str:
    """`content` stands in for the file's, as when another revision has it."""
    if file.suffix == ".py":
        return _read(file.read_bytes() if content is None else content, file)[0]
    return file_sha256(file) if content is None else hashlib.sha256(content).hexdigest()


@cache
def _read(source: bytes, file: Path) -> tuple[str, list[str]]:
    """Its digest, and the names that it imports from the package. Cached on disk for the next stage."""
    kept = scratch_dir() / "digests" / hashlib.sha256(_THIS_CODE + source).hexdigest()
    with suppress(OSError, ValueError):
        digest, imports = json.loads(kept.read_bytes())
        return digest, imports
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise HalftoneError(f"{file} is not valid Python: {error}") from None
    imports = [name for name in _imports(tree) if name.startswith(f"{PACKAGE_DIR.name}.")]
    digest = hashlib.sha256(ascii(_meaning(tree)).encode()).hexdigest()
    if Path("dvc.yaml").is_file():  # `halftone init` runs outside any project
        write_cache_file(kept, json.dumps([digest, imports]).encode())
    return digest, imports


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _meaning(node: Any) -> Any:
    """The syntax tree as lists. `ast.dump` differs between Pythons, in empty fields and f-string parts."""
    if isinstance(node, list):
        return [_meaning(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.JoinedStr):
        return [_meaning(part) for part in node.values if getattr(part, "value", None) != ""]
    if isinstance(node, ast.AST):
        fields = ((name, _meaning(value)) for name, value in ast.iter_fields(node))
        return type(node).__name__, [
            (name, value) for name, value in fields if value is not None and value != []
        ]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
