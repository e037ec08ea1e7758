"""Pretrained weights that lie in a repository of Hugging Face's hub, or in a folder of the same layout."""

import json
from pathlib import Path
from typing import Any

from halftone.core.errors import HalftoneError

CONFIG_FILE = "config.json"
WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")


def local_folder(model: str, root: Path = Path()) -> Path | None:
    folder = root / Path(model.removeprefix("local-dir:")).expanduser()
    if (folder / CONFIG_FILE).is_file():
        return folder
    if model.startswith(("local-dir:", "/", ".", "~", "custom/")) or ("/" in model and folder.is_dir()):
        raise HalftoneError(f"network.model: {folder / CONFIG_FILE} not found")
    return None


def local_files(model: str, root: Path = Path()) -> list[Path]:
    if (folder := local_folder(model, root)) is None:
        return []
    if not (weights := [folder / name for name in WEIGHTS_FILES if (folder / name).is_file()]):
        raise HalftoneError(f"network.model: {folder / WEIGHTS_FILES[0]} not found")
    return [folder / CONFIG_FILE, weights[0]]


def repository(model: str) -> str | None:
    """None for a name that timm knows by itself."""
    name = model.removeprefix("hf-hub:").removeprefix("hf_hub:")
    return name if "/" in model.removeprefix("timm/") else None


def model_file(model: str, name: str, root: Path = Path()) -> Path:
    """From the hub only once: a later run needs no network, and gets the same weights."""
    if folder := local_folder(model, root):
        return folder / name
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repo, _, revision = str(repository(model)).partition("@")
    try:
        cached = try_to_load_from_cache(repo, name, revision=revision or None)
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(repo, name, revision=revision or None)
        )
    except Exception as error:  # the hub's client raises many kinds
        raise not_loaded(model, error) from None


def weights_file(model: str, root: Path) -> Path:
    files = local_files(model, root)
    return files[-1] if files else model_file(model, WEIGHTS_FILES[0], root)


def read_config(model: str, root: Path = Path()) -> dict[str, Any] | None:
    """None for a name that timm knows by itself."""
    if not (local_folder(model, root) or repository(model)):
        return None
    try:
        return dict(json.loads(model_file(model, CONFIG_FILE, root).read_bytes()))
    except (ValueError, TypeError) as error:
        raise HalftoneError(f"network.model: the {CONFIG_FILE} of {model} is damaged ({error})") from None


def not_loaded(model: str, error: Exception) -> HalftoneError:
    reason = str(error).strip().partition("\n")[0]
    repo = repository(model) or f"timm/{model.removeprefix('timm/')}"
    return HalftoneError(
        f"network.model: could not load {model} ({reason}). Check the name. Without access to "
        f"huggingface.co, run `hf download {repo} --local-dir custom/backbone` on another machine, copy "
        "that folder into the project, and set network.model to custom/backbone"
    )
