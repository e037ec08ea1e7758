"""What each tab of the page shows, as JSON."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from halftone.data.packed import names_of
from halftone.label.session import Labels, Session, View

Json = dict[str, Any]
# Photos in one batch, and at most on one page of the other tabs.
BATCH = 32


def page(session: Session, view: View, passed: Collection[str] = ()) -> Json:
    """Sections of cards, and how many photos the tab has in all. `passed` are files to leave out."""
    labels = session.labels()
    shown = np.ones(len(session.photos), bool)
    shown[[session.photos.numbers[file] for file in passed if file in session.photos.numbers]] = False
    build = {"label": _batch, "suspects": _suspects, "copies": _copies, "skipped": _skipped}[view]
    sections, total = build(session, labels, shown)
    files = [card["file"] for section in sections for card in section["cards"]]
    return {"sections": [one for one in sections if one["cards"]], "total": total, **state(session, files)}


def state(session: Session, files: list[str]) -> Json:
    """What the corrections file says now: about these photos, and in all."""
    photos = session.photos
    labels, rows = session.labels_and_rows(files)
    states = {}
    for file in filter(photos.numbers.__contains__, files):
        label = labels.each[number := photos.numbers[file]]
        states[file] = {
            "row": rows.get(file),
            "labels": label.names,
            "skipped": bool(labels.skipped[number]),
            "dropped": label.dropped,
        }
    summary = {
        "classes": list(zip(labels.classes, labels.flags.sum(0).tolist(), strict=True)),
        "labelled": int(labels.labelled.sum()),
        "open": int(labels.is_open.sum()),
        "skipped": int(labels.skipped.sum()),
        "droppedHeldOut": int((labels.dropped & ~photos.training).sum()),
        "copies": len(_groups_of_copies(session, labels)),
        "multiLabel": labels.task.multi_label,
        "anyTask": session.given.any_task,
    }
    return {"states": states, "summary": summary}


def suggestion(labels: Labels, logits: np.ndarray) -> Json:
    """From one photo's logits: the head's answer, its probability and, for one label, the runner-up."""
    task = labels.task
    probabilities, answer = task.probabilities(logits), task.decide(logits)
    runner_up = (
        None if task.multi_label else labels.classes[int(np.argsort(-probabilities, kind="stable")[1])]
    )
    return {
        "suggested": names_of(np.asarray(answer), labels.classes),
        "probability": round(float(task.confidence(logits)), 4),
        "other": runner_up and [runner_up],
    }


def _card(session: Session, number: int, **more: Any) -> Json:
    photos = session.photos
    width, height = photos.size(number)
    return {"file": photos.names[number], "id": str(photos.ids[number]), "aspect": width / height, **more}


def _batch(session: Session, labels: Labels, _: np.ndarray) -> tuple[list[Json], int]:
    choice, logits = session.choose(labels, BATCH), session.logits(labels)
    chosen = choice.central + choice.unusual
    if logits is None:
        if len(chosen) > 2:  # similar photos side by side, so that a class is one range to select
            order = leaves_list(linkage(session.chooser.points[chosen], "ward", optimal_ordering=True))
            chosen = [chosen[place] for place in order]
        sections: list[Json] = [{"kind": "typical", "cards": [_card(session, number) for number in chosen]}]
    else:
        cards = [
            _card(session, n, unusual=n in choice.unusual, **suggestion(labels, logits[n])) for n in chosen
        ]
        groups = defaultdict(list)
        for card in sorted(cards, key=lambda card: -card["probability"]):
            groups[tuple(card["suggested"])].append(card)
        sections = [
            {"kind": "suggested", "labels": names, "cards": groups[names]} for names in sorted(groups)
        ]
    # Nothing from the head is sent about these, since it would sway the labels that score it.
    sections.append({"kind": "random", "cards": [_card(session, number) for number in choice.random]})
    return sections, int(labels.is_open.sum())


def _suspects(session: Session, labels: Labels, shown: np.ndarray) -> tuple[list[Json], int]:
    rows, issues = session.label_issues(labels)
    ranked = [n for n in issues.ranked() if shown[rows[n]] and not labels.each[rows[n]].confirmed]
    groups = defaultdict(list)
    for place in ranked[:BATCH]:
        other, number = names_of(issues.suggested[place], labels.classes), int(rows[place])
        card = _card(session, number, other=other, doubt=round(float(issues.scores[place]), 4))
        groups[labels.each[number].names].append(card)
    return [{"kind": "suspect", "labels": names, "cards": cards} for names, cards in groups.items()], len(
        ranked
    )


def _copies(session: Session, labels: Labels, shown: np.ndarray) -> tuple[list[Json], int]:
    """Groups whose labels disagree come first. In a group, the photo most worth keeping comes first."""
    photos, sections, cards = session.photos, list[Json](), 0
    groups = [rows for rows in _groups_of_copies(session, labels) if shown[rows].any()]

    def disagrees(rows: list[int]) -> bool:
        return len({frozenset(names) for row in rows if (names := labels.each[row].names) is not None}) > 1

    for rows in sorted(groups, key=lambda rows: not disagrees(rows)):
        if cards >= BATCH:
            break
        rows.sort(
            key=lambda row: (not labels.labelled[row], -np.prod(photos.size(row)), len(photos.names[row]))
        )
        members = [_card(session, row) for row in rows]
        sections.append({"kind": "copies", "disagrees": disagrees(rows), "cards": members})
        cards += len(rows)
    return sections, len(groups)


def _groups_of_copies(session: Session, labels: Labels) -> list[list[int]]:
    """Those with two or more photos in use, unless a person has chosen to keep all of them."""
    copies, groups = session.copies, defaultdict(list)
    sizes = np.bincount(copies, ~labels.dropped)
    for row in np.flatnonzero((sizes[copies] > 1) & ~labels.dropped).tolist():
        groups[copies[row]].append(row)
    return [rows for rows in groups.values() if not all("kept" in labels.words[row] for row in rows)]


def _skipped(session: Session, labels: Labels, shown: np.ndarray) -> tuple[list[Json], int]:
    """Validation and test photos first, since each of those widens the interval."""
    rows = sorted(np.flatnonzero(labels.skipped & shown).tolist(), key=lambda n: session.photos.training[n])
    return [{"kind": "skipped", "cards": [_card(session, number) for number in rows[:BATCH]]}], len(rows)
