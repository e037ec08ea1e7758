"""Sharing samples out between train, validation and test.

Samples that must stay together form a unit. Each unit draws a number from its name and the seed alone, so
neither the order of the files nor the presence of others changes the draw.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from halftone.formats.packed import SPLITS, Split
from halftone.ingest.samples import Sample

Splits = dict[Split, list[int]]


@dataclass(frozen=True)
class SplitRules:
    # The share of the training pool to cut for each split that the data lacks.
    cuts: dict[Split, float]
    seed: int
    # Cut each class at its exact share, rather than each unit by its own draw.
    exact: bool


@dataclass(slots=True)
class _Unit:
    draw: float
    rows: list[int]
    split: Split = "train"


def settle_given_splits(samples: Sequence[Sample]) -> list[str]:
    """Move given splits up so that there is a train and, if possible, a test split. Returns notes on that."""
    given = {sample.split or "train" for sample in samples}
    moves: dict[Split, Split] = {}
    if "train" not in given:
        moves["val" if "val" in given else "test"] = "train"
    elif given == {"train", "val"}:
        moves["val"] = "test"
    for sample in samples:
        sample.split = moves.get(sample.split or "train", sample.split or "train")
    return [f"The data has no {new} split, so its {old} split serves as that." for old, new in moves.items()]


def assign_splits(
    samples: Sequence[Sample], rules: SplitRules, digests: Sequence[bytes] | None = None
) -> Splits:
    """Rows of `samples` for each split, in their own order. Samples with equal digests stay together."""
    units = _units(samples, digests, rules.seed)
    if rules.exact:
        _cut_each_class(units, samples, rules.cuts)
    else:
        for unit in units:
            unit.split = _split_at(unit.draw, rules.cuts)
    _fill_gaps(units, samples, rules.cuts)
    splits: Splits = {split: [] for split in SPLITS}
    for row, sample in enumerate(samples):
        if sample.split in ("val", "test"):
            splits[sample.split].append(row)
    for unit in units:
        splits[unit.split] += unit.rows
    return {split: sorted(rows) for split, rows in splits.items()}


def apply_limit(samples: Sequence[Sample], splits: Splits, limit: int | None, seed: int) -> Splits:
    """At most `limit` rows a split, taken from the classes in turn."""

    def limited(rows: list[int]) -> list[int]:
        if limit is None or len(rows) <= limit:
            return rows
        taken: Counter[str] = Counter()
        turns: list[tuple[int, int, int]] = []
        for row in sorted(rows, key=lambda row: _draw(f"limit {_key(samples[row])}", seed)):
            taken[samples[row].label] += 1
            turns.append((taken[samples[row].label], len(turns), row))
        return sorted(row for *_, row in sorted(turns)[:limit])

    return {split: limited(rows) for split, rows in splits.items()}


def _key(sample: Sample) -> str:
    return sample.key or sample.name


def _draw(key: str, seed: int) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {key}".encode()).digest()[:6]) / 2**48


def _units(samples: Sequence[Sample], digests: Sequence[bytes] | None, seed: int) -> list[_Unit]:
    """The training pool, joined by group and by pixels, in the order of the draws."""
    leader = list(range(len(samples)))

    def find(row: int) -> int:
        while leader[row] != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    pool = [row for row, sample in enumerate(samples) if sample.split in (None, "train")]
    first_with: dict[Hashable, int] = {}
    for row in pool:
        for tie in (samples[row].group, digests[row] if digests else None):
            if tie is not None:
                leader[find(row)] = find(first_with.setdefault(tie, row))
    members = defaultdict(list)
    for row in pool:
        members[find(row)].append(row)

    def name(rows: list[int]) -> str:
        groups = [group for row in rows if (group := samples[row].group) is not None]
        # The shortest, because a copy is usually called `x (1)` or `x copy`, and should follow `x`.
        return min(groups or [_key(samples[row]) for row in rows], key=lambda key: (len(key), key))

    units = [_Unit(_draw(name(rows), seed), rows) for rows in members.values()]
    return sorted(units, key=lambda unit: unit.draw)


def _split_at(position: float, cuts: dict[Split, float]) -> Split:
    """Test takes the low end and validation the high end, so each depends only on its own fraction."""
    if position < cuts.get("test", 0):
        return "test"
    return "val" if position >= 1 - cuts.get("val", 0) else "train"


def _cut_each_class(units: list[_Unit], samples: Sequence[Sample], cuts: dict[Split, float]) -> None:
    by_class = defaultdict(list)
    for unit in units:
        labels = [samples[row].label for row in unit.rows]
        by_class[labels[0] if len(labels) == 1 else Counter(labels).most_common(1)[0][0]].append(unit)
    for members in by_class.values():
        total = sum(len(unit.rows) for unit in members)
        before = 0
        for unit in members:
            unit.split = _split_at((before + len(unit.rows) / 2) / total, cuts)
            before += len(unit.rows)


def _fill_gaps(units: list[_Unit], samples: Sequence[Sample], cuts: dict[Split, float]) -> None:
    """Give every class a place in train, then in test, then see that validation is not empty."""
    by_class: defaultdict[str, list[_Unit]] = defaultdict(list)
    for unit in units:
        for label in {samples[row].label for row in unit.rows}:
            by_class[label].append(unit)

    def can_spare(unit: _Unit) -> bool:
        labels = {samples[row].label for row in unit.rows}
        return all(any(u.split == "train" and u is not unit for u in by_class[label]) for label in labels)

    def fill(split: Split, candidates: list[_Unit], donors: tuple[Split, ...]) -> None:
        if all(unit.split != split for unit in candidates):
            movable = (u for u in candidates if u.split in donors and (u.split != "train" or can_spare(u)))
            if unit := next(movable, None):
                unit.split = split

    for label in sorted(by_class):
        fill("train", by_class[label][::-1], donors=("val", "test"))
    if cuts.get("test"):
        for label in sorted(by_class):
            fill("test", by_class[label], donors=("train", "val"))
    if cuts.get("val"):
        fill("val", units[::-1], donors=("train",))
