"""The jobs, in order of worth. Each is one contender in a process of its own, alone on the card."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# A call ends this long after its start, which leaves a margin to ten minutes.
CALL_SECONDS = 560
# The first job of a call that needs the data pays for preparing it.
SECONDS_TO_PREPARE = {"photos": 60, "cifar": 30}
HIVERGE = "cifar10_speedrun"
# Methods of benchmarks.peers.Peer, by the last part of a job's name.
PEERS = {"plain": "plain_loop", "expert": "expert_loop", "expert-compiled": "expert_compiled"}
CIFAR_RECIPES = ("resnet50", "speedrun", "resnext29", "vgg16", "fast_resnet", "proxyless")
_BACKBONE = {"model": "vit_small_patch14_dinov2", "download": False}


@dataclass(frozen=True)
class Job:
    # The jobs of one table share the part before the slash.
    name: str
    # An estimate for an H100 with 16 cores.
    seconds: float
    contender: str
    data: str | None = None
    variant: str = ""
    changes: dict[str, Any] = field(default_factory=dict)
    script: str | None = None

    @property
    def table(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_peer(self) -> bool:
        return not self.contender.startswith("halftone")


def jobs(records: list[Path], every_recipe: bool = False) -> list[Job]:
    """The three targets come first. `every_recipe` adds about an hour."""
    scripts = [Job(f"record/{path.stem}", 270, "script", "cifar", script=str(path)) for path in records]
    record = {"precision": "fp16", "runtime.compile": True}
    listed = [
        Job("tests", 150, "pytest"),
        _photos("streamed", 120, "halftone"),
        _photos("synthetic", 60, "halftone_synthetic"),
        _photos("fp32", 120, "halftone", {"precision": "fp32"}),
        Job("record/speedrun_record", 200, "halftone_record", "cifar", "speedrun_record", record),
        *(job for job in scripts if job.name == f"record/{HIVERGE}"),
        _photos("resident", 100, "halftone", {"runtime.resident_mb": "auto"}),
        _transformer("features/halftone", "halftone_features", "probe"),
        _transformer("finetune/halftone", "halftone", "finetune"),
        *(_photos(peer, 30, PEERS[peer]) for peer in ("plain", "expert")),
        _transformer("features/plain", "plain_features", "probe"),
        _transformer("finetune/expert", PEERS["expert"], "finetune"),
        *_cifar("resnet50", "bf16"),
        *(job for job in scripts if job.name != f"record/{HIVERGE}"),
    ]
    for variant in CIFAR_RECIPES if every_recipe else ():
        for precision in ("fp32", "fp16", "bf16"):
            listed += [job for job in _cifar(variant, precision) if job not in listed]
    return listed


def _photos(name: str, seconds: float, contender: str, more: dict[str, Any] | None = None) -> Job:
    """ResNet-50 at 224 px. It is compiled, as a run of ImageNet's length would be."""
    changes = {"precision": "bf16", "batch_size": 256, "data.image_size": 224}
    changes |= {"runtime.compile": True, "runtime.resident_mb": 0}
    return Job(f"photos/{name}", seconds, contender, "photos", "fast_resnet", changes | (more or {}))


def _transformer(name: str, contender: str, variant: str) -> Job:
    """DINOv2's small ViT with random weights, which cost as much as trained ones."""
    changes = {f"recipes.{variant}.network.{key}": value for key, value in _BACKBONE.items()}
    changes |= {"precision": "bf16", "runtime.compile": False}
    return Job(name, 25, contender, "photos", variant, changes)


def _cifar(variant: str, precision: str) -> Iterator[Job]:
    changes = {"precision": precision, "runtime.compile": False}
    contenders = {"halftone": "halftone", **PEERS}
    if precision == "fp16":
        contenders["compiled"] = "halftone"
    for name, contender in contenders.items():
        compiles = name.endswith("compiled")
        own = changes | {"runtime.compile": compiles}
        yield Job(f"{variant}-{precision}/{name}", 90 if compiles else 20, contender, "cifar", variant, own)
