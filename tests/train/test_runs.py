import json
import os
import pty
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from halftone.api import load_model
from halftone.config.shipped import shipped_recipe
from halftone.core.errors import HalftoneError
from halftone.data.packed import PackedSplit
from halftone.inference.split_outputs import split_outputs
from tests.support import (
    STATEFUL,
    TRAINED,
    checkpoint_steps,
    prepare,
    run,
    small,
    stage,
    train,
    training_record,
    weights_bytes,
    write_params,
)


def custom(factory, **arguments):
    return {"name": "custom", "factory": f"custom.nets:{factory}", "arguments": arguments}


@pytest.mark.slow
@pytest.mark.parametrize("variant", TRAINED)
def test_every_recipe_takes_two_real_fp16_steps_at_full_width(tmp_path, monkeypatch, variant):
    params = small({"preset": "full", "precision": "fp16", "limit": 10, "epochs": 1, "batch_size": 5})
    params["recipes"][variant] = {"image_size": min(shipped_recipe(variant)["image_size"], 64)}
    prepare(tmp_path, params)
    monkeypatch.chdir(tmp_path)
    # On five images these two explode at their published rates, which rightly ends a run.
    training = {"lr": 1e-5} if variant in ("resnext29", "resnet50") else {}
    record = training_record(train({**params, "epochs": 2, "training": training}, variant))
    retries = sum(step == 0 for step, _ in record.loss_scales) - 1
    assert record.steps - (record.skipped_steps - retries) >= 2
    assert record.history[-1].train_loss > 0


def test_the_best_weights_are_kept(project):
    # The rate jumps in the last epoch, which ruins it.
    ramps = [{"until_epoch": 3, "start": 1, "end": 1}, {"until_epoch": 4, "start": 300, "end": 300}]
    recipe = {**STATEFUL, "phases": [], "augment": {}, "average_decay": None, "epochs": 4}
    folder = train(small({"recipes.tiny": {**recipe, "schedule": {"name": "piecewise", "ramps": ramps}}}))
    record, val = training_record(folder), PackedSplit(project / "data/prepared", "val")
    best = max(row.val_top1 for row in record.history)
    assert record.kept_epoch < 4 and record.history[-1].val_top1 < best
    assert (split_outputs(load_model(folder, trust_code=True), val)[0].argmax(1) == val.labels).mean() == best


def test_validation_runs_every_n_epochs_and_at_the_end(project):
    history = training_record(train(small({"epochs": 5, "recipes.tiny.evaluation.every": 2}))).history
    assert [row.epoch for row in history if row.val_top1 is not None] == [2, 4, 5]


def test_without_validation_the_last_weights_are_kept(tmp_path, monkeypatch):
    prepare(tmp_path, small({"data.val_fraction": 0}))
    monkeypatch.chdir(tmp_path)
    record = training_record(train(small()))
    assert record.kept_epoch == 3 and record.history[-1].val_top1 is None


def test_a_target_stops_the_run_and_an_unmet_one_extends_it(project):
    met = training_record(train(small({"recipes.tiny.stop": {"metric": "top5", "target": 0.2}})))
    assert len(met.history) == 1 and met.seconds_to_target == met.history[0].seconds
    unmet = training_record(train(small({"recipes.tiny.stop": {"target": 1, "extra_epochs": 2}})))
    assert len(unmet.history) == 5 and unmet.seconds_to_target is None


def test_the_newest_snapshots_are_kept_as_models(project):
    folder = train(small({"epochs": 7, "runtime.snapshot_every": 2, "runtime.snapshot_keep": 2}))
    assert sorted(path.name for path in (folder / "snapshots").iterdir()) == ["epoch-0004", "epoch-0006"]
    assert len(load_model(folder / "snapshots/epoch-0004").classes) == 10


def test_logging_and_checkpointing_change_no_result(project):
    def outcome(changes):
        folder = train(small({"precision": "fp16", **changes}))
        record = training_record(folder)
        return weights_bytes(folder), record.loss_scales, [row.train_loss for row in record.history]

    assert (
        outcome({})
        == outcome({"runtime.log_every": 1, "runtime.checkpoint_seconds": 0})
        != outcome({"seed": 1})
    )


def test_a_diverged_run_names_the_layer_and_leaves_no_model(project):
    write_params(
        project, small({"precision": "fp16", "recipes.tiny.network": custom("planted", fault="overflow")})
    )
    done = run(project, *stage("train", "tiny"), check=False)
    assert done.returncode == 1 and "Traceback" not in done.stdout
    assert "diverged" in done.stdout and "output of layer planted" in done.stdout and "bf16" in done.stdout
    assert not (project / "models").exists() and not checkpoint_steps(project)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"recipes.tiny.optimizer.lr": 1e30}, "diverged.*optimizer.lr"),
        ({"precision": "fp16", "recipes.tiny.loss.scale": 1e12}, "gradient at layer.*loss.scale=dynamic"),
        (
            {"recipes.tiny.network": custom("Troubled", trouble="memory")},
            "out of memory.*accumulation.*batch_size",
        ),
        ({"recipes.tiny.network": custom("missing")}, "cannot call custom.nets:missing"),
        ({"recipes.tiny.network": custom("with_state", num_classes=3)}, "must return 10 logits"),
    ],
)
def test_failures_name_their_cause(project, changes, words):
    with pytest.raises(HalftoneError, match=words):
        train(small(changes))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_weights_train_and_are_saved_as_fp32(project, precision):
    folder = train(small({"precision": precision, "recipes.tiny.half_weights": True, "epochs": 6}))
    history, head = training_record(folder).history, load_file(folder / "model.safetensors")["head.weight"]
    assert history[-1].train_loss < history[0].train_loss
    assert head.dtype == torch.float32 and torch.equal(head, head.to(torch.half).float())


@pytest.mark.parametrize("source", ["custom/earlier", "custom/state.pt", "custom/state.safetensors"])
def test_a_run_can_start_from_earlier_weights(project, source):
    earlier = train(small()).rename(project / "custom/earlier")
    weights = load_file(earlier / "model.safetensors")
    torch.save({"state_dict": {f"module._orig_mod.{k}": v for k, v in weights.items()}}, "custom/state.pt")
    save_file(weights, "custom/state.safetensors")
    folder = train(
        small({"seed": 5, "recipes.tiny.init.start_from": source, "recipes.tiny.optimizer.lr": 1e-9})
    )
    torch.testing.assert_close(load_file(folder / "model.safetensors")["head.weight"], weights["head.weight"])


def test_start_weights_for_other_classes_get_a_new_head_and_misfits_are_refused(project):
    earlier = train(small()).rename(project / "custom/earlier")
    card = json.loads((earlier / "model.json").read_text())
    (earlier / "model.json").write_text(json.dumps({**card, "classes": card["classes"][::-1]}))
    start = {"recipes.tiny.init.start_from": "custom/earlier"}
    assert "for other classes" in (train(small(start)) / "train.log").read_text()
    with pytest.raises(HalftoneError, match=r"do not fit.*conv1.weight is \(16, 3, 3, 3\)"):
        train(small({**start, "width": 2}))
    torch.save(torch.nn.Linear(1, 1), "custom/whole.pt")
    with pytest.raises(HalftoneError, match="state_dict"):
        train(small({"recipes.tiny.init.start_from": "custom/whole.pt"}))


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_the_log_gets_the_settings(project):
    write_params(project, small())
    reader, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    # So that a run of a second is drawn too.
    at_once = (
        "from halftone import stage; from halftone.core import progress; "
        "progress.SECONDS_BEFORE_BAR = progress.SECONDS_BETWEEN_FRAMES = 0.01; stage.run_stage('train')"
    )
    command, shown = [sys.executable, "-c", at_once, "tiny"], b""
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment)
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen, pytest.raises(OSError):  # noqa: PTH123
        while chunk := screen.read(4096):
            shown += chunk
    assert process.wait() == 0, shown
    for word in ("[#", "loss", "top-1", "top-5", "lr", "data", "step", "img/s", "left"):
        assert word in shown.decode()
    log = (project / "models/tiny/train.log").read_text()
    assert '"one_cycle"' in log and "img/s" in log and "\x1b" not in log


@pytest.mark.slow
@pytest.mark.long
def test_a_compiled_run_matches_an_eager_one(project):
    # At a violent rate, one tie that a pool breaks the other way sends the runs apart.
    changes = {"epochs": 1, "recipes.tiny.drop_last": True, "training.lr": 0.02}
    eager = load_file(train(small(changes)) / "model.safetensors")
    eager = {name: tensor.clone() for name, tensor in eager.items()}
    folder = train(small({**changes, "runtime.compile": True}))
    assert training_record(folder).hardware.compiled
    torch.testing.assert_close(load_file(folder / "model.safetensors"), eager, atol=1e-3, rtol=1e-3)
