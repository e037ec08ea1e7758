"""Made-up features of any number of photos, and a prepared project that holds them."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from halftone.data import packed
from halftone.features.tables import AUDIT_TABLES, Extraction, FeatureTable, TableList
from halftone.models.training_record import Hardware

CLASSES = 10
# Of the probe's features.
WIDTH = 1152
PHOTOS_A_SUBJECT = 50
# Rows share so many stored pictures, which keeps the project small.
PICTURES = 500


def synthetic_features(
    images: int, width: int = WIDTH, copies: float = 0.01
) -> tuple[np.ndarray, np.ndarray, set[tuple[int, int]]]:
    """Features, classes and the (original, copy) rows.

    As in real features, classes consist of clusters, and the variances fall as a power law. After whitening,
    the copies' cosines with their originals are spread evenly from 0.5 to 0.95.
    """
    random = np.random.default_rng(0)
    subjects = random.integers(0, max(CLASSES, images // PHOTOS_A_SUBJECT), images)
    centres = 0.5 * random.standard_normal((subjects.max() + 1, width), np.float32)
    centres += 0.15 * random.standard_normal((CLASSES, width), np.float32)[np.arange(len(centres)) % CLASSES]
    features = random.standard_normal((images, width), np.float32)
    features += centres[subjects]
    originals, planted = random.choice(images, (2, int(copies * images)), replace=False)
    kept = np.linspace(0.5, 0.95, len(planted), dtype=np.float32)[:, None]
    noise = features.std() * random.standard_normal((len(planted), width), np.float32)
    features[planted], subjects[planted] = (
        kept * features[originals] + np.sqrt(1 - kept**2) * noise,
        subjects[originals],
    )
    rotation = np.linalg.qr(random.standard_normal((width, width), np.float32))[0]
    mixing = np.arange(1, width + 1, dtype=np.float32)[:, None] ** -0.5 * rotation
    pairs = {(min(pair), max(pair)) for pair in zip(originals.tolist(), planted.tolist(), strict=True)}
    return features @ mixing, subjects % CLASSES, pairs


def write_project(folder: Path, images: int) -> set[tuple[int, int]]:
    """What `preprocess` and `features` would leave. Row n is named `n.jpg`. Returns the planted copies."""
    features, labels, planted = synthetic_features(images)
    random, prepared = np.random.default_rng(1), folder / packed.PREPARED_DIR
    wrong = random.random(images) < 0.02
    labels[wrong] = random.integers(0, CLASSES, wrong.sum())
    pictures = np.arange(images) % PICTURES
    for first, second in planted:
        pictures[second] = pictures[first]
    records = [_jpeg(random) for _ in range(PICTURES)]
    lengths = np.array(list(map(len, records)))
    index = np.zeros(images, packed.INDEX_DTYPE)
    index["label"], index["height"], index["width"], index["encoding"] = (
        labels,
        256,
        340,
        packed.Encoding.JPEG,
    )
    index["offset"], index["length"] = (lengths.cumsum() - lengths)[pictures], lengths[pictures]
    prepared.mkdir(parents=True)
    packed.shard_path(prepared, 0).write_bytes(b"".join(records))
    keys = np.arange(1, images + 1, dtype=np.uint64) << np.uint64(8)
    parts = dict(
        zip(packed.SPLITS, np.split(np.arange(images), [images * 7 // 10, images * 8 // 10]), strict=True)
    )
    for name, rows in parts.items():
        np.save(packed.index_path(prepared, name), index[rows])
        files = packed.Files(names=[f"{row}.jpg" for row in rows], ids=[f"{key:016x}" for key in keys[rows]])
        packed.files_path(prepared, name).write_text(files.model_dump_json())
    packed.DatasetInfo(
        classes=[f"class {number}" for number in range(CLASSES)],
        images={name: len(rows) for name, rows in parts.items()},
        native_size=256,
        stored_size=256,
        uniform=False,
        digests=dict.fromkeys(packed.SPLITS, "made up"),
    ).save(prepared / packed.INFO_FILE)
    write_features(folder, keys ^ index["encoding"], features)
    return planted


def write_features(folder: Path, keys: np.ndarray, features: np.ndarray) -> None:
    """As the audit's table."""
    hardware = Hardware(
        device="cpu", name="", threads=1, workers=1, emulated=False, tf32=False, compiled=False, torch=""
    )
    extraction = Extraction(hardware=hardware, images=len(keys), seconds=0, peak_memory_mb=0)
    (tables := TableList(tables=["synthetic"])).save(folder / AUDIT_TABLES)
    keys, rows = np.unique(keys, return_index=True)
    FeatureTable(keys, features.astype(np.float16)[rows], extraction).save(folder / tables.paths()[0])


def _jpeg(random: np.random.Generator) -> bytes:
    noise = Image.fromarray(random.integers(0, 256, (30, 40, 3), np.uint8))
    noise.resize((340, 256), Image.Resampling.BICUBIC).save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()
