"""Small projects with made-up results, in the real file formats."""

import io

import numpy as np
import yaml
from PIL import Image

from halftone.config.selection import Selection
from halftone.core.runs import RunName
from halftone.data import packed
from halftone.data.data_report import DATA_REPORT_FILE, DataReport
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.scores import score
from halftone.models.training_record import EpochRow, Hardware, TrainingRecord
from halftone.train.diagnostics import FormatNumerics, LayerNumerics, NumericsRecord

AWKWARD_CLASSES = [
    "<script>document.title='hacked'</script>",
    "$\\frac{$ and $5",
    "a|b *c* _d_ [e](f) `g` \\",
    "猫と犬",
    "line\nbreak \x1b[31m [bold]",
    "@someone &amp; <img src=x>",
    "a very long name " * 8,
]


def hardware(**changes):
    settings = {"device": "cpu", "name": "Test CPU", "threads": 2, "workers": 1, "torch": "2.9.0"}
    return Hardware(**settings | {"emulated": False, "tf32": False, "compiled": False} | changes)


def training_record(
    epochs=3, validated=True, images_per_s=1234.5, scale=1.0, reaches=0.8, other_load=None, **hardware_changes
):
    history = [
        EpochRow(
            epoch=epoch,
            step=10 * epoch,
            image_size=32,
            lr=0.1 / epoch,
            train_loss=2 / epoch / reaches,
            train_top1=reaches * epoch / (epoch + 0.3),
            train_top5=None,
            val_loss=2.2 / epoch / reaches if validated else None,
            val_top1=reaches * epoch / (epoch + 0.5) if validated else None,
            loss_scale=scale,
            skipped_steps=int(scale > 1 and epoch == 1),
            seconds=2.0 * epoch,
        )
        for epoch in range(1, epochs + 1)
    ]
    return TrainingRecord(
        hardware=hardware(**hardware_changes),
        parameters=123_456,
        steps=10 * epochs,
        skipped_steps=int(scale > 1),
        seconds=2.0 * epochs,
        images_per_s=images_per_s,
        peak_memory_mb=812.3,
        other_load=other_load,
        kept_epoch=epochs,
        seconds_to_target=None,
        history=history,
        loss_scales=[(0, 2 * scale), (4, scale)] if scale > 1 else [(0, 1.0)],
    )


def run_record(run, classes, images=200, skill=2.0, luck=0, **fields):
    """A model whose true class's logit leads by `skill`, on images whose difficulty all models share."""
    run = RunName.parse(str(run))
    labels = np.arange(images) % len(classes)
    shape = (images, len(classes))
    logits = np.random.default_rng(0).normal(size=shape)
    logits += 0.5 * np.random.default_rng([1, luck, run.seed or 0]).normal(size=shape)
    logits[np.arange(images), labels] += skill
    defaults = {
        "run": str(run),
        "variant": run.variant,
        "seed": run.seed or 0,
        "precision": (run.precision or "bf16").lower(),
        "plan": {},
        "reduced": [],
        "classes": classes,
        "test_digest": f"digest of {images}",
        "training": training_record(),
        "test": score(2 * logits, labels),
    }
    return RunRecord(**defaults | fields)


def numerics_record(layers=6):
    def half(scale, troubled):
        rows = [
            LayerNumerics(
                layer=f"stages.{index // 4}.blocks.{index % 4}.conv",
                underflow_unscaled=0.6 * (1 - index / layers) ** 3 if troubled else 0,
                underflow_scaled=0.7 if troubled and index == 1 else 0,
                headroom_bits=(-1.5 if index == layers - 2 else 5 + index % 7) if troubled else 110,
                agreement=None if troubled and index == layers - 2 else 0.9995 if troubled else 0.99,
                problem={1: "underflow", layers - 2: "overflow"}.get(index) if troubled else None,
            )
            for index in range(layers)
        ]
        return FormatNumerics(loss_scale=scale, layers=rows)

    formats = {"fp16": half(1024, True), "bf16": half(1, False)}
    return NumericsRecord(images=64, formats=formats, advice="One layer overflows in fp16: use bf16.")


def data_report(classes, images, val=20, **fields):
    sizes = {"train": 500, "val": val, "test": images}
    counts = {
        split: np.bincount(np.arange(size) % len(classes), minlength=len(classes)).tolist()
        for split, size in sizes.items()
    }
    return DataReport(classes=classes, images=sizes, class_counts=counts, **fields)


def write_test_split(folder, classes, images, sizes):
    """Flat colours of the given (height, width)s in turn: raw when small, else JPEG."""
    folder.mkdir(parents=True)
    index, shard = np.zeros(images, packed.INDEX_DTYPE), io.BytesIO()
    for row in range(images):
        (height, width), offset = sizes[row % len(sizes)], shard.tell()
        image = Image.new("RGB", (width, height), (row % 256, 120, 60 * row % 256))
        encoding = packed.Encoding.RAW if height <= 64 else packed.Encoding.JPEG
        shard.write(image.tobytes() if height <= 64 else image.tobytes("jpeg", "RGB"))
        index[row] = (row % len(classes), 0, offset, shard.tell() - offset, height, width, encoding)
    np.save(packed.index_path(folder, "test"), index)
    packed.shard_path(folder, 0).write_bytes(shard.getvalue())
    packed.DatasetInfo(
        classes=classes,
        images={"train": 500, "val": 0, "test": images},
        native_size=sizes[0][0],
        stored_size=256,
        uniform=len(sizes) == 1,
        digests={"test": f"digest of {images}"},
    ).save(folder / packed.INFO_FILE)


def write_project(root, classes, variants=("small",), images=200, sizes=((8, 8),), validated=True, **params):
    """All that the plot stage needs. Later variants are better and slower; half precision is emulated."""
    params = {"variants": list(variants), "recipes": {name: {"base": "vgg16"} for name in variants}} | params
    (root / "params.yaml").write_text(yaml.safe_dump(params))
    write_test_split(root / packed.PREPARED_DIR, classes, images, sizes)
    data_report(classes, images, val=20 if validated else 0).save(root / DATA_REPORT_FILE)
    selection = Selection.from_params(params)
    for luck, run in enumerate(selection.runs()):
        place, precision = variants.index(run.variant), (run.precision or selection.precision).lower()
        training = training_record(
            epochs=3 + 2 * place,
            validated=validated,
            images_per_s=1234.5 / (1 + 3 * place),
            scale=2.0 ** (10 + place) if precision == "fp16" else 1.0,
            reaches=1 - 0.4 / (1 + place),
            emulated=precision in ("bf16", "fp16"),
        )
        record = run_record(
            run, classes, images, 2 + 0.3 * place, luck, training=training, precision=precision
        )
        record.save(root / run.record_file)
    return selection
