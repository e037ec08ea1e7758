"""The parts of a report or review. They hold plain text, which each output format escapes in its own way."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

BLANK = "–"

# Control characters, line separators and direction overrides: they would rearrange a page or a terminal.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class Code(str):
    """A command, key or file name of Halftone's own; never users' text."""


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    spans: tuple[str, ...]
    warning: bool = False


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[str]]
    text_columns: frozenset[str] = field(default_factory=frozenset)  # aligned left, like the first

    def is_text(self, index: int) -> bool:
        return index == 0 or self.columns[index] in self.text_columns


Block = Heading | Paragraph | Table


def paragraph(*spans: str) -> Paragraph:
    return Paragraph(spans)


def warning(*spans: str) -> Paragraph:
    return Paragraph(spans, warning=True)


def table(rows: Sequence[Mapping[str, str | None]], text_columns: tuple[str, ...] = ()) -> Table:
    """A table from rows with the same keys. A column that is None in every row is left out."""
    columns = [column for column in rows[0] if any(row[column] is not None for row in rows)]
    return Table(
        columns, [[row[column] or BLANK for column in columns] for row in rows], frozenset(text_columns)
    )
