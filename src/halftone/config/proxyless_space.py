"""The ProxylessNAS search space: its published networks, and the JSON files that NNI exports."""

import json
from pathlib import Path

from halftone.config.network import ProxylessConfig, ProxylessWidths
from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice

# (kernel, expansion) by NNI's candidate index; the index after the last skips the slot.
CANDIDATES = [(3, 3), (3, 6), (5, 3), (5, 6), (7, 3), (7, 6)]
SKIP = len(CANDIDATES)
STAGE_STRIDES = [2, 2, 2, 1, 2, 1]
SLOTS = {f"s{stage}_c{cell}": (stage, cell) for stage in range(6) for cell in range(4 if stage < 5 else 1)}

# One candidate index a slot, one group a stage.
_CHOICES = {
    "mobile": "2066 4022 5222 3222 5544 5",
    "mobile_14": "2066 4022 5222 3222 5544 5",
    "gpu": "2666 4660 5662 3602 5553 5",
    "cpu": "1000 1002 1660 3000 3220 3",
}
_WIDTHS = {
    "mobile": ProxylessWidths(stem=32, first_block=16, stages=[32, 40, 80, 96, 192, 320], head=1280),
    "mobile_14": ProxylessWidths(stem=48, first_block=24, stages=[40, 56, 112, 136, 256, 448], head=1792),
    "gpu": ProxylessWidths(stem=40, first_block=24, stages=[32, 56, 112, 128, 256, 432], head=1728),
    "cpu": ProxylessWidths(stem=40, first_block=24, stages=[32, 48, 88, 104, 216, 360], head=1432),
    "nni": ProxylessWidths(stem=32, first_block=16, stages=[24, 40, 80, 96, 192, 320], head=1280),
}


def spelled_out(config: ProxylessConfig, key: str) -> ProxylessConfig:
    """The config with its choices and widths inline, so that a saved model needs no other file."""
    architecture, widths = config.architecture, config.widths
    if isinstance(architecture, dict):
        choices = _checked(architecture, f"{key}.architecture")
    elif architecture in _CHOICES:
        choices = dict(zip(SLOTS, map(int, _CHOICES[architecture].replace(" ", "")), strict=True))
        widths = widths or architecture
    else:
        choices = _checked(_read_export(Path(architecture).expanduser(), key), architecture)
    widths = widths or "nni"
    if isinstance(widths, str):
        if widths not in _WIDTHS:
            raise HalftoneError(f"{key}.widths: {unknown_choice('widths', widths, list(_WIDTHS))}")
        widths = _WIDTHS[widths]
    return config.model_copy(update={"architecture": choices, "widths": widths})


def architecture_file(config: ProxylessConfig) -> Path | None:
    if isinstance(config.architecture, str) and config.architecture not in _CHOICES:
        return Path(config.architecture).expanduser()
    return None


def _read_export(path: Path, key: str) -> object:
    if not path.is_file():
        raise HalftoneError(f"{key}.architecture: {path} is neither a file nor one of {', '.join(_CHOICES)}")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise HalftoneError(f"{path} is not valid JSON: {error}") from None


def _checked(export: object, source: str) -> dict[str, int]:
    if not isinstance(export, dict):
        raise HalftoneError(f"{source} must be a JSON object with the keys s0_c0 to s5_c0")
    for problem, keys in (
        ("lacks", SLOTS.keys() - export.keys()),
        ("has unknown", export.keys() - SLOTS.keys()),
    ):
        if keys:
            raise HalftoneError(f"{source} {problem} slots: {', '.join(sorted(keys))}")
    choices = {}
    for slot, (_, cell) in SLOTS.items():
        choice, count = export[slot], SKIP + (cell > 0)
        # NNI 1.x writes a one-hot list, 2.x the index.
        if isinstance(choice, list) and len(choice) == count == choice.count(False) + 1 and True in choice:
            choice = choice.index(True)
        if type(choice) is not int or not 0 <= choice < count:
            raise HalftoneError(
                f"{source}: {slot} must be an index from 0 to {count - 1}, or a one-hot list of {count} "
                f"(got {export[slot]!r})"
            )
        choices[slot] = choice
    return choices
