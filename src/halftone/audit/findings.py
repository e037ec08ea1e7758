"""Audits all splits of the prepared data together."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from halftone.audit.duplicates import likely_copies
from halftone.audit.results import AuditFindings, NearDuplicate, Picture, Suspect
from halftone.audit.suspects import doubt_labels
from halftone.data.copies.alignment import are_copies
from halftone.data.leaks import Leaks
from halftone.data.packed import PREPARED_DIR, SPLITS, PackedSplit, Split, names_of
from halftone.features.tables import FeatureTable


def audit(table: FeatureTable, backbone: str) -> tuple[AuditFindings, Leaks]:
    splits = {name: PackedSplit(PREPARED_DIR, name) for name in SPLITS}
    places = [(name, row) for name, split in splits.items() for row in range(len(split))]
    features = np.concatenate([table.of(split) for split in splits.values()])
    labels = np.concatenate([split.targets for split in splits.values()])
    ids = np.concatenate([np.array(split.files.ids, str) for split in splits.values()])
    classes, known = splits["train"].info.classes, len(places) - len(splits["test"])

    def picture(number: int) -> Picture:
        name, row = places[number]
        file = splits[name].files.names[row]
        return Picture(file=file, split=name, row=row, labels=names_of(labels[number], classes))

    def confirmed(first: int, second: int) -> bool:
        one, other = (splits[name].image(row) for name, row in (places[first], places[second]))
        return ids[first] == ids[second] or are_copies(one, other)

    pairs = [pair for pair in likely_copies(features, ids) if confirmed(pair.first, pair.second)]
    links = [(pair.first, pair.second) for pair in pairs]
    numbers = [number for split in splits.values() for number in split.files.groups or ()]
    firsts: dict[int, int] = {}
    in_groups = [(firsts.setdefault(number, row), row) for row, number in enumerate(numbers)]
    doubts = doubt_labels(features, labels, len(classes), known, _joined(links + in_groups, len(places)))
    copies, trained = _joined(links, len(places)), len(splits["train"])
    leaked: dict[Split, list[int]] = {
        "val": np.flatnonzero(np.isin(copies[trained:known], copies[:trained])).tolist(),
        "test": np.flatnonzero(np.isin(copies[known:], copies[:known])).tolist(),
    }
    info = splits["test"].info
    left_out = {name: rows for name, rows in leaked.items() if rows and name in info.without_copies}
    suspects = [
        Suspect(
            picture=picture(number),
            suggested=names_of(doubts.suggested[number], classes),
            score=round(float(doubts.scores[number]), 4),
        )
        for number in np.argsort(-doubts.scores, kind="stable")[: (doubts.scores > 0).sum()].tolist()
    ]
    findings = AuditFindings(
        backbone=backbone,
        suspect_count=len(suspects),
        duplicate_count=len(pairs),
        suspects=suspects,
        duplicates=[
            NearDuplicate(first=picture(first), second=picture(second), similarity=round(similarity, 4))
            for first, second, similarity in pairs
        ],
        leaked_test_rows=sorted({*leaked["test"], *(splits["test"].files.leaked or ())}),
    )
    return findings, Leaks(data_digest=info.digest, rows=left_out) if left_out else Leaks()


def _joined(links: list[tuple[int, int]], images: int) -> np.ndarray:
    """A number for each image, which linked ones share."""
    ends = np.array(links, np.int64).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(links)), tuple(ends)), (images, images)), False)[1]
