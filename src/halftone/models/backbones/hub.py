"""Pretrained weights that lie in a repository of Hugging Face's hub, or in a folder of the same layout."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from halftone.config.network import COMMIT_PATTERN, NetworkConfig, PretrainedConfig
from halftone.core.errors import HalftoneError
from halftone.core.files import json_sha256, keep_compiled_code, scratch_dir, write_cache_file
from halftone.core.inputs import Inputs

CONFIG_FILE = "config.json"
PREPROCESSOR_FILE = "preprocessor_config.json"
README_FILE = "README.md"
WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class Folder:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def find(self, *names: str) -> Path | None:
        return next((self.path / name for name in names if (self.path / name).is_file()), None)


@dataclass(frozen=True)
class Repository:
    name: str
    # A branch, a tag or a commit. Empty for `main`.
    revision: str

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}".removesuffix("@")

    @property
    def is_pinned(self) -> bool:
        return bool(re.match(COMMIT_PATTERN, self.revision))

    def find(self, *names: str) -> Path | None:
        """The first of these that it holds. A commit's file is fetched once, and then needs no network."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        revision = self.revision or None
        for name in names:
            try:
                cached = self.is_pinned and try_to_load_from_cache(self.name, name, revision=revision)
                if isinstance(cached, str):
                    return Path(cached)
                if not cached:  # anything else says that the commit has no such file
                    return Path(hf_hub_download(self.name, name, revision=revision))
            except Exception as error:  # the hub's client raises many kinds
                if not _is_absent(error):
                    raise self._unavailable(error) from None
        return None

    def current_commit(self) -> str:
        """By the hub or, where that cannot be reached, by this machine's cache of it."""
        if (file := self.find(CONFIG_FILE, README_FILE, *WEIGHTS_FILES)) is None:
            raise HalftoneError(f"network.model: {self} on the hub holds no model. Check the name")
        return file.parent.name

    def _unavailable(self, error: Exception) -> HalftoneError:
        from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

        reason = str(error).strip().partition("\n")[0]
        log_in = "log in with `hf auth login`, or set HF_TOKEN"
        if isinstance(error, GatedRepoError):
            advice = f"It is gated: accept its terms at https://huggingface.co/{self.name}, and {log_in}"
        elif _status(error) in (401, 403):
            advice = f"Check the name. For a private or gated repository, {log_in}"
        elif isinstance(error, RevisionNotFoundError):
            advice = f"The repository has no {self.revision}: name another commit after the @"
        else:
            revision = f" --revision {self.revision}" if self.revision else ""
            advice = (
                f"Check the name. Without access to huggingface.co, run `hf download {self.name} --local-dir "
                f"custom/backbone{revision}` on another machine, copy that folder into the project, and set "
                "network.model to custom/backbone"
            )
        return HalftoneError(f"network.model: could not load {self} ({reason}). {advice}")


Source = Folder | Repository


def _status(error: BaseException) -> int | None:
    """The client wraps some of the hub's answers in an error of its own."""
    responses = (getattr(raised, "response", None) for raised in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def _is_absent(error: Exception) -> bool:
    """Only the hub can say so. A file that could not be asked for may well exist, and change the result."""
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    return _status(error) == 404 and not isinstance(error, RepositoryNotFoundError | RevisionNotFoundError)


def local_folder(model: str, root: Path = Path()) -> Path | None:
    folder = root / Path(model.removeprefix("local-dir:")).expanduser()
    if (folder / CONFIG_FILE).is_file():
        return folder
    if model.startswith(("local-dir:", "/", ".", "~", "custom/")) or ("/" in model and folder.is_dir()):
        raise HalftoneError(f"network.model: {folder / CONFIG_FILE} not found")
    return None


def local_files(model: str) -> list[Path]:
    """Those of a folder that decide a result."""
    if (path := local_folder(model)) is None:
        return []
    folder = Folder(path)
    files = path / CONFIG_FILE, folder.find(PREPROCESSOR_FILE), required(folder, WEIGHTS_FILES)
    return [file for file in files if file]


def timm_name(model: str) -> str | None:
    """For a name that timm knows by itself, where its registry stands in for a config.json."""
    name = model.partition("@")[0].removeprefix("timm/")
    return None if "/" in name or model.startswith("local-dir:") or model[0] in ".~" else name


def timm_config(name: str) -> dict[str, Any]:
    """From timm's registry. Cached in a project, since importing timm takes seconds and every plan asks."""
    file = scratch_dir() / "timm" / f"{json_sha256([name, version('timm')])[:16]}.json"
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    keep_compiled_code()
    import timm

    try:
        published = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        published = None
    if published is None:
        raise HalftoneError(f"network.model: timm has no model {name!r}; `timm.list_pretrained()` lists them")
    content = json.dumps(vars(published)).encode()
    if Path("dvc.yaml").is_file():
        write_cache_file(file, content)
    return json.loads(content)


def source_of(network: PretrainedConfig) -> Source | None:
    """None for a timm name whose weights are not wanted, or do not lie on the hub."""
    if folder := local_folder(network.model):
        return Folder(folder)
    name, _, revision = network.model.removeprefix("hf-hub:").removeprefix("hf_hub:").partition("@")
    if known := timm_name(network.model):
        if not network.download:
            return None
        name, _, usual = (timm_config(known)["hf_hub_id"] or "").partition("@")
        if not name and (revision or network.commit):
            raise HalftoneError(f"network.model: {known} has no weights on the hub, so it takes no commit")
        revision = revision or usual
    return Repository(name, network.commit or revision) if name else None


def backbone_files(network: PretrainedConfig) -> list[Path]:
    """All that building the network reads: its weights last, after its config unless timm knows that."""
    if not network.download or (source := source_of(network)) is None:
        return []
    if isinstance(source, Repository) and (known := timm_name(network.model)):
        name = timm_config(known)["hf_hub_filename"]
        safe = name and name.replace("_pytorch_model", "_model").replace(".bin", ".safetensors")
        return [required(source, (safe, name) if name else WEIGHTS_FILES)]
    return [required(source, [CONFIG_FILE]), required(source, WEIGHTS_FILES)]


def with_backbone(inputs: Inputs, network: NetworkConfig) -> Inputs:
    """Adds the hub's files, for workers that may not reach the hub."""
    if not isinstance(network, PretrainedConfig):
        return inputs
    return inputs.replacing("backbone", backbone_files(network))


def required(source: Source, names: Sequence[str]) -> Path:
    if (file := source.find(*names)) is None:
        raise HalftoneError(f"network.model: {source}/{names[0]} not found")
    return file


def read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise HalftoneError(f"network.model: {file} is damaged ({error})") from None
