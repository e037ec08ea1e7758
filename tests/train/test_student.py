"""A student and its teacher, through the stages."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from torch import nn
from torch.distributions import Bernoulli, kl_divergence
from torch.nn import functional

from halftone import api
from halftone.core.errors import HalftoneError
from halftone.core.runs import RunName
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.evaluate.run_record import RunRecord
from halftone.features.linear import Head
from halftone.features.tables import FeatureTable, TableList, tables_of
from halftone.inference.export.write import Options, export_onnx
from halftone.models.fitted import FittedNetwork
from halftone.project.plan.checks import checked_runs
from halftone.project.plan.plans import LivePlan
from halftone.review.staleness import run_problems
from halftone.task import MULTI_LABEL, SINGLE_LABEL, Batch
from halftone.train.distil import Distillation, Lesson
from halftone.train.teachers import teacher_dir
from tests.project.pipeline.driving import change, stages_run, summary
from tests.support import published, run, run_stages, stage, training_record, weights_bytes, write_params
from tests.train.students import (
    BEFORE_TRAINING,
    interrupt,
    lesson_of,
    student_params,
    trained,
    write_partly_labelled,
)

MIXING = {"training.mixup": 0.4, "training.accumulation": 2}
# The random network's statistics are unlike any batch's. With a batch's, it takes long to regain its start.
OWN_STATISTICS = {"recipes.student.distil.batch_statistics": False}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return write_partly_labelled(tmp_path / "photos")


@pytest.fixture
def taught(dataset, tiny_dinov2):
    """A function that runs the stages up to `teach`, and returns the parameters."""

    def with_changes(changes=None):
        run_stages(params := student_params(tiny_dinov2, dataset, changes), *BEFORE_TRAINING)
        return params

    return with_changes


class Linear(nn.Module):
    """As much of a FittedNetwork as the loss uses. Its images are its features."""

    def __init__(self):
        super().__init__()
        self.centre, self.spread, self.head = torch.randn(6), torch.rand(6) + 0.5, nn.Linear(6, 4)

    def features(self, images):
        return images

    def classify(self, features):
        return self.head((features - self.centre) / self.spread)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("task", [SINGLE_LABEL, MULTI_LABEL], ids=lambda task: task.name)
def test_the_loss_and_its_gradient_are_those_of_pytorchs_own_functions(task, mixed):
    torch.manual_seed(0)
    teacher, targets, projection = 3 * torch.randn(9, 4), torch.randn(9, 5).half(), torch.randn(5, 6)
    labels = torch.rand(9, 4) < 0.5 if task.multi_label else torch.randint(4, (9,))
    lesson = Lesson(teacher.numpy(), targets.numpy(), projection.numpy(), answers=labels[5:].numpy())
    changes = {"temperature": 3, "label_weight": 0.7, "feature_weight": 1.5}
    recipe = published("student", {"recipes.student.distil": changes, "training.smoothing": 0.1})
    network, images = Linear(), torch.randn(5, 6, requires_grad=True)
    rows, others = torch.tensor([7, 4, 5, 0, 2]), torch.tensor([1, 8, 3, 6, 2])

    def expected(rows):
        rows, features = rows[:4], (images[:4] - network.centre) / network.spread
        logits, known = network.head(features), rows < 5
        if task.multi_label:
            soft = kl_divergence(Bernoulli(logits=teacher[rows] / 3), Bernoulli(logits=logits / 3)).sum() / 4
            smoothed = labels[rows][known] * 0.9 + 0.05
            hard = functional.binary_cross_entropy_with_logits(logits[known], smoothed, reduction="sum") / 4
        else:
            soft = functional.kl_div(
                (logits / 3).log_softmax(1), (teacher[rows] / 3).softmax(1), reduction="sum"
            )
            hard = functional.cross_entropy(
                logits[known], labels[rows][known], reduction="sum", label_smoothing=0.1
            )
        pairs = features @ projection.T, targets[rows].float(), torch.ones(4)
        return 9 * soft + 0.7 * hard + 1.5 * functional.cosine_embedding_loss(*pairs, reduction="sum")

    mix = {"other_labels": labels[others], "other_rows": others, "weight": torch.tensor(0.3)} if mixed else {}
    batch = Batch(images, labels[rows], slice(0, 4), rows=rows, **mix)
    loss, _ = Distillation(task, lesson, recipe, torch.device("cpu"))(network, batch)
    reference = 0.3 * expected(rows) + 0.7 * expected(others) if mixed else expected(rows)
    torch.testing.assert_close(loss, reference)
    torch.testing.assert_close(torch.autograd.grad(loss, images), torch.autograd.grad(reference, images))


@pytest.mark.parametrize("teacher", ["probe", "finetune", "tiny"])
def test_each_row_of_the_lesson_is_what_the_teacher_predicts_for_that_file(taught, dataset, teacher):
    params = taught({"recipes.student.teacher": teacher, "recipes.finetune.epochs": 2})
    lesson, _ = lesson_of(params)
    images = lesson.images(PREPARED_DIR)
    answers = api.predict(
        api.load_model(teacher_dir(teacher)), [dataset / name for name in images.files.names]
    )
    chances = SINGLE_LABEL.confidence(lesson.logits)
    assert chances == pytest.approx([answer["probability"] for answer in answers], abs=2e-3)
    unlabelled = slice(len(PackedSplit(PREPARED_DIR, "train")), None)
    assert len(answers[unlabelled]) > 15 and chances.std() > 0.02
    assert images.label_names()[unlabelled] == [[answer["label"]] for answer in answers[unlabelled]]


def test_the_student_starts_from_ridge_regression_and_moves_towards_its_teacher(taught, dataset):
    from sklearn.linear_model import Ridge  # a GPU kit's machine collects this file, and may lack it

    params = taught({"epochs": 12})
    lesson, head = lesson_of(params)
    images = lesson.images(PREPARED_DIR)
    features = FeatureTable.load(TableList.load(tables_of("student")).paths()[0]).of(images)
    start = Head.load(head)
    inputs = (features - start.centre) / start.spread
    reference = Ridge(alpha=inputs.shape[1]).fit(inputs, np.hstack([lesson.logits, lesson.features]))
    np.testing.assert_allclose(np.vstack([start.weight, lesson.projection]), reference.coef_, atol=1e-3)
    np.testing.assert_allclose(start.logits(features), reference.predict(inputs)[:, :3], atol=1e-3)

    _, history = trained(params)
    assert history[-1]["train_loss"] < 0.9 * history[0]["train_loss"]
    assert history[-1]["step"] == 12 * (len(images) // 11)


@pytest.mark.parametrize("follows", [True, False])
def test_batch_norm_follows_the_data_only_in_trained_layers_that_see_several_pixels(taught, follows):
    changes = {"recipes.student.distil.batch_statistics": follows, "data.val_fraction": 0}
    trained(taught({**changes, "recipes.student.network.frozen": 0.2}))
    weights = load_file("models/student/model.safetensors")
    # A new layer's means are zero. At 28 px, the maps are 1×1 from the middle of layer4 on.
    moved = {
        name.removeprefix("body.").removesuffix(".running_mean")
        for name, means in weights.items()
        if name.endswith("running_mean") and means.any()
    }
    wide = {"layer2.0.bn1", "layer2.0.bn2", "layer3.0.bn1", "layer3.0.bn3"}
    assert (wide <= moved and moved.isdisjoint({"bn1", "layer4.0.bn2"})) if follows else not moved


def test_nothing_that_is_held_out_or_like_it_reaches_the_student(taught, dataset):
    with (dataset / "labels.csv").open("a") as table:
        for number in range(0, 88, 2):
            Image.open(dataset / f"{number}.png").save(dataset / f"{number}.jpg", quality=95)
            table.write(f"{number}.jpg,unlabelled\n")
    seen = set(lesson_of(taught())[0].images(PREPARED_DIR).files.names)
    parts = [PackedSplit(PREPARED_DIR, name) for name in ("train", "val", "test", "unlabelled")]
    splits = {
        name: split for part in parts for name, split in zip(part.files.names, part.splits, strict=True)
    }
    assert set(parts[-1].splits) == {"train", "val", "test"}
    assert seen == {name for name, split in splits.items() if split == "train"}
    held_out = {Path(name).stem for name in splits.keys() - seen}
    assert not held_out & {Path(name).stem for name in seen}


def test_the_groups_of_held_out_photos_stay_out_too(taught, dataset):
    header, *rows = (dataset / "labels.csv").read_text().splitlines()
    plants = [f"{row},plant{number % 22}" for number, row in enumerate(rows)]
    (dataset / "labels.csv").write_text("\n".join([f"{header},plant", *plants]))
    params = taught({"data.group_column": "plant", "data.label_column": "label"})
    seen = lesson_of(params)[0].images(PREPARED_DIR).files.names
    held_out = [name for split in ("val", "test") for name in PackedSplit(PREPARED_DIR, split).files.names]
    seen_plants, held_out_plants = (
        {int(Path(name).stem) % 22 for name in names} for names in (seen, held_out)
    )
    assert seen_plants.isdisjoint(held_out_plants) and len(seen) == 4 * len(seen_plants)


def test_a_corrected_label_changes_the_lesson_and_runs_no_backbone(taught, capsys):
    before, _ = lesson_of(taught())
    train = PackedSplit(PREPARED_DIR, "train")
    wrong = train.info.classes[train.labels[0] - 1]
    Path("corrections.csv").write_text(f"file,label\n{train.files.names[0]},{wrong}\n")
    capsys.readouterr()
    after, _ = lesson_of(taught({"data.corrections": "corrections.csv"}))
    assert capsys.readouterr().out.count("88 known, 0 to compute") == 2
    assert np.abs(np.sort(after.logits, 0) - np.sort(before.logits, 0)).max() > 0.01


def test_a_teacher_is_trained_and_run_once_however_it_is_asked_for(taught, capsys):
    changes = {"recipes.student.teacher": "tiny", "variants": ["tiny", "student"]}
    params = taught({**changes, "variants": ["tiny"]})
    weights, _ = trained(params, "tiny")
    capsys.readouterr()
    params = taught(changes)
    assert weights_bytes(teacher_dir("tiny")) == weights
    shutil.rmtree("models")
    assert trained(params, "tiny")[0] == weights
    shutil.rmtree("models")
    taught({**changes, "extra_seeds": [1]})
    shown = capsys.readouterr().out
    assert shown.count("is copied") == 3 and "epoch" not in shown
    assert [line.endswith(" 0 to compute") for line in shown.splitlines() if "Answers of" in line] == [
        False,
        True,
    ]

    note = Path("data/teachers/runs/student.json").read_text()
    taught({**changes, "recipes.tiny.epochs": 2})
    assert weights_bytes(teacher_dir("tiny")) != weights
    assert Path("data/teachers/runs/student.json").read_text() != note


@pytest.mark.slow
def test_a_student_can_teach_and_its_export_holds_only_the_network_and_its_head(taught):
    params = taught({"variants": ["pupil"], "recipes.pupil": {"base": "student", "teacher": "student"}})
    trained(params, "pupil")
    assert LivePlan(params).teachers == [RunName("probe"), RunName("student")]
    weights = load_file("models/pupil/model.safetensors")
    assert {name for name in weights if not name.startswith("body.")} == {
        *("centre", "spread", "head.weight", "head.bias")
    }
    export_onnx(Path("models/pupil"), file := Path("pupil.onnx"), Options())
    shape = sorted(lesson_of(params, "pupil")[0].projection.shape)
    assert not [tensor.name for tensor in onnx.load(file).graph.initializer if sorted(tensor.dims) == shape]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_resumed_student_is_byte_identical(taught, capsys, precision):
    params = taught({"precision": precision, **MIXING})
    unbroken = trained(params)
    for steps in (2, 5):
        interrupt(params, steps)
    assert trained(params) == unbroken
    assert capsys.readouterr().out.count("Resuming student") == 2


def test_a_checkpoint_from_another_teacher_is_not_resumed(taught, capsys):
    interrupt(taught(), 3)
    trained(taught({"recipes.probe.init.head_decay": 2.5}))
    assert "Resuming" not in capsys.readouterr().out


def test_a_student_that_only_gets_worse_stays_as_it_started(taught, monkeypatch):
    losses = Distillation._losses
    monkeypatch.setattr(Distillation, "_losses", lambda *arguments: -losses(*arguments))
    params = taught()
    start = load_file(lesson_of(params)[1])
    trained(params)
    record = training_record(Path("models/student"))
    assert record.kept_epoch == 0 and all(row.val_loss > record.start["loss"] for row in record.history)
    assert (load_file("models/student/model.safetensors")["head.weight"] == start["head.weight"]).all()


@pytest.mark.parametrize("scale", [0, -1e4])
def test_a_students_explosion_is_judged_on_the_scale_of_its_own_loss(taught, monkeypatch, scale):
    params = taught({"epochs": 1, "recipes.student.distil.feature_weight": 100})
    classify = FittedNetwork.classify
    monkeypatch.setattr(FittedNetwork, "classify", lambda *arguments: scale * classify(*arguments))
    if scale:
        with pytest.raises(HalftoneError, match="where guessing gives 105"):  # 4.3 ln 3 + 100
            trained(params)
    else:  # it only guesses, though without a teacher such a loss would be an explosion
        _, [epoch] = trained(params)
        assert epoch["train_loss"] > 10 * np.log(3) and epoch["train_top1"] < 0.1 + 1 / 3


def test_a_student_keeps_its_last_epoch_that_is_not_below_its_start(taught):
    trained(taught({"epochs": 8, **OWN_STATISTICS}))
    record = training_record(Path("models/student"))
    ranks = [(record.start["top1"], -record.start["loss"])]
    ranks += [(row.val_top1, -row.val_loss) for row in record.history]
    assert record.kept_epoch == max(epoch for epoch, rank in enumerate(ranks) if rank >= ranks[0]) > 0


@pytest.mark.slow
def test_a_student_learns_several_labels_an_image(dataset, tiny_dinov2):
    photos = write_partly_labelled(dataset.with_name("tagged"), several_labels=True)
    changes = {"epochs": 6, "training.balance": "loss", "data.label_separator": ";", **MIXING}
    params = student_params(tiny_dinov2, photos, changes | OWN_STATISTICS)
    run_stages(params, *BEFORE_TRAINING, "train@student", "evaluate@student")
    assert len(json.loads(Path("models/student/model.json").read_text())["thresholds"]) == 3
    record = training_record(Path("models/student"))
    assert record.history[-1].train_loss < record.history[0].train_loss
    assert record.history[-1].val_map > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["local", pytest.param("ray", marks=pytest.mark.long)])
def test_two_workers_train_the_student_that_one_does(taught, launcher):
    # Adam would blow up the rounding in gradients that are nearly zero. BatchNorm sees each worker's part.
    params = taught(MIXING | OWN_STATISTICS | {"recipes.student.optimizer": {"name": "sgd", "lr": 0.01}})
    _, alone = trained(params)
    params["runtime"] |= {"workers": 2, "launcher": launcher}
    write_params(Path(), params)
    run(Path(), *stage("train", "student"))
    record = training_record(Path("models/student"))
    assert record.hardware.workers == 2
    for name in ("train_loss", "val_loss"):
        losses = [getattr(row, name) for row in record.history]
        assert losses == pytest.approx([row[name] for row in alone], rel=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("resident_mb", [0, "auto"])
def test_a_captured_student_gives_the_bytes_of_an_eager_and_a_resumed_one(taught, resident_mb):
    runtime = {"runtime.device": "cuda", "runtime.compile": False, "runtime.resident_mb": resident_mb}
    params = taught({"precision": "fp16", **MIXING, **runtime})
    replayed = trained(params)
    assert training_record(Path("models/student")).hardware.captured
    interrupt(params, 3)
    assert trained(params) == replayed
    params["runtime"]["cuda_graphs"] = False
    assert trained(params) == replayed
    assert not training_record(Path("models/student")).hardware.captured


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recipes.student.teacher": "student"}, r"cannot be its own teacher \(student -> student\)"),
        (
            {"recipes.student.teacher": "b", "recipes.b": {"base": "student", "teacher": "student"}},
            r"recipes\.b\.teacher: .* \(student -> b -> student\)",
        ),
        ({"recipes.student.teacher": "prboe"}, r"recipes\.student\.teacher: unknown recipe 'prboe'.*probe"),
        ({"recipes.tiny.teacher": "probe"}, "a student is a pretrained network"),
        ({"recipes.tiny.distil.temperature": 4}, "distil needs a teacher"),
    ],
)
def test_a_teacher_that_cannot_be_is_refused_by_the_plan(dataset, tiny_dinov2, changes, message):
    with pytest.raises(HalftoneError, match=message):
        checked_runs(student_params(tiny_dinov2, dataset, changes))


@pytest.mark.slow
def test_review_finds_a_student_stale_once_its_teachers_settings_change(taught):
    run_stages(params := taught({"epochs": 1}), "train@student", "evaluate@student")
    run = RunName("student")
    record = RunRecord.load(run.scores_dir / "run.json")
    assert not run_problems(params, run, record, None)
    params["recipes"]["probe"]["init"] = {"head_decay": 2.5}
    assert run_problems(params, run, record, None) == ["trained with another teacher.recipe.init.head_decay"]


def test_a_student_run_by_hand_asks_for_its_teacher(dataset, tiny_dinov2):
    with pytest.raises(HalftoneError, match="learns from probe, which has not been trained"):
        run_stages(student_params(tiny_dinov2, dataset), "download", "preprocess", "train@student")


@pytest.mark.slow
@pytest.mark.long
def test_dvc_trains_the_teacher_first_and_retrains_only_what_a_change_affects(
    dvc_project, dataset, tiny_dinov2
):
    write_params(dvc_project, student_params(tiny_dinov2, dataset, {"extra_seeds": [1]}))
    run(dvc_project, "halftone", "run", "--jobs", "2")
    assert list(summary(dvc_project)) == ["student"] and not (dvc_project / "models/probe").exists()
    assert weights_bytes(dvc_project / "models/student.seed-1") != weights_bytes(
        dvc_project / "models/student"
    )

    def trainings(*options):
        return sorted(name for name in stages_run(dvc_project, "exp", "run", *options) if "train" in name)

    change(dvc_project, {"extra_seeds": []})
    assert trainings("-S", "variants=[probe,student]") == ["train@probe"]
    assert weights_bytes(dvc_project / "models/probe") == weights_bytes(dvc_project / teacher_dir("probe"))
    assert trainings("-S", "++recipes.student.epochs=1") == ["train@student"]
    assert trainings("-S", "++recipes.probe.init.head_decay=2.5") == ["train@probe", "train@student"]
