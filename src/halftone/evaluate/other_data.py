"""A stored model's metrics on any labelled data. Classes are matched by name."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from halftone.config.data import DataSettings
from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.core.params import PARAMS_FILE
from halftone.core.progress import progress
from halftone.data.corrections import corrected_samples
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList, short_id
from halftone.data.images.decode import BadImage
from halftone.data.images.files import is_hidden
from halftone.data.leaks import counted_split
from halftone.data.packed import INFO_FILE, PREPARED_DIR, SPLITS, PackedSplit, Split
from halftone.data.prepare.conversion import content_id, decode_and_hash
from halftone.data.readers.samples import Sample, Source, some_of
from halftone.data.readers.source import read_source
from halftone.data.sources.location import check_exists
from halftone.data.sources.scan import build_manifest
from halftone.evaluate.run_record import Scores
from halftone.evaluate.scores import score
from halftone.inference.predict import Classifier, run_views
from halftone.task import Task


@dataclass(frozen=True)
class Scored:
    classes: list[str]
    task: Task
    overall: Scores
    # Where the data has several splits of its own.
    splits: dict[Split, Scores]
    # For each class that the model lacks, the number of its images.
    missing_classes: dict[str, int]
    unreadable: list[str]
    notes: list[str]
    # Images that `overall` leaves out, because the model was trained or chosen on them.
    seen: int


def score_data(
    model: Classifier, data: Path, settings: DataSettings, split: Split | None, seen: Container[str] = ()
) -> Scored:
    """`seen` has the short ids of the images to leave out. A test split of the data's own stays whole."""
    with ExitStack() as cleanup:
        source = _read(data, settings, model.classes, cleanup)
        if not source.samples:
            found = [f"{len(source.unlabelled):,} image(s) have no label."] if source.unlabelled else []
            raise HalftoneError(" ".join([f"{data} has no labelled images.", *found, *source.findings.notes]))
        samples = [sample for sample in source.samples if split in (None, sample.split)]
        if not samples:
            raise HalftoneError(f"--split {split}: {data} has no such split of its own")
        numbers = _numbers({label for sample in samples for label in sample.labels}, model.classes)
        missing = Counter(label for sample in samples for label in sample.labels if label not in numbers)
        if not numbers:
            raise HalftoneError(
                f"the model has none of the data's classes ({some_of(sorted(missing))}). "
                f"Its own are {some_of(model.classes)}"
            )
        if model.thresholds is None:
            if several := next((sample for sample in samples if len(sample.labels) != 1), None):
                raise HalftoneError(
                    f"{several.name} has {len(several.labels)} labels, and this model gives each image one"
                )
            samples = [sample for sample in samples if sample.labels[0] in numbers]
        unreadable: list[str] = []
        samples, ids, logits = _logits(model, samples, unreadable)
    targets = np.zeros(logits.shape, bool)
    for row, sample in enumerate(samples):
        targets[row, [numbers[label] for label in sample.labels if label in numbers]] = True
    labels = targets if model.thresholds else targets.argmax(1)
    rows = defaultdict(list)
    for row, sample in enumerate(samples):
        rows[sample.split or "train"].append(row)
    fresh = [row for row, sample in enumerate(samples) if ids[row] not in seen or sample.split == "test"]
    if not fresh:
        raise HalftoneError(
            f"all {len(samples):,} images are among the project's training and validation images, so their "
            "score would say nothing about new ones. Give other images, or --all to score these"
        )
    return Scored(
        model.classes,
        model.task,
        score(logits[fresh], labels[fresh], thresholds=model.thresholds),
        {
            name: score(logits[part], labels[part], None, model.thresholds)
            for name, part in rows.items()
            if len(rows) > 1
        },
        dict(sorted(missing.items())),
        unreadable,
        [f"Read {source.layout}.", *source.findings.notes],
        len(samples) - len(fresh),
    )


def _read(data: Path, settings: DataSettings, classes: list[str], cleanup: ExitStack) -> Source:
    check_exists(data)
    entries = [entry for entry in data.iterdir() if not is_hidden(entry.name)] if data.is_dir() else []
    # One folder named after a class: layout detection would refuse it, since training needs two classes.
    if len(entries) == 1 and _numbers({entries[0].name}, classes) and not settings.layout:
        settings = settings.model_copy(update={"layout": [Part()]})
    manifest = build_manifest(data, Path(cleanup.enter_context(TemporaryDirectory())))
    source = read_source(manifest, settings, cleanup)
    file = Path(settings.corrections) if settings.corrections else None
    if file and not file.is_file():
        raise HalftoneError(f"data.corrections: {file} not found")
    return replace(source, samples=corrected_samples(source, settings, file.read_bytes() if file else b""))


def _numbers(labels: set[str], classes: list[str]) -> dict[str, int]:
    """Letter case and Unicode's spellings do not count, unless they tell the model's own classes apart."""

    def plain(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold()

    exact, alike = {name: number for number, name in enumerate(classes)}, Counter(map(plain, classes))
    loose = {plain(name): number for name, number in exact.items() if alike[plain(name)] == 1}
    found = {label: exact.get(label, loose.get(plain(label))) for label in labels}
    return {label: number for label, number in found.items() if number is not None}


def _logits(
    model: Classifier, samples: list[Sample], unreadable: list[str]
) -> tuple[list[Sample], list[str], np.ndarray]:
    read, ids, logits = [], [], []
    with progress("Scoring", len(samples)) as show:
        for start in range(0, len(samples), model.batch_size):
            views = []
            for sample in samples[start : start + model.batch_size]:
                try:
                    decoded, digest = decode_and_hash(sample, model.value_range)
                    ids.append(short_id(content_id(digest)))
                    views.append(model.framed(decoded.pixels))
                    read.append(sample)
                except BadImage as error:
                    unreadable.append(f"{sample.name}: {error}")
            logits += [row for row, _ in run_views(model, views)]
            show(len(read) + len(unreadable))
    if not read:
        raise HalftoneError(f"none of the images can be read, such as {unreadable[0]}")
    return read, ids, np.stack(logits)


def seen_ids(model: Path) -> set[str] | None:
    """What the model's project, or else the working folder's, trains and validates on. None if unknown."""
    for project in (*model.resolve().parents, Path()):
        if not (project / PARAMS_FILE).is_file():
            continue
        if (project / PREPARED_DIR / INFO_FILE).is_file():
            train, val, test = (PackedSplit(project / PREPARED_DIR, name).files.ids for name in SPLITS)
            leaked = set(test).difference(counted_split(project / PREPARED_DIR, "test").files.ids)
            return set(map(short_id, {*train, *val, *leaked})) if all(train) else None
        if (file := project / IMAGE_LIST_FILE).is_file() and (listed := ImageList.load(file)).splits:
            return {id for id, _ in listed.images("train", "val")}
    return None
