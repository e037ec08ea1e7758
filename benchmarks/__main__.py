"""Halftone beside its peers on a CPU. Prints Markdown tables of medians, with the range in brackets."""

import argparse
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

import torch

from benchmarks import cpu, kernels
from benchmarks.race import PEERS
from benchmarks.workspace import default_cifar
from halftone.core.device.select import device_name

BENCHMARKS = {
    run.__name__: run
    for run in (cpu.training, cpu.precision, cpu.ablation, cpu.loaders, cpu.startup, kernels.kernels)
}


def main() -> None:
    local = Path(os.environ["HALFTONE_TEST_DATA"]) if "HALFTONE_TEST_DATA" in os.environ else None
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--variants", nargs="+")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cifar", type=Path, default=default_cifar(), help="as `dataset` would name it")
    imagenette = local and local / "imagenette-160-subset.tgz"
    parser.add_argument("--imagenette", type=Path, default=imagenette, help="a tar of Imagenette at 160 px")
    options = parser.parse_args()
    if "loaders" in options.only and not options.imagenette:
        parser.error(
            "the loaders benchmark needs --imagenette, or HALFTONE_TEST_DATA; --only can leave it out"
        )
    print(f"{device_name(torch.device('cpu'))}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for name in options.only:
        BENCHMARKS[name](options)


if __name__ == "__main__":
    main()
