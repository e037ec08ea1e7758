"""Audits all splits of the prepared data together."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from halftone.audit.alignment import are_copies
from halftone.audit.duplicates import likely_copies
from halftone.audit.suspects import doubt_labels
from halftone.formats.audit import AuditFindings, NearDuplicate, Picture, Suspect
from halftone.formats.features import FeatureTable
from halftone.formats.packed import PREPARED_DIR, SPLITS, PackedSplit, names_of


def audit(table: FeatureTable, backbone: str) -> AuditFindings:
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
        images = (splits[name].image(row) for name, row in (places[first], places[second]))
        return ids[first] == ids[second] or are_copies(*images)

    pairs = [pair for pair in likely_copies(features, ids) if confirmed(pair.first, pair.second)]
    ends = np.array([pair[:2] for pair in pairs], np.int64).reshape(-1, 2).T
    _, groups = connected_components(coo_array((np.ones(len(pairs)), tuple(ends)), (len(places),) * 2), False)
    doubts = doubt_labels(features, labels, len(classes), known, groups)
    suspects = [
        Suspect(
            picture=picture(number),
            suggested=names_of(doubts.suggested[number], classes),
            score=round(float(doubts.scores[number]), 4),
        )
        for number in np.argsort(-doubts.scores, kind="stable")[: (doubts.scores > 0).sum()].tolist()
    ]
    return AuditFindings(
        backbone=backbone,
        suspect_count=len(suspects),
        duplicate_count=len(pairs),
        suspects=suspects,
        duplicates=[
            NearDuplicate(first=picture(first), second=picture(second), similarity=round(similarity, 4))
            for first, second, similarity in pairs
        ],
        leaked_test_rows=np.flatnonzero(np.isin(groups[known:], groups[:known])).tolist(),
    )
