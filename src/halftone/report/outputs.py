"""Everything that the plot stage writes."""

import json
from pathlib import Path

from halftone.core.files import write_bytes, write_json, write_text
from halftone.formats.image_list import IMAGE_LIST_FILE, ImageList
from halftone.formats.packed import PREPARED_DIR
from halftone.report.charts import confusion_chart, loss_chart
from halftone.report.figures.catalogue import draw_all
from halftone.report.html_report import html_report
from halftone.report.markdown_report import markdown_report
from halftone.report.results import Results
from halftone.report.summary import curve_csv, summary

METRICS_DIR = Path("metrics")


def write_outputs(results: Results) -> None:
    pictures = draw_all(results)
    curves = {name: curve_csv(runs.main).encode() for name, runs in results.variants.items()}
    _fill_folder(METRICS_DIR / "plots", ".png", pictures)
    _fill_folder(METRICS_DIR / "curves", ".csv", curves)
    for kind, chart in (("loss", loss_chart), ("confusion", confusion_chart)):
        files = {name: _json_rows(chart(runs.main)) for name, runs in results.variants.items()}
        _fill_folder(METRICS_DIR / "charts" / kind, ".json", files)
    ImageList.of(PREPARED_DIR).save(IMAGE_LIST_FILE)
    write_text(METRICS_DIR / "report.html", html_report(results, pictures))
    write_text(METRICS_DIR / "report.md", markdown_report(results))
    write_json(METRICS_DIR / "summary.json", summary(results))


def _json_rows(rows: list[dict[str, object]]) -> bytes:
    return ("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n").encode()


def _fill_folder(folder: Path, suffix: str, files: dict[str, bytes]) -> None:
    # DVC empties the folder first, but a run by hand would keep a deselected variant's files.
    for old in folder.glob(f"*{suffix}"):
        if old.stem not in files:
            old.unlink()
    for name, content in files.items():
        write_bytes(folder / f"{name}{suffix}", content)
