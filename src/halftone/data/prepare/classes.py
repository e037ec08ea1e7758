"""One list of classes for all the splits."""

import difflib
import re
from collections.abc import Container, Sequence

from halftone.core.errors import HalftoneError
from halftone.data.packed import Split
from halftone.data.readers.samples import Sample, some_of


def list_classes(samples: Sequence[Sample], declared: Sequence[str]) -> list[str]:
    """In the declared order, else sorted with 2 before 10."""
    present = {label for sample in samples for label in sample.labels}
    classes = [name for name in dict.fromkeys(declared) if name in present]
    return classes + sorted(present.difference(classes), key=_natural_order)


def check_classes(samples: Sequence[Sample], corrected: Container[str]) -> None:
    """For data that has no unlabelled images to add to it. A correction may name a new class anywhere."""
    classes = list_classes([sample for sample in samples if sample.split == "train"], ())
    trained = set(classes)
    untrained = {
        label: sample
        for sample in reversed(samples)
        for label in sample.labels
        if label not in trained and sample.name not in corrected
    }
    if untrained:
        lines = [_describe(label, untrained[label], classes) for label in sorted(untrained)]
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


def labels_needed(counts: dict[Split, list[int]], test_images: int, unlabelled: int) -> str | None:
    """What to do next, where there are too few labels to train and test a model."""
    trained = sum(map(bool, counts["train"]))
    if trained >= 2 and test_images:
        return None
    if not any(map(any, counts.values())):
        problem = f"None of the {unlabelled:,} photos has a label yet"
    elif trained < 2:
        problem = f"Training needs labelled training photos of two classes or more, and has them of {trained}"
    else:
        problem = "No test photo has a label yet, so a model could not be scored"
    return f"{problem}. Run `halftone label` to label some in the browser, and then `dvc repro` again"


def _natural_order(label: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), label), label


def _describe(label: str, sample: Sample, classes: list[str]) -> str:
    by_lower_case = {name.lower(): name for name in classes}
    close = difflib.get_close_matches(label.lower(), by_lower_case, n=1)
    hint = f"; did you mean {by_lower_case[close[0]]!r}?" if close else ""
    return f"{label!r} (as in {sample.name}{hint})"
