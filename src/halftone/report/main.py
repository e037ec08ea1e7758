"""The plot stage: the metrics file, curves, figures and both reports of the selected runs."""

import json
from pathlib import Path

import pandas as pd

from halftone.config.review import ReviewSettings
from halftone.config.selection import Runs
from halftone.core.files import write_bytes, write_json, write_text
from halftone.core.listed_outputs import PLOTS_DIR, delete_listed, list_outputs
from halftone.core.outputs import CONSTANT_PLOTS
from halftone.core.params import Params
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList
from halftone.data.packed import PREPARED_DIR
from halftone.report.documents import html_report, markdown_report
from halftone.report.figures.catalogue import draw_all
from halftone.report.publish import clear_live_curves, publish_scores
from halftone.report.results import Results
from halftone.report.summary import confusion_chart, curves, summary

METRICS_DIR = Path("metrics")


def main(settings: Params) -> None:
    selection = Runs.from_params(settings)
    publish_scores(selection.runs())
    write_outputs(Results.load(selection, ReviewSettings(**settings.get("review", {}))))
    clear_live_curves()
    print("Wrote metrics/summary.json, metrics/report.md and metrics/report.html")


def write_outputs(results: Results) -> None:
    pictures = draw_all(results)
    delete_listed(PLOTS_DIR)
    plots = {PLOTS_DIR / f"{name}.png": content for name, content in pictures.items()}
    for file, content in plots.items():
        write_bytes(file, content)
    list_outputs(PLOTS_DIR, [file for file in plots if file.name not in CONSTANT_PLOTS])
    for name, runs in results.variants.items():
        curve = curves(runs.main)
        text = curve.to_csv(index=False, float_format="%.6g", lineterminator="\n")
        write_text(METRICS_DIR / f"curves/{name}.csv", text)
        _write_chart(f"loss/{name}", curve[["epoch", "train_loss", "val_loss"]].round(4))
        _write_chart(f"confusion/{name}", confusion_chart(runs.main))
    ImageList.of(PREPARED_DIR).save(IMAGE_LIST_FILE)
    write_text(METRICS_DIR / "report.html", html_report(results, pictures))
    write_text(METRICS_DIR / "report.md", markdown_report(results))
    write_json(METRICS_DIR / "summary.json", summary(results))


def _write_chart(name: str, chart: pd.DataFrame) -> None:
    """As JSON with one row a line, for readable diffs."""
    rows = map(json.dumps, json.loads(chart.to_json(orient="records")))
    write_text(METRICS_DIR / f"charts/{name}.json", "[\n" + ",\n".join(rows) + "\n]\n")
