"""The files behind a recipe that DVC cannot look up by variant: its network's code and its start weights."""

import importlib.util
from pathlib import Path

from halftone.config.network import CustomConfig, PretrainedConfig, ProxylessConfig
from halftone.config.plan import PlannedRun, RunPlan
from halftone.config.proxyless_space import architecture_file, spelled_out
from halftone.config.recipe import Recipe
from halftone.core.errors import HalftoneError
from halftone.core.inputs import Inputs
from halftone.core.outputs import output_holding
from halftone.models.backbones import hub, published
from halftone.models.model_card import CARD_FILE
from halftone.project.plan.code_digest import file_digest, module_digest

CUSTOM_DIR = Path("custom")


def with_sources(plan: RunPlan, variant: str) -> PlannedRun:
    """Checks that every file the recipe names is there and sound."""
    recipe = plan.recipe
    if isinstance(recipe.network, ProxylessConfig):
        network = spelled_out(recipe.network, f"recipes.{variant}.network")
        recipe = recipe.model_copy(update={"network": network})
    try:
        if recipe.network.name == "pretrained":
            recipe = published.spelled_out(recipe)
        inputs, sources = named_inputs(plan.recipe), source_digests(plan.recipe)
        return PlannedRun(plan=plan, recipe=recipe, inputs=inputs, sources=sources)
    except HalftoneError as error:
        raise HalftoneError(f"recipes.{variant}.{error}") from None


def custom_code(recipe: Recipe) -> list[Path]:
    """The project's own files that hold a custom network: its module, or its whole top-level package."""
    if not isinstance(recipe.network, CustomConfig):
        return []
    module = recipe.network.factory.partition(":")[0]
    top = module.partition(".")[0]
    path = Path(*module.split("."))
    if path.with_suffix(".py").is_file() or (path / "__init__.py").is_file():
        files = sorted(Path(top).rglob("*.py")) if Path(top).is_dir() else [Path(f"{top}.py")]
        return [file for file in files if not any(part.startswith(".") for part in file.parts)]
    if Path(top).is_dir() or importlib.util.find_spec(top) is None:
        raise HalftoneError(f"network.factory: {module} is neither {path}.py nor an installed module")
    return []


def start_files(recipe: Recipe) -> list[Path]:
    """The weights to start from, and their model card, whose classes decide whether the head is kept."""
    if recipe.init.start_from is None:
        return []
    path = Path(recipe.init.start_from).expanduser()
    if output_holding(path, Path.cwd().resolve()):
        raise HalftoneError(
            f"init.start_from: DVC deletes {path} when it retrains; use a copy in {CUSTOM_DIR}/"
        )
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise HalftoneError(
            f"init.start_from: {path} not found; give a model folder, .pt or .safetensors file"
        )
    return [file for file in (path, path.with_name(CARD_FILE)) if file.is_file()]


def named_inputs(recipe: Recipe) -> Inputs:
    """The user's files that the recipe names. A backbone on the hub is pinned by its commit instead."""
    network = recipe.network
    architecture = architecture_file(network) if isinstance(network, ProxylessConfig) else None
    roles = {
        "code": custom_code(recipe),
        "start": start_files(recipe),
        "architecture": [architecture] if architecture else [],
        "backbone": hub.local_files(network.model) if isinstance(network, PretrainedConfig) else [],
    }
    return Inputs({role: files for role, files in roles.items() if files})


def source_digests(recipe: Recipe) -> dict[str, str]:
    family, files = f"halftone.models.families.{recipe.network.name}", named_inputs(recipe).files()
    return {family: module_digest(family)} | {path.as_posix(): file_digest(path) for path in files}
