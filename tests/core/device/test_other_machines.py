"""What can be shown about Apple, Windows, Ascend and ROCm without them, and about compiling."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchgen
import yaml
from torch.utils._python_dispatch import TorchDispatchMode

from halftone.api import load_model
from halftone.config.runtime import RuntimeSettings
from halftone.core.cluster import interfaces as network
from halftone.core.device.compiler import compiled
from halftone.core.device.precision import PrecisionPolicy
from halftone.core.device.select import memory_format
from halftone.data.packed import PackedSplit
from halftone.evaluate.numerics import examine
from halftone.inference.split_outputs import split_outputs
from halftone.train.optim import optimizer
from tests.support import STATEFUL, STATELESS, run, small, stage, train, training_record, write_params

# Each picks the device's own kernel beneath the dispatcher.
ROUTED = {"convolution", "convolution_backward"}


def operators_without_mps():
    """From the table that torch's own build reads."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {
        entry["func"].partition("(")[0]: entry for entry in yaml.load(table.read_text(), yaml.CSafeLoader)
    }

    def runs(entry):
        keys = " ".join(entry.get("dispatch", {}))
        if "structured_delegate" in entry and not re.search(r"\bMPS\b", keys):
            return runs(entries[entry["structured_delegate"]])
        return not keys or bool(re.search(r"\b(MPS|Composite\w+)\b", keys))

    return {name for name, entry in entries.items() if not runs(entry)} - ROUTED


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        # Apple's GPUs have no fp64, so whatever uses it stays on the host.
        if not any(getattr(value, "dtype", None) == torch.float64 for value in args):
            self.seen.add(operator.name().removeprefix("aten::"))
        return result


@pytest.mark.parametrize(
    "variant", ["tiny", "resnext29", "fast_resnet", "vgg16", "proxyless", "speedrun_record"]
)
def test_every_operator_has_a_kernel_for_apple_gpus(project, monkeypatch, variant):
    monkeypatch.setattr(optimizer, "FUSED_DEVICES", ())
    monkeypatch.setattr("halftone.core.device.cpu_kernels._REPLACEMENTS", {})
    changes = {"recipes.tiny": {**STATEFUL, "clip_norm": 1}, "epochs": 1, "batch_size": 50, "width": 0.06}
    with Operators() as operators:
        folder = train(small(changes), variant)
        model, split = (
            load_model(folder, "cpu", trust_code=True),
            PackedSplit(project / "data/prepared", "test"),
        )
        split_outputs(model, split)
        examine(model, split, training_record(folder))
    missing = operators_without_mps()
    assert "convolution_backward" in operators.seen and "_cudnn_rnn" in missing
    assert sorted(operators.seen & missing) == []


def test_images_are_read_without_pread_as_on_windows(photo_data, monkeypatch):
    expected = PackedSplit(photo_data, "train").pixels(3)
    monkeypatch.delattr(os, "pread")
    np.testing.assert_array_equal(PackedSplit(photo_data, "train").pixels(3), expected)


def test_apple_ascend_and_rocm_keep_torchs_own_layout(monkeypatch):
    class Ascend:
        type = "npu"

    assert RuntimeSettings(device="npu:1").device == "npu:1"
    assert memory_format(torch.device("cuda")) == torch.channels_last
    assert memory_format(torch.device("mps")) == torch.contiguous_format
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert memory_format(Ascend()) == memory_format(torch.device("cuda")) == torch.contiguous_format


def test_cards_without_nccl_exchange_gradients_by_gloo_as_on_windows(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    assert network.backend_for(torch.device("cuda")) == network.backend_for(torch.device("cpu")) == "gloo"


def test_gloo_takes_the_interface_that_leads_to_the_first_machine(monkeypatch):
    def chosen(master, **more):
        monkeypatch.setattr(os, "environ", {"MASTER_ADDR": master, "WORLD_SIZE": "2", **more})
        network.choose_gloo_interface()
        return os.environ.get("GLOO_SOCKET_IFNAME")

    assert chosen("127.0.0.1", LOCAL_WORLD_SIZE="2") == "lo"
    assert chosen("127.0.1.1", LOCAL_WORLD_SIZE="1") is None
    monkeypatch.setattr(network, "interface_towards", {"192.0.2.1": "ib0"}.get)
    assert chosen("192.0.2.1", LOCAL_WORLD_SIZE="1") == "ib0"
    assert chosen("192.0.2.1", GLOO_SOCKET_IFNAME="eth1") == "eth1"


def test_a_compiled_backward_pass_is_outside_autocast_as_an_eager_one_is(monkeypatch):
    def in_fp32(values):
        with torch.autocast("cpu", enabled=False):
            return (values @ values).sum()

    compile_, gradients = torch.compile, []
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile_(function, backend="aot_eager"))
    for function in (in_fp32, compiled(in_fp32, torch.device("cpu"))):
        values = torch.linspace(1, 2, 16).view(4, 4).requires_grad_()
        with torch.autocast("cpu", torch.bfloat16):
            loss = function(values)
        gradients.append(torch.autograd.grad(loss, values)[0])
    assert torch.equal(*gradients)


@pytest.mark.gpu
def test_tf32_is_recorded_only_where_the_card_has_it(monkeypatch):
    assert PrecisionPolicy("tf32", torch.device("cuda")).tf32 == (torch.cuda.get_device_capability()[0] >= 8)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert not PrecisionPolicy("tf32", torch.device("cuda")).tf32


@pytest.mark.slow
def test_without_a_compiler_the_run_warns_and_goes_on(project):
    write_params(project, small({"recipes.tiny": STATELESS, "runtime.compile": True}))
    shown = run(project, *stage("train", "tiny"), env={"CXX": "no-such-compiler"}).stdout
    hardware = training_record(project / "models/tiny").hardware
    assert "warning: torch.compile does not work here" in shown and not hardware.compiled


@pytest.mark.slow
def test_compiled_code_is_kept_in_the_project_although_timm_is_imported(project):
    pretrained = {"name": "pretrained", "model": "test_resnet", "download": False}
    write_params(project, small({"recipes.tiny.network": pretrained}))
    code = """
from halftone.core.params import load_params
from tests.support import job_for
from halftone.train.build import build_run
import torch
build_run(job_for(load_params()), torch.device("cpu"))
from torch._inductor.runtime.runtime_utils import cache_dir
print(cache_dir())
"""
    environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["env", "-u", "TORCHINDUCTOR_CACHE_DIR", sys.executable, "-c", code]
    assert str(project / ".work/compiled") in run(project, *command, env=environment).stdout


@pytest.mark.slow
def test_no_shape_runs_uncompiled_however_many_there_are(project, monkeypatch):
    compile_, sizes = torch.compile, set()

    def noting(graph, inputs, options):
        sizes.update(x.shape[2] for x in inputs if torch.is_tensor(x) and x.dim() == 4 and x.shape[1] == 3)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, **more: compile_(function, backend=noting, **more))
    phases = [{"from_epoch": n, "image_size": 19 + n, "batch_size": 101} for n in range(10)]
    recipe = {**STATEFUL, "phases": phases, "epochs": 10, "batch_size": 101, "augment": {}}
    record = training_record(train(small({"recipes.tiny": recipe, "runtime.compile": True})))
    assert record.hardware.compiled and set(range(19, 29)) <= sizes
