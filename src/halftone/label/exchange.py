"""Labelling in another tool: the list of photos to ask for, and its answers read back."""

from pathlib import Path

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.core.files import write_text
from halftone.core.spreadsheets import csv_text
from halftone.data.readers.samples import some_of
from halftone.label.pages import suggestion
from halftone.label.session import Answer, Session

COLUMNS = ["file", "suggested", "probability"]


def check_list_target(target: Path, inputs: list[Path]) -> None:
    """Only an earlier list is overwritten, and not one that answers were added to."""
    if any(target.resolve() == file.resolve() for file in inputs):
        raise HalftoneError(f"--csv {target} would overwrite answers. Give another name")
    if target.is_file() and target.read_bytes().splitlines()[:1] not in ([], [",".join(COLUMNS).encode()]):
        raise HalftoneError(f"{target} exists, and is no list from --next. Delete it, or give another name")


def write_next(session: Session, count: int, target: Path) -> list[str]:
    """Returns what to tell the user. The random photos come first, and have no suggestion."""
    labels, names = session.labels(), session.photos.names
    choice, logits = session.choose(labels, count), session.logits(labels)
    rows: list[list[object]] = [[names[number], "", ""] for number in choice.random]
    for number in choice.central + choice.unusual:
        if logits is None:
            rows.append([names[number], "", ""])
        else:
            answer = suggestion(labels, logits[number])
            rows.append([names[number], session.given.cell(answer["suggested"]), answer["probability"]])
    write_text(target, csv_text(COLUMNS, rows))
    if not rows:
        return [f"No photo is left to label, so {target} has only its header."]
    lines = [
        f"Wrote {len(rows):,} photo(s) to {target}{'' if len(rows) == count else ', all that are left'}."
    ]
    if choice.random:
        lines.append(
            f"The first {len(choice.random):,} were drawn at random to measure the model. Label every one of "
            "them: leaving out hard ones makes the score too high."
        )
    lines.append(
        f"Add the answers to {session.file.path} as file,label, or run `halftone label --import FILE`."
    )
    return lines


def import_answers(session: Session, export: Path) -> list[str]:
    """Adds a table's or a Label Studio export's labels to the corrections. Returns what to tell the user."""
    photos, given = session.photos, session.given
    found = given.read_corrections(export.read_bytes(), str(export))
    labels, rows = session.labels_and_rows(list(found))
    answers, differing, unused = list[Answer](), list[str](), 0
    for file, correction in found.items():
        number = photos.numbers.get(file)
        names = None if number is None else given.resolve(file, photos.splits[number], correction).names
        if number is None or names is None or correction.labels is None:
            unused += 1
        elif labels.is_open[number] or labels.skipped[number]:
            answers.append(Answer(file, "label", names, rows.get(file)))
        elif labels.dropped[number] or {*names} != {*(labels.each[number].names or ())}:
            differing.append(file)
    if len(found) == unused:
        raise HalftoneError(
            f"{export} holds no label for a photo in use. It needs the columns file and label"
        )
    if answers:
        session.answer("label", answers)
    lines = [f"Added {len(answers):,} label(s) to {session.file.path}. Run `dvc repro` to train on them."]
    if new := sorted(set(session.labels().classes) - set(labels.classes)):
        lines.append(f"New class(es): {some_of(new)}. Check their spelling.")
    if unused:
        lines.append(f"{unused:,} row(s) have no label, or name a photo that is not in use.")
    if differing:
        lines.append(
            f"{len(differing):,} photo(s) already have another answer, which was kept: {some_of(differing)}. "
            f"To change one, edit {session.file.path}."
        )
    drawn = session.chooser.random_order[labels.is_open[session.chooser.random_order]]
    answered = np.flatnonzero(np.isin(drawn, [photos.numbers[answer.file] for answer in answers]))
    if len(answered) and (gaps := int(answered[-1]) + 1 - len(answered)):
        lines.append(
            f"warning: {gaps:,} validation or test photo(s) that were drawn earlier have no answer. If "
            "they were left out for being hard, the score is too high. They come first in the next batch."
        )
    return lines
