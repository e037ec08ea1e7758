"""Whether a model folder's code may run. Opening someone else's model must not run their program."""

from pathlib import Path

from halftone.config.network import CustomConfig
from halftone.config.recipe import Recipe
from halftone.core.errors import HalftoneError
from halftone.core.files import PACKAGE_DIR
from halftone.models.model_card import CODE_DIR

# The project whose src/ is running. The working folder would not do: it may have come with the model.
OWN_PROJECT = PACKAGE_DIR.parents[1]
_LIBRARIES = ("torchvision.models", "timm.models")


def trusted_code(folder: Path, recipe: Recipe) -> Path:
    """Where to import the network from, without running anything that came with `folder`."""
    code = folder / CODE_DIR
    if not isinstance(recipe.network, CustomConfig):
        return code
    module = recipe.network.factory.partition(":")[0]
    files = [
        path.relative_to(code)
        for path in code.rglob("*")
        if path.is_file() and path.name != ".keep" and "__pycache__" not in path.parts
    ]
    source = Path(*module.split("."))
    if {Path(f"{source}.py"), source / "__init__.py"}.intersection(files):
        if all(_is_in_project(file, (code / file).read_bytes()) for file in files):
            return OWN_PROJECT
    elif not files and module in _LIBRARIES:
        return OWN_PROJECT
    raise HalftoneError(
        f"{folder} has a custom network, and opening it would run {recipe.network.factory}"
        f"{f' from {code}' if files else ''}. If you trust its author, pass --trust-code, or "
        "trust_code=True in Python"
    )


def _is_in_project(file: Path, content: bytes) -> bool:
    return (OWN_PROJECT / file).is_file() and (OWN_PROJECT / file).read_bytes() == content
