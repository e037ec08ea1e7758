"""Looking for what makes a score lie: copies, leaks, contradictory labels and thin classes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from halftone.data.packed import SPLITS, Part, Split
from halftone.data.readers.samples import Findings, Sample, some_of
from halftone.data.splits.assign import Splits

_FEW_IMAGES = 5
_SCENE_IMAGES, _SCENE_SHARE = 20, 1 / 3


def without_scenes(
    samples: Sequence[Sample], families: Sequence[Hashable], digests: Sequence[bytes], warnings: list[str]
) -> list[Hashable]:
    """A fixed camera's pictures all match. They give themselves away by their number and their labels."""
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
