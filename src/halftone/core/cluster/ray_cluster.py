"""Reaching Ray, reserving room on it, and sending files to nodes that share no disk with the project."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray

from halftone.core.cluster.interfaces import loopback_interface
from halftone.core.cluster.ray_setup import ClusterRequest
from halftone.core.errors import HalftoneError
from halftone.core.files import PACKAGE_DIR, atomic_path
from halftone.core.machine import usable_cores

CHUNK_BYTES = 64 * 2**20

# Each file's chunks in the object store, by relative path.
Shipped = dict[str, list[Any]]


@contextmanager
def connected(request: ClusterRequest) -> Iterator[None]:
    address, own_home = request.address, str(Path.home())
    variables = {
        "THP_MEM_ALLOC_ENABLE": "1",
        "GOMP_SPINCOUNT": "20000",
        "RAY_TRAIN_V2_ENABLED": "1",
        "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    }
    # Training waits at each checkpoint until Ray's controller next looks, by default for 2 s.
    variables["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = os.environ.setdefault(
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.25"
    )
    common: dict[str, Any] = {"logging_level": logging.WARNING}
    with TemporaryDirectory() as home:
        if address is None:
            # Even with usage statistics off, Ray's head asks cloud metadata servers which cloud it is on,
            # unless it finds this file in its home folder.
            (Path(home) / "ray_bootstrap_config.yaml").write_text("{}\n")
            variables |= {"HOME": own_home, "GLOO_SOCKET_IFNAME": loopback_interface()}
            wanted = request.workers * (request.cores or 1)
            common |= {"include_dashboard": False, "num_cpus": max(wanted, usable_cores())}
        runtime_env = {"py_modules": [str(PACKAGE_DIR)], "excludes": ["__pycache__"], "env_vars": variables}
        try:
            if address is None:
                os.environ["HOME"] = home
            ray.init(address or "local", runtime_env=runtime_env, **common)
        except (ConnectionError, ValueError) as error:
            raise HalftoneError(
                f"runtime.ray.address: cannot reach Ray at {address or 'local'}: {error}"
            ) from None
        finally:
            os.environ["HOME"] = own_home
        try:
            yield
        finally:
            ray.shutdown()


def worker_resources(request: ClusterRequest) -> dict[str, int]:
    device, workers = request.device, request.workers
    if device not in ("auto", "cpu", "cuda"):
        raise HalftoneError("runtime.device: Ray assigns the devices itself; valid choices: auto, cpu, cuda")
    gpus = ray.cluster_resources().get("GPU", 0)
    if device == "cuda" and not gpus:
        raise HalftoneError("runtime.device: the Ray cluster has no GPU; valid choices: auto, cpu")
    use_gpu = device != "cpu" and gpus > 0
    cores = request.cores or 1
    room = sum(
        min(int(node.get("CPU", 0)) // cores, int(node.get("GPU", 0)) if use_gpu else workers)
        for node in _nodes()
    )
    if room < workers:
        each = f"{cores} CPU(s){' and a GPU' if use_gpu else ''}"
        raise HalftoneError(f"runtime.workers: the Ray cluster has room for {room} worker(s) of {each}")
    return {"CPU": cores, "GPU": 1} if use_gpu else {"CPU": cores}


def threads(request: ClusterRequest) -> int:
    """Unless told, a worker reserves one core, so that it is soon placed, and uses the idle ones."""
    idle = int(ray.available_resources().get("CPU", 0)) // request.workers
    smallest_node = min(int(node["CPU"]) for node in _nodes() if node.get("CPU"))
    return request.cores or max(1, min(idle, smallest_node))


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def ship(files: Mapping[str, Path]) -> Shipped:
    shipped: Shipped = {}
    for name, file in files.items():
        shipped[name] = []
        with file.open("rb") as stream:
            while chunk := stream.read(CHUNK_BYTES):
                shipped[name].append(ray.put(chunk))
    return shipped


def unpack(files: Shipped, folder: Path) -> None:
    for name, chunks in files.items():
        if not (folder / name).exists():
            with atomic_path(folder / name) as partial, partial.open("wb") as stream:
                for reference in chunks:
                    chunk: Any = ray.get(reference)
                    stream.write(chunk)
