"""`data/pinned/splits.json`: keeps the splits of a project that an earlier release split by file names.

Splits now follow the images' content. Without these pins, such a project's test images would all change.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from halftone.core.files import write_bytes
from halftone.core.params import Params
from halftone.core.versioned import Versioned
from halftone.data.data_report import DATA_REPORT_FILE
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList, each_id, short_id
from halftone.data.packed import INFO_FILE, PREPARED_DIR, SPLITS, Files, Split, files_path
from halftone.data.prepare.splits import Pin, SplitRules, assign_splits, limit_draws
from halftone.data.readers.samples import Sample

PINS_FILE = Path("data/pinned/splits.json")

# The last format versions from a release that split by names.
_OLD_REPORT, _OLD_PREPARED = 1, 2
_RECORD_LAYOUTS = ("IDX files", "CIFAR batches", "parquet")
_SETTINGS = ("split_seed", "val_fraction", "test_fraction")


class PinnedSplits(Versioned):
    # The settings that the splits were cut with.
    split_seed: int = 0
    val_fraction: float = 0.1
    test_fraction: float = 0.2
    # False until `preprocess` has added the images that the project's results do not list.
    complete: bool = False
    # As in metrics/images.json, in the order in which `limit` takes them.
    ids: dict[Split, str] = Field(default_factory=dict)

    def by_id(self) -> dict[str, Pin]:
        test, val = self.test_fraction, self.val_fraction
        ranges = {"test": (0, test), "train": (test, 1 - val), "val": (1 - val, 1)}
        lists = {split: each_id(text) for split, text in self.ids.items()}
        return {
            id: Pin(split, *ranges[split], place / len(ids))
            for split, ids in lists.items()
            for place, id in enumerate(ids)
        }


def pinned_splits(params: Params) -> dict[str, bytes]:
    """The pin file's content by its path, if this project needs one. The data itself need not be there."""
    if PINS_FILE.exists():
        return {}
    report, listed = _if_old(DATA_REPORT_FILE, _OLD_REPORT), None
    if report and not report.get("layout", "").startswith(_RECORD_LAYOUTS):
        listed = _listed_ids(report.get("digest")) or (_prepared_ids() or {})
    elif _if_old(PREPARED_DIR / INFO_FILE, _OLD_PREPARED):
        # A pull may have replaced the committed results with the sample's.
        report, listed = {}, _prepared_ids()
    if listed is None:
        return {}
    settings = (report.get("params") or params).get("data") or {}
    given = {key: settings[key] for key in _SETTINGS if settings.get(key) is not None}
    pins = PinnedSplits.model_validate({**given, "ids": listed})
    return {PINS_FILE.as_posix(): f"{json.dumps(pins.content(), indent=2)}\n".encode()}


def pin_splits(params: Params) -> None:
    for name, content in pinned_splits(params).items():
        write_bytes(Path(name), content)
        print(f"Wrote {name}, which keeps this project's test images. Commit it.")


def load_pins(samples: Sequence[Sample], ids: Sequence[str], rules: SplitRules) -> dict[int, Pin]:
    """By row. Empty where there are none, or where another seed asks for other splits."""
    if not PINS_FILE.is_file() or (pins := PinnedSplits.load(PINS_FILE)).split_seed != rules.seed:
        return {}
    if not pins.complete:
        _complete(pins, samples, ids, rules)
        pins.save(PINS_FILE)
        print(f"Completed {PINS_FILE}, which keeps this project's test images. Commit it.")
    by_id = pins.by_id()
    return {row: pin for row, id in enumerate(ids) if (pin := by_id.get(short_id(id)))}


def _complete(pins: PinnedSplits, samples: Sequence[Sample], ids: Sequence[str], rules: SplitRules) -> None:
    """Pins the images that the old results do not list, such as those beyond `limit`, by the old rule."""
    fractions = {"val": pins.val_fraction, "test": pins.test_fraction}
    old_rules = SplitRules({split: fractions[split] for split in rules.cuts}, rules.seed, rules.exact)
    by_name = {row: split for split, rows in assign_splits(samples, old_rules, ids).items() for row in rows}
    listed = {id: pin.split for id, pin in pins.by_id().items()}
    order = sorted(by_name, key=limit_draws(samples, rules.seed))
    homes = {short_id(ids[row]): by_name[row] for row in order} | listed
    pins.ids = {split: "".join(id for id, home in homes.items() if home == split) for split in SPLITS}
    pins.complete = True


def _if_old(path: Path, last_version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):  # absent, or in a merge conflict
        return {}
    return content if content.get("format_version", 0) <= last_version else {}


def _listed_ids(digest: str | None) -> dict[Split, str]:
    if _if_old(IMAGE_LIST_FILE, ImageList.VERSION).get("data_digest", "") != digest:
        return {}
    return {split: images.ids for split, images in ImageList.load(IMAGE_LIST_FILE).splits.items()}


def _prepared_ids() -> dict[Split, str] | None:
    """None for published records, whose splits need no pins."""
    if not _if_old(PREPARED_DIR / INFO_FILE, _OLD_PREPARED) or not files_path(PREPARED_DIR, "test").is_file():
        return {}
    files = {
        split: Files.model_validate_json(files_path(PREPARED_DIR, split).read_bytes()) for split in SPLITS
    }
    if all(name.rpartition(" #")[2].isdecimal() for name in files["test"].names):
        return None
    return {split: "".join(map(short_id, listed.ids)) for split, listed in files.items()}
