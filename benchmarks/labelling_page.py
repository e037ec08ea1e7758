"""How long the labelling page takes to show the next batch, and its server's peak memory.

Run it as `python -m benchmarks.labelling_page`, on Linux with chromium. The features are made up, and the
server is the real one. A time runs from Enter, which saves the batch's last 24 answers and refits the head,
until all the next photos are decoded in the browser.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import Page, sync_playwright

from benchmarks.race import print_table
from benchmarks.synthetic import write_project
from benchmarks.workspace import params_with
from halftone.core.params import yaml_text
from halftone.core.spreadsheets import csv_text
from halftone.data.corrections import LABELS_FILE, GivenLabels
from halftone.data.packed import PREPARED_DIR, SPLITS, PackedSplit
from halftone.data.sources.manifest import MANIFEST_FILE, Manifest

SERVER = "from halftone.label import main; main.run_stages = lambda: None; main.serve_page(0, False)"
BATCHES = 5
DECODED = "Promise.all([...document.querySelectorAll('main img')].map(image => image.decode()))"


def next_batch(page: Page, truth: dict[str, str], server: psutil.Process) -> tuple[float, float]:
    """The seconds that it took, and the server's CPU seconds, which do not depend on other load."""
    page.locator("body[aria-busy=false] .random").wait_for()
    classes = page.locator("#classes .name").all_inner_texts()
    for image in page.locator(".random img").all():
        image.click()
        page.keyboard.press(str((classes.index(truth[image.get_attribute("alt") or ""]) + 1) % 10))
    page.locator("#saved", has_text="Saved in").wait_for()
    page.wait_for_timeout(500)
    last, started = page.locator("main img").first.element_handle(), time.perf_counter()
    used = sum(server.cpu_times()[:2])
    page.keyboard.press("Enter")
    page.wait_for_function("image => !image.isConnected", arg=last)
    page.evaluate(DECODED)
    return time.perf_counter() - started, sum(server.cpu_times()[:2]) - used


def measure(project: Path, truth: dict[str, str], labelled: int, page: Page) -> list[object]:
    answers = [(f"{row}.jpg", truth[f"{row}.jpg"]) for row in range(len(truth))]
    answers = [answer for row, answer in enumerate(answers) if row * labelled % len(truth) < labelled]
    (project / "corrections.csv").write_text(csv_text(["file", "label"], answers))
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", SERVER], cwd=project, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            address, start_up = server.stdout.readline().split()[-1], time.perf_counter() - started
            page.goto(address)
            times = [next_batch(page, truth, psutil.Process(server.pid)) for _ in range(BATCHES)]
            started = time.perf_counter()
            page.keyboard.press("t")
            page.locator("[data-view=suspects][aria-current]").wait_for(timeout=600_000)
            suspects = time.perf_counter() - started
            peak = (
                int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]) / 1024
            )
        finally:
            server.terminate()
    batch = [f"{statistics.median(s):.2f} ({min(s):.2f} to {max(s):.2f})" for s in zip(*times, strict=True)]
    return [f"{len(answers):,}", *batch, f"{suspects:.1f}", f"{start_up:.0f}", f"{peak:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--labelled", type=int, nargs="+", default=[500, 18_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_project(project := Path(folder), options.images)
        splits = [PackedSplit(project / PREPARED_DIR, name) for name in SPLITS]
        truth = {
            f: names[0] for one in splits for f, names in zip(one.files.names, one.label_names(), strict=True)
        }
        given = GivenLabels(labels=dict.fromkeys(truth), columns=[], label_columns=[], rename={})
        given.save(project / PREPARED_DIR / LABELS_FILE)
        Manifest(root=".", files={}).save(project / MANIFEST_FILE)
        (project / "params.yaml").write_text(yaml_text(params_with({"data.corrections": "corrections.csv"})))
        quiet = [
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
        ]
        with playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet) as browser:
            rows = [
                measure(project, truth, labelled, browser.new_page(viewport={"width": 1920, "height": 1080}))
                for labelled in options.labelled
            ]
    header = [
        "Labelled",
        "Next batch, s",
        "Server's CPU, s",
        "Suspects tab, s",
        "Start-up, s",
        "Server's peak, MB",
    ]
    print_table(f"The labelling page on {options.images:,} photos", header, rows)


if __name__ == "__main__":
    main()
