"""Assigning images to train, validation and test.

Images that must stay together, such as copies or one patient's, form a unit. Each unit gets a "draw", a hash
of its name and the seed between 0 and 1, which decides its split. So neither the order of the files nor the
presence of others matters. A record's name is its row number, and a file's is the hash of its pixels.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple, Self

from halftone.config.data import DataSettings
from halftone.data.images.decode import open_image
from halftone.data.packed import SPLITS, Split
from halftone.data.prepare.conversion import content_id, read_content
from halftone.data.readers.samples import Sample

Splits = dict[Split, list[int]]


@dataclass(frozen=True)
class SplitRules:
    # The share of the training pool to cut for each split that the data lacks.
    cuts: dict[Split, float]
    seed: int
    # Cut each class at its exact share, rather than each unit by its own draw.
    exact: bool

    @classmethod
    def of(cls, images: Sequence[Sample], is_records: bool, settings: DataSettings) -> Self:
        given = _given_splits(images)
        fractions: dict[Split, float] = {"val": settings.val_fraction, "test": settings.test_fraction}
        return cls(
            cuts={split: fraction for split, fraction in fractions.items() if split not in given},
            seed=settings.split_seed,
            exact=is_records if settings.split_method == "auto" else settings.split_method == "exact",
        )


@dataclass(slots=True)
class _Unit:
    draw: float
    rows: list[int]
    # Of those rows that have one.
    labels: list[str]
    split: Split = "train"


def _given_splits(samples: Sequence[Sample]) -> set[Split]:
    """A competition's test images have no labels, so they make no test split beside labelled images."""
    labelled = {sample.split or "train" for sample in samples if sample.is_labelled}
    return labelled or {sample.split or "train" for sample in samples}


def settle_given_splits(samples: Sequence[Sample]) -> list[str]:
    """Renames the data's splits so that there is a train and, if possible, a test split. Returns notes."""
    given = _given_splits(samples)
    # Unlabelled photos can become the training images for a test split that is labelled already.
    given |= {"train" for sample in samples if sample.split in (None, "train")}
    moves: dict[Split, Split] = {}
    if "train" not in given:
        moves["val" if "val" in given else "test"] = "train"
    elif given == {"train", "val"}:
        moves["val"] = "test"
    for sample in samples:
        sample.split = moves.get(sample.split or "train", sample.split or "train")
    return [f"The data has no {new} split, so its {old} split serves as that." for old, new in moves.items()]


def assign_splits(
    samples: Sequence[Sample],
    rules: SplitRules,
    families: Sequence[Hashable] | None = None,
    draws: Callable[[list[int]], float] | None = None,
) -> Splits:
    """Rows of `samples` for each split, in their own order. Groups and families of copies stay together."""
    pool = [row for row, sample in enumerate(samples) if sample.split in (None, "train")]
    draws = draws or partial(_draw_by_name, samples, rules.seed)
    units = [
        _Unit(draws(rows), rows, [samples[row].label for row in rows if samples[row].is_labelled])
        for rows in related(samples, families, pool)
    ]
    units.sort(key=lambda unit: unit.draw)
    if rules.exact:
        _cut_each_class(units, rules.cuts)
    else:
        for unit in units:
            unit.split = split_at(unit.draw, rules.cuts)
    _fill_gaps([unit for unit in units if unit.labels], rules.cuts)
    homes = {row: sample.split for row, sample in enumerate(samples)}
    homes.update((row, unit.split) for unit in units for row in unit.rows)
    if not all(sample.is_labelled for sample in samples):
        # An unlabelled image follows its copy or its group into a held-out split that the data gives.
        for rows in related(samples, families, list(homes)):
            given = {samples[row].split for row in rows}
            if held_out := next((split for split in ("test", "val") if split in given), None):
                homes.update((row, held_out) for row in rows if not samples[row].is_labelled)
    return {split: [row for row, home in homes.items() if home == split] for split in SPLITS}


def apply_limit(
    samples: Sequence[Sample], splits: Splits, limit: int | None, draws: Callable[[int], float]
) -> Splits:
    """At most `limit` labelled rows a split, taken from the classes in turn, and as many unlabelled ones."""

    def limited(rows: list[int]) -> list[int]:
        if limit is None or len(rows) <= limit:
            return rows
        counters: dict[str, Iterator[int]] = defaultdict(count)
        turns = {row: next(counters[samples[row].label]) for row in sorted(rows, key=draws)}
        return sorted(turns, key=turns.__getitem__)[:limit]

    return {
        split: sorted(
            limited([row for row in rows if samples[row].is_labelled])
            + limited([row for row in rows if not samples[row].is_labelled])
        )
        for split, rows in splits.items()
    }


def limit_draws(samples: Sequence[Sample], seed: int) -> Callable[[int], float]:
    """The order in which `limit` takes records."""
    return lambda row: draw(f"limit {_key(samples[row])}", seed)


def _key(sample: Sample) -> str:
    return sample.key or sample.name


def draw(key: str, seed: int) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {key}".encode()).digest()[:6]) / 2**48


def _draw_by_name(samples: Sequence[Sample], seed: int, rows: list[int]) -> float:
    groups = [group for row in rows if (group := samples[row].group) is not None]
    return draw(_shortest(groups or [_key(samples[row]) for row in rows]), seed)


def _shortest(names: list[str]) -> str:
    return min(names, key=lambda name: (len(name), name))


def related(
    samples: Sequence[Sample], families: Sequence[Hashable] | None, rows: list[int]
) -> Iterable[list[int]]:
    """The rows as units: those that share a group or a family of copies are one."""
    parent = list(range(len(samples)))

    def find(row: int) -> int:  # union-find, as scipy's would be slow to import
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    first_with: dict[tuple[int, Hashable], int] = {}
    for row in rows:
        for kind, tie in enumerate((samples[row].group, families[row] if families else None)):
            if tie is not None:
                parent[find(row)] = find(first_with.setdefault((kind, tie), row))
    members = defaultdict(list)
    for row in rows:
        members[find(row)].append(row)
    return members.values()


def split_at(position: float, cuts: dict[Split, float]) -> Split:
    """Test takes the low end and validation the high end, so each depends only on its own fraction."""
    if position < cuts.get("test", 0):
        return "test"
    return "val" if position >= 1 - cuts.get("val", 0) else "train"


def _cut_each_class(units: list[_Unit], cuts: dict[Split, float]) -> None:
    by_class = defaultdict(list)
    for unit in units:
        # The units without any label are cut as one more class.
        labels = Counter(unit.labels)
        by_class[max(labels, key=labels.__getitem__, default=None)].append(unit)
    for members in by_class.values():
        total = sum(len(unit.rows) for unit in members)
        before = 0
        for unit in members:
            unit.split = split_at((before + len(unit.rows) / 2) / total, cuts)
            before += len(unit.rows)


def _fill_gaps(units: list[_Unit], cuts: dict[Split, float]) -> None:
    """Where chance left a class out of train or test, or validation empty, this moves one unit there."""
    by_class: defaultdict[str, list[_Unit]] = defaultdict(list)
    for unit in units:
        for label in set(unit.labels):
            by_class[label].append(unit)

    def can_spare(unit: _Unit) -> bool:
        others = (by_class[label] for label in set(unit.labels))
        return all(any(u.split == "train" and u is not unit for u in members) for members in others)

    def fill(split: Split, candidates: list[_Unit], donors: tuple[Split, ...]) -> None:
        if all(unit.split != split for unit in candidates):
            movable = (u for u in candidates if u.split in donors and (u.split != "train" or can_spare(u)))
            if unit := next(movable, None):
                unit.split = split

    # By draws, so that renaming a class changes nothing.
    classes = sorted(by_class.values(), key=lambda members: [unit.draw for unit in members])
    for members in classes:
        fill("train", members[::-1], donors=("val", "test"))
    if cuts.get("test"):
        for members in classes:
            fill("test", members, donors=("train", "val"))
    if cuts.get("val"):
        fill("val", units[::-1], donors=("train",))


def named_group(sample: Sample) -> str | None:
    """Its group, if a table names it. The other groups are `CLASS/NAME`, for Roboflow's copies of a photo."""
    label, _, original = (sample.group or "").rpartition("/")
    marked = original and label == sample.label and sample.name.rpartition("/")[2].startswith(original)
    return None if marked and "/" in (sample.group or "") else sample.group


def likely_split(rules: SplitRules, digest: bytes) -> Split:
    """Where an image goes that has no copy, group or pin."""
    return split_at(draw(content_id(digest), rules.seed), rules.cuts)


class Pin(NamedTuple):
    """Narrows an image's draw to the range of its old split. Other fractions then still work."""

    split: Split
    low: float
    high: float
    # Its place in the order in which `limit` takes images, from 0 to 1.
    order: float


@dataclass(frozen=True)
class ContentDraws:
    """The draws of image files. They follow from content, never from names or labels."""

    samples: Sequence[Sample]
    ids: Sequence[str]
    seed: int
    pins: dict[int, Pin]

    def for_split(self, rows: list[int]) -> float:
        """Of images that stay together."""
        if pinned := [row for row in rows if row in self.pins]:
            # Test wins a tie, as for an image and its copy. With less than half, every clip would go there.
            tested = [row for row in pinned if self.pins[row].split == "test"]
            row = self._original(tested if 2 * len(tested) >= len(pinned) else pinned)
            _, low, high, _ = self.pins[row]
            return low + (high - low) * draw(self.ids[row], self.seed)
        groups = [group for row in rows if (group := named_group(self.samples[row])) is not None]
        return draw(_shortest(groups) if groups else self.ids[self._original(rows)], self.seed)

    def for_limit(self, row: int) -> float:
        return self.pins[row].order if row in self.pins else draw(f"limit {self.ids[row]}", self.seed)

    def _original(self, rows: list[int]) -> int:
        """The largest picture. A copy is usually smaller, so adding one leaves the unit's draw as it was."""

        def size(row: int) -> tuple[int, int, str]:
            content = read_content(self.samples[row].content)
            width, height = open_image(content).size
            return width * height, len(content), self.ids[row]

        return rows[0] if len({self.ids[row] for row in rows}) == 1 else max(rows, key=size)
