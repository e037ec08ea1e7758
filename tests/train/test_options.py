"""Multi-label targets, balance, the keeping metric, patience, whole images and hints, in real runs."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from halftone import api
from halftone.core.errors import HalftoneError
from halftone.core.runs import NUMERICS_FILE, RunName
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.evaluate.hints import hints
from halftone.evaluate.run_record import RunRecord
from halftone.inference.export.write import Options, export_onnx
from halftone.models.model_card import ModelCard
from halftone.train.diagnostics import NumericsRecord
from halftone.train.interrupts import Interrupted
from tests import nets
from tests.gpu.cards import SIMULATED
from tests.support import STATELESS, TINY, published, run_stages, small, train, training_record, weights_bytes

COLOURS = ["blue", "green", "red"]


def pictures(folder, count, paint, size=(16, 16)):
    """`paint(pixels, number)` marks a noisy picture and returns its folder."""
    random = np.random.default_rng(0)
    for number in range(count):
        pixels = random.integers(60, 120, (*size, 3), dtype=np.uint8)
        (own := folder / paint(pixels, number)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(own / f"{number}.png")
    return str(folder)


def result(changes):
    params = small({"limit": None, "epochs": 6, "recipes.tiny.optimizer.lr": 0.2, **changes})
    run_stages(params, "download", "preprocess", "train@tiny", "evaluate@tiny")
    return RunRecord.load(RunName("tiny").scores_dir / "run.json"), params


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def test_multi_label_data_from_the_table_to_the_export(tmp_path):
    import onnxruntime

    def paint(pixels, number):
        pixels += np.array([100 * (number >> bit & 1) for bit in (2, 1, 0)], np.uint8)
        return "images"

    dataset = pictures(tmp_path / "data", 240, paint)
    rows = [f"{number},{number & 1},{number >> 1 & 1},{number >> 2 & 1}" for number in range(240)]
    (tmp_path / "data/labels.csv").write_text("\n".join([f"id,{','.join(COLOURS)}", *rows]))
    changes = {"dataset": dataset, "data.label_column": COLOURS, "data.val_fraction": 0.2}
    record, params = result(changes | {"training.balance": "loss", "recipes.tiny.optimizer.lr": 1})
    run_stages(params, "plot")
    figures = json.loads(Path("metrics/summary.json").read_text())["tiny"]
    assert min(figures[name] for name in ("map", "val_map", "macro_f1", "top1")) > 0.9
    assert record.training.metric == "map" and "Test mAP" in Path("metrics/report.md").read_text()

    model = api.load_model("models/tiny")
    assert len(model.card.thresholds) == 3 and set(model.card.thresholds) != {0.5}
    with Path("data/scores/tiny/predictions.csv").open() as file:
        listed = list(csv.DictReader(file))
    answers = api.predict(model, files := [tmp_path / "data" / row["file"] for row in listed])
    assert [";".join(answer["labels"]) for answer in answers] == [row["predicted"] for row in listed]
    assert {len(answer["labels"]) for answer in answers} == {0, 1, 2, 3}

    export_onnx(Path("models/tiny"), tmp_path / "model.onnx", Options())
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (shares,) = session.run(["probabilities"], {"pixels": np.stack(list(map(api.read_image, files)))})
    applies = shares > json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    assert [list(np.array(COLOURS)[row]) for row in applies] == [answer["labels"] for answer in answers]
    assert session.get_inputs()[0].shape[0] == "batch"
    with pytest.raises(HalftoneError, match="multi-label data has no balanced_top1"):
        result(changes | {"training.metric": "balanced_top1"})


def test_balance_finds_a_rare_class(tmp_path):
    def paint(pixels, number):
        """Every rare picture is bright, and so are a fifth of the others."""
        pixels += np.uint8(60 * (number % 4 == 0))
        return "rare" if number % 16 == 0 else "common"

    changes = {"dataset": pictures(tmp_path / "data", 480, paint), "epochs": 2, "data.val_fraction": 0}
    plain, *balanced = (
        result(changes | {"training.balance": how})[0].test for how in ("none", "loss", "sampling")
    )
    assert plain.balanced_top1 < 0.6 and min(scores.balanced_top1 for scores in balanced) > 0.75


def test_whole_images_show_what_a_crop_loses_and_a_hint_says_so(tmp_path):
    def paint(pixels, number):
        pixels[:, -20:] += np.uint8(120 * (number % 2))
        return ["sound", "flawed"][number % 2]

    changes = {
        "dataset": pictures(tmp_path / "data", 200, paint, (24, 120)),
        "recipes.tiny.augment.crop": "resized",
    }
    assert "training.fit=whole" in " ".join(result(changes)[0].hints)
    record, _ = result(changes | {"training.fit": "auto"})
    assert record.test.top1 > 0.95 and not record.hints
    answers = api.predict(api.load_model("models/tiny"), tmp_path / "data/flawed")
    assert np.mean([answer["label"] == "flawed" for answer in answers]) > 0.95


def test_classes_that_mirroring_swaps_get_their_hint(tmp_path):
    def paint(pixels, number):
        pixels += np.linspace(0, 120, 16).astype(np.uint8)[:: 1 if number % 2 else -1, None]
        return ["left", "right"][number % 2]

    changes = {"dataset": pictures(tmp_path / "data", 300, paint)}
    assert "training.flip=none" in " ".join(result(changes)[0].hints)
    assert result(changes | {"training.flip": "vertical"})[0].test.top1 > 0.95


def test_a_network_that_only_works_in_its_training_precision_is_named(tmp_path):
    def paint(pixels, number):
        pixels[..., number % 3] += 100
        return COLOURS[number % 3]

    Path("custom").mkdir(exist_ok=True)
    shutil.copy(nets.__file__, "custom")
    changes = {"dataset": pictures(tmp_path / "data", 300, paint), "precision": "bf16"}
    changes["recipes.tiny"] = {
        **TINY,
        "network": {"name": "custom", "factory": "custom.nets:LeansOnRounding"},
    }
    record, _ = result(changes)
    [hint] = record.hints
    assert "rounding of bf16" in hint and f"100% in training, and is {record.val['top1']:.0%} in fp32" in hint
    assert NumericsRecord.load(RunName("tiny").scores_dir / NUMERICS_FILE).advice == hint

    # A ResNeXt that falls as far is told of its stem, unless that is the stable one.
    card, data = ModelCard.load(Path("models/tiny/model.json")), PackedSplit(PREPARED_DIR, "test").info
    for kernel in (1, 3):
        recipe = published("resnext29", {"recipes.resnext29.network.stem_kernel": kernel})
        found = hints(record.test, record.training.history[-1], recipe, card, data, None)
        assert ("stem_kernel" in found[0]) == (kernel == 1)


@pytest.mark.parametrize("metric", ["macro_f1", "loss"])
def test_patience_stops_a_run_after_its_best_epoch_by_the_chosen_metric(project, metric):
    # The rate jumps in the fourth epoch, and nothing is gained from then on.
    ramps = [{"until_epoch": 3, "start": 1, "end": 1}, {"until_epoch": 12, "start": 60, "end": 60}]
    recipe = {**STATELESS, "epochs": 12, "schedule": {"name": "piecewise", "ramps": ramps}}
    record = training_record(
        train(small({"recipes.tiny": recipe, "training": {"metric": metric, "patience": 2}}))
    )
    values = [row.metric("val", metric) * (-1 if metric == "loss" else 1) for row in record.history]
    assert record.kept_epoch == 1 + np.argmax(values) and len(values) == record.kept_epoch + 2 < 12


@pytest.mark.parametrize("balance", ["loss", "sampling"])
def test_a_run_with_every_option_resumes_exactly(photo_project, device, balance):
    options = {"balance": balance, "metric": "macro_f1", "patience": 3, "fit": "whole", "flip": "both"}
    options |= {"rotate": 30, "randaugment": 9, "erase": 0.5, "mixup": 0.2}
    params = small(
        {
            "training": options,
            "runtime.device": device,
            "runtime.deterministic": device == "cuda" and not SIMULATED,
        }
    )
    expected = weights_bytes(folder := train(params))
    assert training_record(folder).hardware.captured == (device == "cuda")
    with pytest.raises(Interrupted):
        train(params, stop_after=3)
    assert weights_bytes(train(params)) == expected
