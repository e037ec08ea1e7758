"""Which network interface and which library the workers of a run talk through."""

import ipaddress
import os
import socket
from contextlib import suppress

import psutil
import torch
import torch.distributed as distributed


def interface_towards(host: str) -> str | None:
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))  # which sends nothing, and only consults the routes
        source = probe.getsockname()[0]
        for name, addresses in psutil.net_if_addrs().items():
            if any(address.address == source for address in addresses):
                return name
    return None


def loopback_interface() -> str:
    return interface_towards("127.0.0.1") or "lo"


def choose_gloo_interface() -> None:
    """gloo takes the address of the machine's own name, which on many systems is a loopback one."""
    if "GLOO_SOCKET_IFNAME" in os.environ or "MASTER_ADDR" not in os.environ:
        return
    with suppress(OSError):
        master = socket.gethostbyname(os.environ["MASTER_ADDR"])
        one_machine = os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE")
        # The first machine may know itself by a loopback address, which says nothing of the others' route.
        if (one_machine or not ipaddress.ip_address(master).is_loopback) and (
            name := interface_towards(master)
        ):
            os.environ["GLOO_SOCKET_IFNAME"] = name


def backend_for(device: torch.device) -> str:
    """Windows has no NCCL."""
    if device.type == "cuda" and not distributed.is_nccl_available():
        return "gloo"
    return distributed.get_default_backend_for_device(device)
