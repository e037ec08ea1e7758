"""The files that a network is built from, for machines that share no disk with the project."""

from pathlib import Path

from halftone.config.network import NetworkConfig, PretrainedConfig
from halftone.models.backbones.hub import SENT_DIR, backbone_files


def weight_files(network: NetworkConfig, start_weights: Path | None) -> dict[str, Path]:
    """What a node needs to build the network, by its place there."""
    files: dict[str, Path] = {}
    if isinstance(network, PretrainedConfig):
        files |= {f"code/{SENT_DIR}/{file.name}": file for file in backbone_files(network)}
    if start_weights:
        beside = start_weights.with_name("model.json")
        files |= {f"start/{file.name}": file for file in (start_weights, beside) if file.is_file()}
    return files
