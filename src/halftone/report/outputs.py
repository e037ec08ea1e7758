"""Everything that the plot stage writes."""

import json
from pathlib import Path

from halftone.core.files import write_bytes, write_json, write_text
from halftone.core.listed_outputs import PLOTS_DIR, delete_listed, list_outputs
from halftone.core.outputs import CONSTANT_PLOTS
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList
from halftone.data.packed import PREPARED_DIR
from halftone.report.charts import confusion_chart, loss_chart
from halftone.report.figures.catalogue import draw_all
from halftone.report.html_report import html_report
from halftone.report.markdown_report import markdown_report
from halftone.report.results import Results
from halftone.report.summary import curve_csv, summary

METRICS_DIR = Path("metrics")


def write_outputs(results: Results) -> None:
    pictures = draw_all(results)
    delete_listed(PLOTS_DIR)
    plots = {PLOTS_DIR / f"{name}.png": content for name, content in pictures.items()}
    for file, content in plots.items():
        write_bytes(file, content)
    list_outputs(PLOTS_DIR, [file for file in plots if file.name not in CONSTANT_PLOTS])
    for name, runs in results.variants.items():
        write_text(METRICS_DIR / f"curves/{name}.csv", curve_csv(runs.main))
        for kind, chart in (("loss", loss_chart), ("confusion", confusion_chart)):
            write_bytes(METRICS_DIR / f"charts/{kind}/{name}.json", _json_rows(chart(runs.main)))
    ImageList.of(PREPARED_DIR).save(IMAGE_LIST_FILE)
    write_text(METRICS_DIR / "report.html", html_report(results, pictures))
    write_text(METRICS_DIR / "report.md", markdown_report(results))
    write_json(METRICS_DIR / "summary.json", summary(results))


def _json_rows(rows: list[dict[str, object]]) -> bytes:
    return ("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n").encode()
