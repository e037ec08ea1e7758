"""What every reader returns: pictures with their labels, not yet decoded."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from halftone.data.packed import Split
from halftone.data.sources.files import Content

# Means "no label" whatever data.unlabelled says, since `halftone add` and the readers of exports write it.
UNLABELLED = "unlabelled"


@dataclass(slots=True)
class Sample:
    # The path within the dataset, or a record's file and number.
    name: str
    # Empty where the data is multi-label, or the image is unlabelled.
    label: str
    content: Content
    # The split that the data puts it in, if any.
    split: Split | None = None
    # For splits by name: `name` without what may change harmlessly, such as the extension.
    key: str | None = None
    group: str | None = None
    # Height, width and channels where the content is bare pixels rather than an image file.
    shape: tuple[int, int, int] | None = None
    # Where an image may have several labels, or none.
    tags: tuple[str, ...] | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if self.label else self.tags or ()

    @property
    def is_labelled(self) -> bool:
        return bool(self.label) or self.tags is not None

    def with_labels(self, labels: tuple[str, ...] | None, multi_label: bool) -> "Sample":
        """None makes it unlabelled."""
        if labels is None or multi_label:
            return replace(self, label="", tags=labels)
        return self if labels == (self.label,) else replace(self, label=labels[0], tags=None)


@dataclass
class Findings:
    """Notes for the data report, and lines of examples by the name of their count in it."""

    lines: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)


@dataclass
class Source:
    layout: str
    samples: list[Sample]
    # Names for the labels, in the data's own order.
    class_names: dict[str, str] = field(default_factory=dict)
    # Rows of a published set rather than files that people add to.
    is_records: bool = False
    multi_label: bool = False
    findings: Findings = field(default_factory=Findings)
    # Images that nobody has labelled yet. Their `label` is empty.
    unlabelled: list[Sample] = field(default_factory=list)
    # Each column of the data's tables, as a function that gives its cells by image: there may be thousands.
    columns: Mapping[str, Callable[[], dict[str, str]]] = field(default_factory=dict)
    label_columns: list[str] = field(default_factory=list)

    @property
    def images(self) -> list[Sample]:
        return [*self.samples, *self.unlabelled]

    @property
    def classes(self) -> set[str]:
        return {label for sample in self.samples for label in sample.labels}

    def add(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            (self.samples if sample.is_labelled else self.unlabelled).append(sample)


def tidy_label(label: str) -> str:
    """Differences that nobody can see must not make classes: odd spaces, colour codes, control characters."""
    visible = re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]", "", label)
    return " ".join(visible.split())


def without_extension(name: str) -> str:
    return re.sub(r"\.[A-Za-z][A-Za-z0-9]{1,3}$", "", name)


def some_of(items: Iterable[str], most: int = 8) -> str:
    names = list(items)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
