"""The captured step: it trains as the eager one does, asks little of the host, and gives way when it must."""

import os
import sys
import time

import pytest
import torch

from halftone.config.shipped import RECIPE_FILES, shipped_recipe
from halftone.train import runner
from halftone.train.capture import Graphs, limits_from
from halftone.train.interrupts import Interrupted
from tests.gpu.cards import SIMULATED, needs_real_card, needs_simulated_card, on_gpu
from tests.support import STATEFUL, run, train, training_record, weights_bytes

pytestmark = pytest.mark.gpu

# Dropout, BatchNorm, mixing, colour, an average, clipping and accumulation, in deterministic kernels.
EVERYTHING = {
    **STATEFUL,
    "network": {"name": "vgg", "dropout": 0.2},
    "width": 0.0625,
    "phases": [],
    "clip_norm": 1,
    "accumulation": 2,
    "epochs": 2,
}
BUILT_IN = [name for name in RECIPE_FILES if shipped_recipe(name)["network"]["name"] != "pretrained"]
SHORT = {"epochs": 1, "batch_size": 26, "data.image_size": 28, "width": 0.125}


def outcome(folder):
    record = training_record(folder)
    return weights_bytes(folder), [row.model_dump(exclude={"seconds"}) for row in record.history]


def replayed_eager_and_resumed(changes, name="tiny"):
    # Some of the real kernels have no deterministic form, such as adaptive pooling's gradient.
    params = on_gpu({"precision": "fp16", "runtime.deterministic": not SIMULATED, **changes})
    replayed = outcome(folder := train(params, name))
    assert training_record(folder).hardware.captured
    with pytest.raises(Interrupted):
        train(params, name, stop_after=2)
    resumed = outcome(train(params, name))
    params["runtime"]["cuda_graphs"] = False
    eager = outcome(folder := train(params, name))
    assert not training_record(folder).hardware.captured
    return replayed, eager, resumed


@pytest.mark.parametrize("variant", BUILT_IN)
def test_every_recipe_gives_the_same_bytes_replayed_eager_and_resumed(project, variant):
    replayed, eager, resumed = replayed_eager_and_resumed(SHORT, variant)
    assert replayed == eager == resumed


@pytest.mark.parametrize("resident_mb", [0, "auto"])
@pytest.mark.parametrize("data", ["project", "photo_project"])
def test_every_option_gives_the_same_bytes_replayed_eager_and_resumed(request, data, resident_mb):
    request.getfixturevalue(data)
    changes = {"recipes.tiny": EVERYTHING, "runtime.resident_mb": resident_mb, "batch_size": 14}
    replayed, eager, resumed = replayed_eager_and_resumed(changes)
    assert replayed == eager == resumed


@needs_simulated_card
@pytest.mark.parametrize(
    ("variant", "changes"),
    [(variant, {}) for variant in BUILT_IN]
    + [("tiny", {"recipes.tiny": recipe}) for recipe in (STATEFUL, EVERYTHING)]
    + [(variant, {"runtime.resident_mb": 0}) for variant in ("resnet50", "vgg16_imagenet")],
)
def test_a_step_is_three_launches_at_most_and_an_epoch_three_waits(project, monkeypatch, variant, changes):
    from simulated_card.activity import watched

    from halftone.train.trainer import Trainer

    fit, call, seen = Trainer.fit, runner.StepRunner.__call__, {}

    def watched_fit(trainer):
        with watched() as seen["activity"]:
            return fit(trainer)

    def marked_call(self, shape):
        call(self, shape)
        seen["activity"].launches.append("|")

    monkeypatch.setattr(Trainer, "fit", watched_fit)
    monkeypatch.setattr(runner.StepRunner, "__call__", marked_call)
    params = on_gpu({**SHORT, "epochs": 3, "precision": "fp16", "runtime.log_every": 1000, **changes})
    params["recipes"].setdefault(variant, {}).setdefault("loss", {})["scale"] = 64
    ends = [row.step for row in training_record(train(params, variant)).history]

    steps = [step.strip(",").split(",") for step in ",".join(seen["activity"].launches).split("|")]
    # An epoch's first step also uploads the epoch's tables.
    within_epochs = [launches for index, launches in enumerate(steps) if index not in (0, *ends)]
    assert within_epochs and all(launches.count("replay") == 1 for launches in within_epochs)
    # torch sets a graph's random state by two launches, to which streamed data adds its copy.
    most = 4 if (variant, changes) == ("vgg16_imagenet", {"runtime.resident_mb": 0}) else 3
    assert max(map(len, within_epochs)) <= most
    logging = [stack for stack in seen["activity"].waits if "_log_steps" in stack]
    assert len(logging) == 3 and len(seen["activity"].waits) - len(logging) <= 2 * 3


@pytest.mark.parametrize(("how", "cause"), [("reads", "synchronizing"), ("counts", "differs from an eager")])
def test_a_network_that_cannot_be_captured_trains_eagerly(project, capsys, how, cause):
    network = {"name": "custom", "factory": "custom.nets:Uncapturable", "arguments": {"how": how}}
    record = training_record(train(on_gpu({"recipes.tiny.network": network})))
    assert not record.hardware.captured and cause in record.hardware.fallbacks[0]
    assert "warning: the step could not be captured" in capsys.readouterr().out and record.steps == 21


def test_a_replay_may_differ_by_what_two_eager_steps_do():
    def limit(noise):
        return limits_from(*({"network": [torch.tensor([value])]} for value in (0.0, 1 + noise, 1.0)))[
            "network"
        ]

    assert [limit(noise) for noise in (0, 0.029, 0.4)] == pytest.approx([0.05, 0.087, 0.5], rel=1e-4)


def test_a_refused_capture_leaves_the_run_as_an_eager_one(request, project, monkeypatch):
    # In some releases of torch, an invalidated capture leaks memory that the other tests need.
    if not SIMULATED and "OWN_PROCESS" not in os.environ:
        run(
            request.config.rootpath,
            sys.executable,
            "-m",
            "pytest",
            request.node.nodeid,
            env={"OWN_PROCESS": "1"},
        )
        return
    params = on_gpu({"recipes.tiny": EVERYTHING, "runtime.deterministic": not SIMULATED})
    eager = outcome(train({**params, "runtime": {**params["runtime"], "cuda_graphs": False}}))
    dropout = torch.nn.Dropout.forward

    def refusing(module, x):
        if torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()
        return dropout(module, x)

    monkeypatch.setattr(torch.nn.Dropout, "forward", refusing)
    folder = train(params)
    assert training_record(folder).hardware.fallbacks and outcome(folder) == eager


def test_speed_leaves_out_the_time_to_capture(project, monkeypatch):
    capture, clock, delay = Graphs.capture, time.perf_counter, [0.0]

    def an_hour_long(*arguments):
        delay[0] += 3600
        capture(*arguments)

    monkeypatch.setattr(time, "perf_counter", lambda: clock() + delay[0])
    monkeypatch.setattr(Graphs, "capture", an_hour_long)
    record = training_record(train(on_gpu({"recipes.tiny": STATEFUL})))
    assert delay[0] == 3600 and record.seconds < 3600 and 3 * 101 / record.images_per_s < 3600


@needs_simulated_card
@pytest.mark.parametrize(("step_ms", "compiles"), [(10_000, False), (12_000, True)])
def test_auto_compiles_where_that_repays_and_copes_without_a_compiler(
    project, monkeypatch, step_ms, compiles
):
    def no_triton(device):
        raise RuntimeError("Cannot find a working triton installation")

    # 21 steps, of which a quarter must come to a minute.
    monkeypatch.setattr(torch.cuda.Event, "elapsed_time", lambda *_: step_ms)
    monkeypatch.setattr(runner, "check_compiler", no_triton)
    hardware = training_record(train(on_gpu({}))).hardware
    assert hardware.captured and not hardware.compiled
    assert ["triton" in fallback for fallback in hardware.fallbacks] == [True] * compiles


@needs_real_card
@pytest.mark.parametrize("variant", ["tiny", "speedrun_record"])
def test_compiled_graphs_train_as_eager_steps_do(project, variant):
    changes = {"precision": "fp16", "epochs": 3, "batch_size": 25}
    eager = training_record(train(on_gpu({**changes, "runtime.cuda_graphs": False}), variant))
    fast = training_record(train(on_gpu({**changes, "runtime.compile": True}), variant))
    assert fast.hardware.compiled and fast.hardware.captured, fast.hardware.fallbacks
    assert fast.history[-1].train_loss == pytest.approx(eager.history[-1].train_loss, rel=0.05)
