"""The data that DVC itself shows: the summary for `dvc metrics diff`, and the charts of `dvc plots diff`."""

import pandas as pd

from halftone.core.markup.blocks import printable
from halftone.core.markup.numbers import label_list
from halftone.data.packed import names_of
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import METRICS, headline, metrics_of
from halftone.report.results import Results

# No timings: they differ on every run, and would make every curve file a change in Git.
CURVE_COLUMNS = (
    *("epoch", "train_loss", "train_top1", "val_loss", "val_top1", "lr", "loss_scale", "skipped_steps"),
    *("train_top5", "val_top5", "step", "image_size"),
)
CHARTED_CLASSES = 30


def summary(results: Results) -> dict[str, dict[str, float]]:
    return {name: _figures(results, runs) for name, runs in results.variants.items()}


def _figures(results: Results, runs: SeedRuns) -> dict[str, float]:
    figures = {
        "top1": runs.top1,
        "loss": runs.on_test("loss"),
        # Timings are not repeatable beyond three digits.
        "images_per_s": float(f"{runs.images_per_s:.3g}"),
        "peak_memory_mb": round(runs.peak_memory_mb),
        "size_mb": runs.main.size_mb,
    }
    for name in metrics_of(results.task):
        if results.task in METRICS[name].in_summary or name == runs.main.training.metric:
            figures[name] = runs.on_test(name)
    for name in ("top1", headline(results.task)):
        figures[f"val_{name}"] = runs.on_validation(name)
        figures[f"{name}_without_leaks"] = results.without_leaks(runs, name)
    if runs.main.cv:
        figures[f"cv_{headline(results.task)}"] = runs.main.cv.score.value
    return {name: round(value, 4) for name, value in figures.items() if value is not None}


def curves(record: RunRecord) -> pd.DataFrame:
    """A row for each epoch or, for a probe, for each strength of regularisation."""
    columns = dict.fromkeys([*CURVE_COLUMNS, *(f"val_{name}" for name in metrics_of(record.task))])
    return pd.DataFrame([row.model_dump() for row in record.training.history], columns=list(columns))


def confusion_chart(record: RunRecord) -> pd.DataFrame:
    """The number of images for each actual and predicted class. A set of several labels counts as a class."""
    # DVC pastes these into a script on its page.
    classes = [printable(name).replace("<", "‹") for name in record.classes]
    outcomes = record.test.outcomes
    answers = pd.DataFrame(
        {
            column: [label_list(names_of(target, classes)) for target in targets]
            for column, targets in (("actual", outcomes.labels), ("predicted", outcomes.predictions))
        }
    )
    names = answers.stack()
    mistakes = pd.Series(~outcomes.correct.repeat(2)).groupby(names.to_numpy(), sort=False).sum()
    shown = mistakes.sort_values(ascending=False, kind="stable").index[:CHARTED_CLASSES]
    # With the whole diagonal, a class that is never predicted keeps its column.
    diagonal = pd.DataFrame({"actual": shown, "predicted": shown, "images": 0})
    cells = pd.concat([diagonal, answers.where(answers.isin(shown.tolist()), "(others)").assign(images=1)])
    return cells.groupby(["actual", "predicted"], as_index=False).sum()
