"""The files behind a recipe that DVC cannot look up by variant: its network's code and its start weights."""

import importlib.util
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.core.files import file_sha256
from halftone.recipes.network import CustomConfig, ProxylessConfig
from halftone.recipes.proxyless_space import architecture_file, spelled_out
from halftone.recipes.recipe import Recipe

PACKAGE_DIR = Path(__file__).resolve().parents[1]
CUSTOM_DIR = Path("custom")


def with_files_inlined(recipe: Recipe, variant: str) -> Recipe:
    if isinstance(recipe.network, ProxylessConfig):
        return recipe.model_copy(
            update={"network": spelled_out(recipe.network, f"recipes.{variant}.network")}
        )
    return recipe


def custom_code(recipe: Recipe) -> list[Path]:
    """The project's own files that hold a custom network: its module, or its whole top-level package."""
    if not isinstance(recipe.network, CustomConfig):
        return []
    module = recipe.network.factory.partition(":")[0]
    top = module.partition(".")[0]
    path = Path(*module.split("."))
    if path.with_suffix(".py").is_file() or (path / "__init__.py").is_file():
        return sorted(Path(top).rglob("*.py")) if Path(top).is_dir() else [Path(f"{top}.py")]
    if Path(top).is_dir() or importlib.util.find_spec(top) is None:
        raise HalftoneError(f"network.factory: {module} is neither {path}.py nor an installed module")
    return []


def start_weights(recipe: Recipe) -> Path | None:
    if recipe.init.start_from is None:
        return None
    path = Path(recipe.init.start_from).expanduser()
    if Path("models").resolve() in path.resolve().parents:
        raise HalftoneError(
            f"init.start_from: DVC deletes {path} when it retrains; use a copy in {CUSTOM_DIR}/"
        )
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise HalftoneError(
            f"init.start_from: {path} not found; give a model folder, .pt or .safetensors file"
        )
    return path


def user_files(recipe: Recipe) -> list[Path]:
    architecture = architecture_file(recipe.network) if isinstance(recipe.network, ProxylessConfig) else None
    return [path for path in (*custom_code(recipe), start_weights(recipe), architecture) if path]


def source_hashes(recipe: Recipe, variant: str) -> dict[str, str]:
    """Checks that every file the recipe names is there and sound, and hashes it."""
    with_files_inlined(recipe, variant)
    try:
        files = {path.as_posix(): path for path in user_files(recipe)}
    except HalftoneError as error:
        raise HalftoneError(f"recipes.{variant}.{error}") from None
    network = f"networks/{recipe.network.name}.py"
    return {name: file_sha256(path) for name, path in {network: PACKAGE_DIR / network, **files}.items()}
