"""Audits all splits of the prepared data together."""

import numpy as np
from PIL import Image

from halftone.audit.duplicates import families, find_copies
from halftone.audit.results import AuditFindings, NearDuplicate, Picture, Suspect
from halftone.audit.suspects import find_label_issues
from halftone.data.leaks import Leaks
from halftone.data.packed import PREPARED_DIR, SPLITS, PackedSplit, Split, names_of
from halftone.features.tables import FeatureTable


def audit(table: FeatureTable, backbone: str) -> tuple[AuditFindings, Leaks]:
    """Images are numbered through train, validation and test."""
    splits = {name: PackedSplit(PREPARED_DIR, name) for name in SPLITS}
    places = [(name, row) for name, split in splits.items() for row in range(len(split))]
    features = np.concatenate([table.of(split) for split in splits.values()])
    labels = np.concatenate([split.targets for split in splits.values()])
    ids = np.array([image_id for split in splits.values() for image_id in split.files.ids])
    confirmed = np.concatenate([split.confirmed for split in splits.values()])
    groups = [group for split in splits.values() for group in split.files.groups or ()]
    info, first_val, first_test = splits["test"].info, len(splits["train"]), len(ids) - len(splits["test"])

    def image(number: int) -> Image.Image:
        name, row = places[number]
        return splits[name].image(row)

    def picture(number: int) -> Picture:
        name, row = places[number]
        file = splits[name].files.names[row]
        return Picture(file=file, split=name, row=row, labels=names_of(labels[number], info.classes))

    pairs = find_copies(features, ids, image)
    related = families(len(ids), pairs, groups)
    issues = find_label_issues(features, labels, len(info.classes), first_test, related)
    suspects = [
        Suspect(
            picture=picture(number),
            suggested=names_of(issues.suggested[number], info.classes),
            score=round(float(issues.scores[number]), 4),
        )
        for number in issues.ranked()
        if not confirmed[number]
    ]
    copies = families(len(ids), pairs)
    leaked: dict[Split, list[int]] = {
        "val": np.flatnonzero(np.isin(copies[first_val:first_test], copies[:first_val])).tolist(),
        "test": np.flatnonzero(np.isin(copies[first_test:], copies[:first_test])).tolist(),
    }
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
    left_out = {name: rows for name, rows in leaked.items() if rows and name in info.without_copies}
    return findings, Leaks(data_digest=info.digest, rows=left_out) if left_out else Leaks()
