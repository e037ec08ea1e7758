"""Data for the charts of `dvc plots diff`, beside the curves."""

from collections import Counter

from halftone.core.markup.blocks import printable
from halftone.core.markup.numbers import label_list
from halftone.data.packed import names_of
from halftone.evaluate.run_record import RunRecord

MOST_CLASSES = 30
OTHERS = "(others)"


def loss_chart(record: RunRecord) -> list[dict[str, object]]:
    """For a probe, an epoch is one strength of regularisation."""
    return [
        {"epoch": row.epoch}
        | {f"{split}_loss": _rounded(row.metric(split, "loss")) for split in ("train", "val")}
        for row in record.training.history
    ]


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def confusion_chart(record: RunRecord) -> list[dict[str, object]]:
    """Counts, not images, so that it stays small. For multi-label data, each set of labels is a class."""
    # DVC pastes these into a script on its page.
    classes = [printable(name).replace("<", "‹") for name in record.classes]
    outcomes = record.test.outcomes
    cells = Counter(
        (label_list(names_of(label, classes)), label_list(names_of(answer, classes)))
        for label, answer in zip(outcomes.labels, outcomes.predictions, strict=True)
    )
    mistakes, shown = Counter[str](), Counter[tuple[str, str]]()
    for (actual, predicted), images in cells.items():
        mistakes.update(dict.fromkeys((actual, predicted), images * (actual != predicted)))
    names = {name: name for name, _ in mistakes.most_common(MOST_CLASSES)}
    # With the whole diagonal, a class that is never predicted keeps its column.
    shown.update({(name, name): 0 for name in names})
    for (actual, predicted), images in cells.items():
        shown[names.get(actual, OTHERS), names.get(predicted, OTHERS)] += images
    return [{"actual": cell[0], "predicted": cell[1], "images": shown[cell]} for cell in sorted(shown)]
