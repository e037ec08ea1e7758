import numpy as np
import pytest

from halftone.data.balance import from_each_class
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.evaluate.scores import score
from halftone.report.figures.confusion import confusion_figure
from halftone.report.figures.costs import precision_figure, profile_figure
from halftone.report.figures.numerics import numerics_figure
from halftone.report.figures.predictions import TILE, TITLE_HEIGHT, predictions_figure
from halftone.report.figures.style import class_label, house_style, to_png
from tests.report.synthetic import (
    AWKWARD_CLASSES,
    numerics_record,
    run_record,
    training_record,
    write_project,
)


@pytest.fixture(autouse=True)
def styled():
    with house_style():
        yield


def test_confusion_rows_are_true_classes():
    scores = score(np.eye(2)[[1, 1, 1, 0]], np.array([0, 0, 1, 0]))
    (axes,) = confusion_figure(run_record("a", ["x", "y"], test=scores)).axes
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "1", (1, 0): "2", (1, 1): "1"}
    assert axes.get_ylabel() == "True class"


@pytest.mark.parametrize("count", [2, 1000])
def test_confusion_labels_stay_inside_the_picture(count):
    classes = [f"{name} {index}" for index, name in enumerate(AWKWARD_CLASSES * 150)][:count]
    figure = confusion_figure(run_record("a", classes, images=1000))
    to_png(figure)
    labels = figure.axes[0].get_xticklabels() + figure.axes[0].get_yticklabels()
    assert len(labels) == 2 * min(count, 20)
    assert all(figure.bbox.contains(*label.get_window_extent().min) for label in labels)


def test_a_name_that_no_font_draws_becomes_its_number():
    assert [class_label(["Größe", "\U0010fffd"], index, 10) for index in (0, 1)] == ["Größe", "class 1"]


def test_the_grid_shows_each_class_in_turn_with_its_own_pixels(tmp_path):
    assert from_each_class(np.array([1, 1, 1, 0, 0, 2]), 5).tolist() == [3, 0, 5, 4, 1]
    write_project(tmp_path, ["x", "y"])
    split = PackedSplit(tmp_path / PREPARED_DIR, "test")
    figure = predictions_figure(run_record("a", ["x", "y"]), split)
    sheet = figure.images[0].get_array()
    for row, caption in enumerate(figure.texts[1:7:2]):
        assert caption.get_text() == "xy"[row % 2]
        shown = sheet[TITLE_HEIGHT + TILE // 2, round(caption.get_position()[0] * sheet.shape[1]) + TILE // 2]
        assert shown.tolist() == split.pixels(row)[0, 0].tolist()


def test_problem_layers_are_named_however_deep_the_network():
    record = numerics_record(layers=300)
    axes = numerics_figure("a", record).axes[0]
    named = [label.get_text() for label in axes.get_xticklabels()]
    problems = {layer.layer for layer in record.formats["fp16"].layers if layer.problem}
    assert len(named) <= 40
    assert len(problems) == 2
    assert problems <= set(named)
    severity = axes.images[0].get_array()
    assert severity[2, 298] == 1
    assert severity.mask[3].nonzero()[0].tolist() == [298]
    assert severity[4:7].max() == 0


def test_an_emulated_run_gets_no_speed_bar():
    records = [
        run_record("a.fp32", ["x", "y"], training=training_record(images_per_s=100)),
        run_record("a.fp16", ["x", "y"], training=training_record(images_per_s=200, emulated=True)),
    ]
    speed = precision_figure(records).axes[1]
    assert [bar.get_width() for bar in speed.patches] == [100, 0]
    assert [text.get_text() for text in speed.texts] == ["100", "200 (emulated)"]


def test_the_profile_does_not_stack_a_step_on_its_own_parts():
    (axes,) = profile_figure({"a": {"step": 10.0, "forward": 3.0, "backward": 6.0}}).axes
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([0.3, 0.6])
