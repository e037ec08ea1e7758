"""How the whole audit's time grows with the number of images, and how many copies its index finds.

Run it as `python -m benchmarks.audit`. The features are made up, with 1 % copies and 2 % random labels.
"""

import argparse
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from benchmarks.race import print_table
from benchmarks.synthetic import write_project
from halftone.audit import duplicates
from halftone.audit.findings import audit
from halftone.features.tables import AUDIT_TABLES, FeatureTable, TableList


def measure(images: int) -> tuple[float, float]:
    """CPU seconds, and the share of the planted copies that were listed."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        planted = write_project(Path(), images)
        started = time.process_time()
        findings, _ = audit(FeatureTable.load(TableList.load(AUDIT_TABLES).paths()[0]), "synthetic")
        seconds = time.process_time() - started
    listed = {(pair.first.file, pair.second.file) for pair in findings.duplicates}
    return seconds, sum((f"{one}.jpg", f"{other}.jpg") in listed for one, other in planted) / len(planted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[20_000, 200_000])
    sizes = parser.parse_args().images
    results = [("index", images, *measure(images)) for images in sizes]
    with patch.object(duplicates, "EXACT_UP_TO", sizes[0]):
        results.append(("all pairs", sizes[0], *measure(sizes[0])))
    rows: list[list[object]] = [
        [search, f"{images:,}", f"{seconds:.1f}", f"{seconds / results[0][2]:.1f}×", f"{100 * recall:.1f} %"]
        for search, images, seconds, recall in results
    ]
    print_table("The audit", ["Search", "Images", "CPU seconds", "Ratio", "Planted copies found"], rows)


if __name__ == "__main__":
    main()
