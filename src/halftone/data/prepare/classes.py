"""One list of classes for all the splits."""

import difflib
import re
from collections.abc import Sequence

from halftone.core.errors import HalftoneError
from halftone.data.readers.samples import Sample, some_of


def list_classes(samples: Sequence[Sample], declared: Sequence[str]) -> list[str]:
    """The training pool's labels: in the declared order, else sorted with 2 before 10."""
    present = {label for sample in samples if sample.split == "train" for label in sample.labels}
    classes = [name for name in dict.fromkeys(declared) if name in present]
    classes += sorted(present.difference(classes), key=_natural_order)
    strangers = {
        label: sample for sample in reversed(samples) for label in sample.labels if label not in present
    }
    if strangers:
        lines = [_describe(label, strangers[label], classes) for label in sorted(strangers)]
        raise HalftoneError(
            f"dataset: {len(lines)} class(es) have no training images: {some_of(lines)}. "
            f"Rename or remove them, or add images of them to train"
        )
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no labelled images"
        raise HalftoneError(
            f"dataset: found {found}. A classifier needs two classes or more: "
            f"a folder for each, or a CSV with a file column and a label column"
        )
    return classes


def _natural_order(label: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), label), label


def _describe(label: str, sample: Sample, classes: list[str]) -> str:
    by_lower_case = {name.lower(): name for name in classes}
    close = difflib.get_close_matches(label.lower(), by_lower_case, n=1)
    hint = f"; did you mean {by_lower_case[close[0]]!r}?" if close else ""
    return f"{label!r} (as in {sample.name}{hint})"
