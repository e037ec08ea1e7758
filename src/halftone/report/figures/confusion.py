"""A confusion matrix that stays readable however many classes there are."""

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from halftone.evaluate.run_record import RunRecord, TestPredictions
from halftone.report.figures.style import INK, class_label, shortened

CLASSES_SHOWN = 20


def confusions(outcomes: TestPredictions) -> pd.DataFrame:
    """The label, prediction and number of images of each kind of mistake, the commonest first."""
    answers = pd.DataFrame({"label": outcomes.labels, "prediction": outcomes.predictions})
    counts = answers[~outcomes.correct].groupby(["label", "prediction"], as_index=False).size()
    return counts.sort_values("size", ascending=False, kind="stable")


def confusion_matrix(outcomes: TestPredictions, at_most: int) -> pd.DataFrame:
    """True classes × predicted classes: all if they fit, else those of the commonest mistakes."""
    shown = list(range(outcomes.class_count))
    if len(shown) > at_most:
        involved = confusions(outcomes)[["label", "prediction"]].to_numpy().ravel().tolist()
        shown = list(dict.fromkeys(involved + shown))[:at_most]
    answers = pd.DataFrame({"label": outcomes.labels, "prediction": outcomes.predictions})
    counts = answers[answers.isin(shown).all(axis=1)].value_counts().unstack(fill_value=0)
    return counts.reindex(index=shown, columns=shown, fill_value=0)


def confusion_figure(record: RunRecord) -> Figure:
    assert isinstance(record.test.outcomes, TestPredictions)
    matrix = confusion_matrix(record.test.outcomes, CLASSES_SHOWN)
    shown, counts = matrix.index.tolist(), matrix.to_numpy()
    shares = counts / np.maximum(np.array(record.test.per_class.images)[shown], 1)[:, None]

    figure = Figure((5.8, 5.8), layout="tight")
    axes = figure.subplots()
    # The square root lets a few mistakes show beside a strong diagonal.
    axes.imshow(
        shares, cmap="Blues", norm=PowerNorm(0.5, vmin=0, vmax=1), aspect="auto", interpolation="none"
    )
    size = 12 if len(shown) <= 4 else 9 if len(shown) <= 10 else 7
    for row, column in np.argwhere(counts).tolist():
        text = axes.text(column, row, counts[row, column], ha="center", va="center", size=size)
        text.set(color="white" if shares[row, column] > 0.35 else INK, in_layout=False)
    labels = [class_label(record.classes, index, 18) for index in shown]
    axes.set_xticks(range(len(shown)), labels, size=size)
    if len(shown) * max(map(len, labels)) > 30:
        for label in axes.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(shown)), labels, size=size)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    scope = "test images"
    if len(shown) < len(record.classes):
        scope = f"{len(shown)} most confused of {len(record.classes):,}"
    axes.set(title=f"{shortened(record.variant, 20)}: {scope}", xlabel="Predicted class", ylabel="True class")
    return figure
