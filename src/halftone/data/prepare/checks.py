"""Checks for what makes a score misleading: copies, leaks, related images, and missing or small classes."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence

from halftone.core.errors import HalftoneError
from halftone.data.corrections import Correction, GivenLabels
from halftone.data.packed import SPLITS, Part, Split
from halftone.data.prepare.splits import Splits
from halftone.data.readers.samples import Findings, Sample, Source, some_of
from halftone.data.tables.columns import may_name_groups

_FEW_IMAGES = 5
_SCENE_IMAGES, _SCENE_SHARE = 20, 1 / 3

# With fewer values, a column cannot fill three splits.
_FEWEST_GROUPS = 3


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


def check_test_split(splits: Splits, has_altered_copies: bool) -> None:
    if not splits["test"]:
        hint = ". If pictures that match pixel by pixel show different things, set data.copies=exact"
        raise HalftoneError(
            "dataset: no image is left for the test split. Some class needs two readable images that are no "
            "copies of each other, from different groups if data.group_column is set"
            + (hint if has_altered_copies else "")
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


def without_scenes(
    samples: Sequence[Sample], families: Sequence[Hashable], digests: Sequence[bytes], warnings: list[str]
) -> list[Hashable]:
    """A fixed camera's pictures all look like copies. So a huge family of mixed labels is dissolved."""
    labelled = [row for row, sample in enumerate(samples) if sample.is_labelled]
    scenes = {}
    # Among the labelled images alone too, so that unlabelled ones cannot outnumber a scene.
    for population in (labelled, range(len(samples))):
        for family, size in Counter(families[row] for row in population).most_common(2):
            rows = [row for row in population if families[row] == family]
            labels_may_differ = (
                len({samples[row].labels for row in rows}) > 1 or not samples[rows[0]].is_labelled
            )
            pictures = len({digests[row] for row in rows})
            if pictures >= _SCENE_IMAGES and size > _SCENE_SHARE * len(population) and labels_may_differ:
                scenes[family] = size
    warnings += (
        f"{size:,} images with different labels, or none, show one scene, as a fixed camera's do, so they do "
        "not count as copies. If some show the same object or moment, name that in data.group_column."
        for size in scenes.values()
    )
    return [digest if family in scenes else family for family, digest in zip(families, digests, strict=True)]


def audit_copies(
    samples: Sequence[Sample],
    digests: Sequence[bytes],
    families: Sequence[Hashable],
    parts: dict[Part, list[int]],
    findings: Findings,
) -> None:
    same_pixels: dict[bytes, Sample] = {}
    same_family: dict[Hashable, tuple[Part, Sample]] = {}
    conflicts: set[bytes] = set()
    repeated = {family for family, count in Counter(families).items() if count > 1}
    for split, rows in parts.items():
        for row in rows:
            sample, digest = samples[row], digests[row]
            if families[row] not in repeated:
                continue
            twin = same_pixels.setdefault(digest, sample)
            first_split, first = same_family.setdefault(families[row], (split, sample))
            if twin is not sample:
                findings.lines["duplicates"].append(f"{sample.name} = {twin.name}")
            elif first is not sample:
                findings.lines["altered_copies"].append(f"{sample.name} ≈ {first.name}")
            if not sample.is_labelled:
                continue
            if split != first_split:
                sign = "=" if twin is first else "≈"
                findings.lines["leaks"].append(f"{sample.name} ({split}) {sign} {first.name} ({first_split})")
            if sample.labels != twin.labels and digest not in conflicts:
                conflicts.add(digest)
                line = f"{sample.name} ({', '.join(sample.labels)}) = {twin.name} ({', '.join(twin.labels)})"
                findings.lines["label_conflicts"].append(line)


def audit_groups(samples: Sequence[Sample], splits: Splits, findings: Findings) -> None:
    homes = defaultdict(set)
    for split, rows in splits.items():
        for row in rows:
            if (group := samples[row].group) is not None:
                homes[group].add(split)
    if spread := sorted(group for group, found in homes.items() if len(found) > 1):
        findings.notes.append(f"The data's own splits divide {len(spread):,} group(s): {some_of(spread)}.")


def count_classes(samples: Sequence[Sample], splits: Splits, classes: list[str]) -> dict[Split, list[int]]:
    counts = {
        split: Counter(name for row in rows for name in samples[row].labels) for split, rows in splits.items()
    }
    return {split: [found[name] for name in classes] for split, found in counts.items()}


def class_notes(classes: list[str], counts: dict[Split, list[int]]) -> list[str]:
    notes = []
    if none := [name for name, count in zip(classes, counts["train"], strict=True) if not count]:
        notes.append(f"No training images of: {some_of(none)}. The model cannot learn them.")
    if single := [name for name, count in zip(classes, counts["val"], strict=True) if count == 1]:
        notes.append(f"Only one validation image of: {some_of(single)}.")
    if few := [name for name, count in zip(classes, counts["train"], strict=True) if 0 < count < _FEW_IMAGES]:
        notes.append(f"Fewer than {_FEW_IMAGES} training images of: {some_of(few)}.")
    for split in SPLITS[1:]:
        absent = [name for name, count in zip(classes, counts[split], strict=True) if not count]
        if 0 < len(absent) < len(classes):
            notes.append(f"No {split} images of: {some_of(absent)}.")
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        notes.append(f"These classes differ only in letter case, and were kept apart: {some_of(alike)}.")
    return notes


def group_warnings(source: Source, train: Sequence[Sample], test: Sequence[Sample]) -> list[str]:
    """Of columns that look like a patient or a sender, and that train and test share. The worst is first."""
    found = []
    for column in source.columns:
        if column in source.label_columns or not may_name_groups(column):
            continue
        cells = source.columns[column]()
        pairs = {(cells[s.name], s.labels) for s in (*train, *test) if cells.get(s.name)}
        groups = {group for group, _ in pairs}
        # A column such as `plant_id` may only number the classes.
        if len(groups) < _FEWEST_GROUPS or len(groups) == len(pairs) == len({labels for _, labels in pairs}):
            continue
        trained_on = groups.intersection(cells.get(sample.name) for sample in train)
        if shared := sum(cells.get(sample.name) in trained_on for sample in test):
            found.append((shared, len(groups), column))
    return [
        f"Column {column!r} looks like a group of related images: {shared:,} of {len(test):,} test images "
        f"({100 * shared / len(test):.0f} %) have their {column} in train, so the score may not hold for a "
        f"new one. Set data.group_column to {column!r} to keep each of its {count:,} groups in one split."
        for shared, count, column in sorted(found, key=lambda entry: entry[:2], reverse=True)
    ]


def correction_warnings(
    given: GivenLabels, corrections: Mapping[str, Correction], samples: Sequence[Sample], splits: Splits
) -> Iterator[str]:
    """How the corrections may bias the scores. `samples` have the data's own labels."""
    unused = 0
    for split in SPLITS[1:]:
        labelled = had_labels = changed = skipped = 0
        for sample in (samples[row] for row in splits[split]):
            correction = corrections.get(sample.name)
            before, after = (given.label_of(sample, split, row).names for row in (None, correction))
            labelled += after is not None
            had_labels += before is not None
            changed += before is not None and (after is None or set(after) != set(before))
            if correction:
                skipped += after is None and "skipped" in correction.source
                unused += correction.is_chosen and correction.is_answer and not correction.dropped
        if changed and split == "test":
            yield (
                f"Corrections relabel or drop {changed:,} of {had_labels:,} test images. If a model's "
                "answers picked them, that alone has raised the score."
            )
        if skipped:
            yield (
                f"{skipped:,} of {skipped + labelled:,} {split} photos were skipped in labelling. Scores "
                "leave them out, and are too high if those are the hard ones."
            )
    if unused:
        yield (
            f"{unused:,} label(s) are not used, since a model chose those photos and they now lie in "
            "validation or test. Has data.split_seed or a fraction changed?"
        )
