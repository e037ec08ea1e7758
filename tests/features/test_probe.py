"""Features, the probe and fine-tuning, through the stages' own code."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageOps
from safetensors.torch import load_file

from halftone import api
from halftone.core.errors import HalftoneError
from halftone.core.runs import RunName
from halftone.evaluate.run_record import RunRecord
from halftone.inference.export.write import Options, export_onnx
from halftone.project.plan.checks import checked_runs
from tests.support import run_stages, training_record, weights_bytes, with_backbone

PREPARE = ("download", "preprocess", "features")


@pytest.fixture
def own_photos(tmp_path, monkeypatch, photos):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return shutil.copytree(photos, tmp_path / "photos")


def test_a_probe_is_an_ordinary_model_that_needs_no_other_file(own_photos, tiny_dinov2, tmp_path):
    backbone = shutil.copytree(tiny_dinov2, tmp_path / "backbone")
    params = with_backbone(backbone, own_photos, {"audit.enabled": True})
    run_stages(params, *PREPARE, "audit", "train@probe", "evaluate@probe", "plot")
    assert len(list(Path("data/features/tables").iterdir())) == 1
    figures = json.loads(Path("metrics/summary.json").read_text())["probe"]
    assert min(figures[name] for name in ("top1", "val_top1", "balanced_top1", "top1_without_leaks")) > 0.8

    shutil.rmtree(backbone)
    model = api.load_model("models/probe")
    with Path("data/scores/probe/predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    for row, answer in zip(rows, api.predict(model, [own_photos / row["file"] for row in rows]), strict=True):
        assert answer["label"] == row["predicted"].removeprefix("'")
        assert answer["probability"] == pytest.approx(float(row["probability"]), abs=1e-3)
    export_onnx(Path("models/probe"), exported := tmp_path / "probe.onnx", Options())
    assert (
        b"site-packages" not in exported.read_bytes() and str(tmp_path).encode() not in exported.read_bytes()
    )


def test_only_new_photos_are_computed_here_and_in_a_colleagues_clone(own_photos, tiny_dinov2, capsys):
    params = with_backbone(tiny_dinov2, own_photos)

    def computed():
        run_stages(params, *PREPARE)
        (table,) = Path("data/features/tables").iterdir()
        return capsys.readouterr().out, load_file(table)["features"].clone()

    assert "0 known, 57 to compute" in computed()[0]
    first = next((own_photos / "train/=red").iterdir())
    ImageOps.flip(Image.open(first)).save(first.with_name("new.png"))
    first.rename(first.with_stem("renamed"))
    shutil.rmtree(".work")
    output, pieced = computed()
    assert "57 known, 1 to compute" in output
    shutil.rmtree("data/features")
    shutil.rmtree(".work")
    assert (computed()[1] - pieced).abs().max() < 1e-4
    shutil.rmtree("data/features")
    assert "58 known, 0 to compute" in computed()[0]


def test_features_on_a_device_in_half_precision_are_close_to_fp32s(own_photos, tiny_dinov2, device):
    tables = []
    for precision in ("fp32", "fp16"):
        run_stages(
            with_backbone(tiny_dinov2, own_photos, {"precision": precision, "runtime.device": device}),
            *PREPARE,
        )
        tables += [load_file(path)["features"].float() for path in Path("data/features/tables").iterdir()]
    assert 0 < (tables[0] - tables[1]).abs().max() < 0.02


def test_test_labels_and_the_audit_never_change_a_model(own_photos, tiny_dinov2):
    run_stages(with_backbone(tiny_dinov2, own_photos), *PREPARE, "train@probe")
    before = weights_bytes(Path("models/probe"))
    for file in list((own_photos / "test/=red").iterdir())[:3]:
        file.rename(own_photos / "test/green [b]" / f"moved-{file.name}")
    run_stages(
        with_backbone(tiny_dinov2, own_photos, {"audit.enabled": True}), *PREPARE, "audit", "train@probe"
    )
    assert weights_bytes(Path("models/probe")) == before
    suspects = Path("metrics/audit/suspect_labels.csv").read_text().splitlines()
    assert suspects[0] == "file,split,label,suggested,score"
    assert all("/moved-" in line and ",test,green [b],'=red," in line for line in suspects[1:4])


@pytest.mark.parametrize(
    ("option", "tables"),
    [({"flip": "both"}, 4), ({"rotate": 20, "randaugment": 9, "erase": 0.5}, 3), ({"fit": "whole"}, 1)],
)
def test_training_options_reach_a_probe(own_photos, tiny_dinov2, option, tables):
    run_stages(with_backbone(tiny_dinov2, own_photos), *PREPARE, "train@probe")
    before = weights_bytes(Path("models/probe"))
    run_stages(with_backbone(tiny_dinov2, own_photos, {"training": option}), "features", "train@probe")
    assert weights_bytes(Path("models/probe")) != before
    assert len(list(Path("data/features/tables").iterdir())) == tables


def test_what_a_probe_cannot_use_is_refused(own_photos, tiny_dinov2):
    for change, words in (
        ({"training.lr": 0.1}, "training.lr: probe fits its head in one go"),
        ({"recipes.probe.epochs": 3}, "takes no epochs"),
        ({"audit.enabled": True, "audit.recipe": "vgg16"}, "no pretrained network with a fitted head"),
    ):
        with pytest.raises(HalftoneError, match=words):
            checked_runs(with_backbone(tiny_dinov2, own_photos, change))


def test_fine_tuning_starts_from_the_probes_head_and_never_ends_below_it(own_photos, tiny_dinov2, device):
    # A rate this high can only do harm.
    changes = {"variants": ["probe", "finetune"], "data.val_fraction": 0.3, "runtime.device": device}
    params = with_backbone(
        tiny_dinov2, own_photos, changes | {"epochs": 1, "batch_size": 64, "training.lr": 0.02}
    )
    run_stages(
        params, *PREPARE, "train@probe", "train@finetune", "evaluate@probe", "evaluate@finetune", "plot"
    )
    probe, tuned = (RunRecord.load(RunName(name).record_file) for name in params["variants"])
    kept = probe.training.history[probe.training.kept_epoch - 1]
    assert tuned.training.start["loss"] == pytest.approx(kept.val_loss, abs=1e-4)
    assert tuned.training.history[-1].val_top1 < probe.val["top1"] == tuned.val["top1"]
    assert tuned.training.kept_epoch == 0 and not tuned.training.hardware.fallbacks
    assert training_record(Path("models/finetune")).hardware.captured == (device == "cuda")
