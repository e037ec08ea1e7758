"""Settles what several rows, tables or folders say of one file or one class."""

from collections import Counter, defaultdict
from dataclasses import replace

from halftone.core.errors import HalftoneError
from halftone.data.readers.rows import Annotation
from halftone.data.readers.samples import Findings, some_of


def in_one_spelling(claims: list[Annotation], findings: Findings) -> list[Annotation]:
    """`Cat` typed into a table is the class `cat`. `A` and `a` stay apart, and so do two folders."""
    uses = Counter((label, not claim.part.label_column) for claim in claims for label in claim.labels)
    ranked = sorted(uses, key=lambda use: (use[1], uses[use], use[0]))
    usual = {label.casefold(): label for label, _ in ranked if sum(map(str.isalpha, label)) > 2}
    kept = {label for label, is_folder in uses if is_folder}
    changes = {
        label: new
        for label, _ in ranked
        if label not in kept and (new := usual.get(label.casefold(), label)) != label
    }
    if not changes:
        return claims
    findings.notes.append(
        f"Labels that differ only in letter case are one class: "
        f"{some_of([f'{old!r} is {new!r}' for old, new in changes.items()])}."
    )
    return [
        replace(c, labels=tuple(dict.fromkeys(changes.get(one, one) for one in c.labels))) for c in claims
    ]


def surest(claims: list[Annotation], findings: Findings) -> list[Annotation]:
    """A file that one row names exactly is not also the file that another row only resembles."""
    by_file = defaultdict(list)
    for claim in claims:
        by_file[claim.file.name].append(claim)
    kept = []
    for rivals in by_file.values():
        strongest = max(rivals, key=lambda claim: claim.strength)
        sure = [c for c in rivals if c.strength == strongest.strength or c.part is not strongest.part]
        findings.lines["rows_without_files"] += (c.where for c in rivals if all(c is not s for s in sure))
        kept += sure if len(sure) == 1 else _reconciled(sure)
    return kept


def _reconciled(claims: list[Annotation]) -> list[Annotation]:
    """Of one file. Parts that agree on it count once, as labels.csv and train.csv beside it do."""
    by_part = defaultdict(list)
    for claim in claims:
        by_part[id(claim.part)].append(claim)
    kept: list[list[Annotation]] = []
    for own in sorted(by_part.values(), key=lambda own: (not own[0].labels, own[0].split is None)):
        rival = next((other for other in kept if own[0].split in (None, other[0].split)), None)
        if rival is None:
            kept.append(own)
        elif own[0].labels and {frozenset(c.labels) for c in own} != {frozenset(c.labels) for c in rival}:
            first, second = (c.part.table or f"the folder {c.part.images or '.'}" for c in (rival[0], own[0]))
            raise HalftoneError(
                f"{first} and {second} give {own[0].file.name} different labels. Set data.labels_file to the "
                f"one to use, or leave one out with data.exclude"
            )
    return [claim for own in kept for claim in own]
