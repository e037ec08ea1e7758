"""What `halftone score` prints."""

from halftone.core.markup.blocks import Block, Code, paragraph, table, warning
from halftone.core.markup.numbers import counted, percent
from halftone.evaluate.other_data import Scored
from halftone.evaluate.run_record import Scores
from halftone.metrics import metrics_of
from halftone.report.class_sections import class_table


def as_json(scored: Scored) -> dict[str, object]:
    def figures(scores: Scores) -> dict[str, object]:
        named = {name: getattr(scores, name) for name in ("images", *metrics_of(scored.task), "loss")}
        return named | {"calibration_error": scores.calibration.error}

    per_class = scored.overall.per_class.model_dump(exclude_none=True)
    return figures(scored.overall) | {
        "classes": {
            name: {key: values[row] for key, values in per_class.items()}
            for row, name in enumerate(scored.classes)
        },
        "splits": {name: figures(scores) for name, scores in scored.splits.items()},
        "seen": scored.seen,
        "missing_classes": scored.missing_classes,
        "unreadable": scored.unreadable,
    }


def as_document(scored: Scored) -> list[Block]:
    rows = [
        {
            "Split": split,
            "Images": f"{scores.images:,}",
            **{
                label: f"{percent(getattr(scores, name))}{scores.class_scope(name)}"
                for name, label in metrics_of(scored.task, len(scored.classes)).items()
            },
            "Loss": f"{scores.loss:.4f}",
            "Calibration error": percent(scores.calibration.error, 1),
        }
        for split, scores in [("unseen" if scored.seen else "all", scored.overall), *scored.splits.items()]
    ]
    return [table(rows), class_table(scored.classes, scored.overall.per_class)]


def remarks(scored: Scored) -> list[Block]:
    blocks: list[Block] = [paragraph(note) for note in scored.notes]
    if scored.seen:
        blocks.append(
            paragraph(
                f"The overall and class scores leave out {counted(scored.seen, 'image')} that the project "
                "trains or validates on. ",
                Code("--all"),
                " counts them.",
            )
        )
    if scored.missing_classes:
        names = ", ".join(
            f"{name} ({counted(images, 'image')})" for name, images in scored.missing_classes.items()
        )
        left_out = "Those labels" if scored.task.multi_label else "Their images"
        blocks.append(
            warning(f"The model lacks these classes: {names}. {left_out} are left out of the scores.")
        )
    return blocks
