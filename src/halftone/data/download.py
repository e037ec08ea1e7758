"""The `download` stage: fetch what a descriptor pins, or hash the local files."""

from pathlib import Path

from halftone.core.files import copy_file
from halftone.core.params import Params
from halftone.data.sources.location import check_corrections, check_dataset
from halftone.data.sources.manifest import CORRECTIONS_FILE, FETCHED_DIR, MANIFEST_FILE
from halftone.data.sources.pulled import check_pulled
from halftone.data.sources.scan import build_manifest
from halftone.data.sources.watching import local_data, set_watching


def main(settings: Params) -> None:
    dataset, corrections = Path(str(settings["dataset"])), settings["corrections"]
    check_dataset(dataset)
    if data := local_data(dataset):
        check_pulled(data)
        # An edit to a descriptor alone does not run `plan`.
        set_watching(dataset, [Path(corrections)] if corrections else [])
    manifest = build_manifest(dataset, FETCHED_DIR / "files")
    if corrections:
        check_corrections(Path(corrections))
        copy_file(Path(corrections), CORRECTIONS_FILE)
    manifest.save(MANIFEST_FILE)
    print(f"Recorded {len(manifest.files):,} file(s) in {MANIFEST_FILE}")
