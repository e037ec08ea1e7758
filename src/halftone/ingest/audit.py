"""Looking for what makes a score lie: copies, leaks, contradictory labels and thin classes."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from halftone.formats.packed import SPLITS, Split
from halftone.ingest.samples import Findings, Sample, some_of
from halftone.ingest.splits import Splits

_FEW_IMAGES = 5


def audit_copies(
    samples: Sequence[Sample], digests: Sequence[bytes], splits: Splits, findings: Findings
) -> None:
    first_seen: dict[bytes, tuple[Split, Sample]] = {}
    conflicts: set[bytes] = set()
    repeated = {digest for digest, count in Counter(digests).items() if count > 1}
    for split in SPLITS:
        for row in splits[split]:
            sample, digest = samples[row], digests[row]
            if digest not in repeated:
                continue
            first_split, first = first_seen.setdefault(digest, (split, sample))
            if first is sample:
                continue
            findings.lines["duplicates"].append(f"{sample.name} = {first.name}")
            if split != first_split:
                findings.lines["leaks"].append(f"{sample.name} ({split}) = {first.name} ({first_split})")
            if sample.labels != first.labels and digest not in conflicts:
                conflicts.add(digest)
                line = (
                    f"{sample.name} ({', '.join(sample.labels)}) = {first.name} ({', '.join(first.labels)})"
                )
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


def audit_classes(classes: list[str], counts: dict[Split, list[int]], findings: Findings) -> None:
    if none := [name for name, count in zip(classes, counts["train"], strict=True) if not count]:
        findings.notes.append(f"No training images of: {some_of(none)}. The model cannot learn them.")
    if single := [name for name, count in zip(classes, counts["val"], strict=True) if count == 1]:
        findings.notes.append(f"Only one validation image of: {some_of(single)}.")
    if few := [name for name, count in zip(classes, counts["train"], strict=True) if 0 < count < _FEW_IMAGES]:
        findings.notes.append(f"Fewer than {_FEW_IMAGES} training images of: {some_of(few)}.")
    for split in SPLITS[1:]:
        absent = [name for name, count in zip(classes, counts[split], strict=True) if not count]
        if 0 < len(absent) < len(classes):
            findings.notes.append(f"No {split} images of: {some_of(absent)}.")
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        findings.notes.append(
            f"These classes differ only in letter case, and were kept apart: {some_of(alike)}."
        )
