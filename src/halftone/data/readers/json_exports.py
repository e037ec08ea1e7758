"""JSON: Label Studio's and COCO's exports, lists of records, and maps from a file to its label."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from halftone.core.errors import HalftoneError
from halftone.data.readers.file_index import FileIndex, has_image_suffix
from halftone.data.readers.table import Grid, Row, check_width
from halftone.data.readers.text import read_text
from halftone.data.readers.untagged import UNLABELLED
from halftone.data.sources.source_files import SourceFile, printable

Record = dict[str, Any]
# One annotation's labels, by the form's question and by whether that is about the whole image.
_Answers = dict[tuple[str, bool], list[str]]

# Label Studio's older exports say `completions`.
_ANNOTATIONS = {"annotations", "completions"}


def read_json_lines(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    records = []
    for number, line in enumerate(read_text(file, encoding).split("\n"), 1):
        try:
            records += [(number, json.loads(line))] if line.strip() else []
        except (ValueError, RecursionError):
            raise HalftoneError(f"{file.name} line {number} is not valid JSON") from None
    return [_grid(file.name, records)]


def read_json(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    """A record's place in its list stands for its line. Other JSON gives no grid."""
    try:
        content = json.loads(read_text(file, encoding))
    except json.JSONDecodeError as error:
        raise HalftoneError(f"{file.name} line {error.lineno} is not valid JSON") from None
    except (ValueError, RecursionError):
        raise HalftoneError(f"{file.name} is not valid JSON") from None
    if isinstance(content, list):
        if any(isinstance(task, dict) and "data" in task and _ANNOTATIONS & task.keys() for task in content):
            return [_label_studio(file.name, content)]
        return [_grid(file.name, enumerate(content, 1))]
    if not isinstance(content, dict):
        return []
    if {"images", "annotations", "categories"} <= content.keys():
        return [_coco(file.name, content)]
    if 2 * sum(map(has_image_suffix, content)) > len(content):
        pairs = (
            {"file": name, **(about if isinstance(about, dict) else {"value": about})}
            for name, about in content.items()
        )
        return [_grid(file.name, enumerate(pairs, 1))]
    return []


def _grid(name: str, records: Iterable[tuple[int, object]], label_columns: Iterable[str] = ()) -> Grid:
    objects = [(line, record) for line, record in records if isinstance(record, dict)]
    keys = list(dict.fromkeys(key for _, record in objects for key in record))
    check_width(name, len(keys))
    rows = [Row(line, [_cell(record.get(key)) for key in keys]) for line, record in objects]
    # Label Studio's JSON-MIN is flat, and its default form calls the labels `choice`.
    labels = list(label_columns) or (["choice"] if {"annotation_id", "choice"} <= set(keys) else [])
    return Grid(name, rows, list(map(printable, keys)), labels)


def _cell(value: object) -> str:
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return printable(text.encode(errors="backslashreplace").decode()).strip()


def _one_or_list(labels: Iterable[object]) -> object:
    distinct = list(dict.fromkeys(map(str, labels)))
    return distinct if len(distinct) > 1 else "".join(distinct)


def _coco(name: str, content: Record) -> Grid:
    """An image's labels are the categories of its annotations. Its other fields become columns."""
    try:
        categories = {str(category["id"]): category["name"] for category in content["categories"]}
        images = {str(image["id"]): image for image in content["images"]}
        if len(images) < len(content["images"]) or len(categories) < len(content["categories"]):
            raise HalftoneError(f"{name} gives the same id to several images or categories")
        if nameless := [key for key, category in categories.items() if category in (None, "")]:
            raise HalftoneError(f"{name}: category {nameless[0]} has no name")
        labels = defaultdict(list)
        for number, annotation in enumerate(content["annotations"], 1):
            if (category := str(annotation["category_id"])) not in categories:
                raise HalftoneError(
                    f"{name}: annotation {number} has category {category}, which is not listed"
                )
            labels[str(annotation["image_id"])].append(categories[category])
        records = [
            {"file_name": image["file_name"], "label": _one_or_list(labels[key]) or UNLABELLED}
            | {k: v for k, v in image.items() if k not in ("id", "label") and not k.endswith("url")}
            for key, image in images.items()
        ]
    except (KeyError, TypeError, AttributeError) as error:
        lack = f"an entry lacks {error}" if isinstance(error, KeyError) else "its lists do not hold objects"
        raise HalftoneError(f"{name} looks like COCO's format, but {lack}") from None
    return _grid(name, enumerate(records, 1), ["label"])


def _label_studio(name: str, tasks: list[Any]) -> Grid:
    """A row for each annotation, as in its CSV export, with a column for each question of the form."""
    try:
        answered = [
            (number, task["data"], answers)
            for number, task in enumerate(tasks, 1)
            for answers in list[_Answers | None](_answers(task)) or [None]
        ]
        questions = list(dict.fromkeys(question for _, _, answers in answered for question in answers or ()))
        # Whole-image questions go before boxes and outlines.
        whole = [question for question, is_whole in questions if is_whole]
        columns = list(dict.fromkeys(question for question, _ in questions)) or ["label"]
        records = []
        for number, data, answers in answered:
            given = {question: _one_or_list(labels) for (question, _), labels in (answers or {}).items()}
            blank = dict.fromkeys(columns, UNLABELLED if answers is None else "")
            records.append((number, data | blank | given))
    except (KeyError, TypeError, AttributeError, IndexError):
        raise HalftoneError(
            f"{name} looks like Label Studio's export, but its nested values differ. Export it as CSV"
        ) from None
    return _grid(name, records, whole or columns)


def _answers(task: Record) -> Iterator[_Answers]:
    """Those of each annotation that counts. Predictions are no labels."""
    made = [
        annotation
        for key in sorted(_ANNOTATIONS)
        for annotation in task.get(key) or ()
        if not annotation.get("was_cancelled") and not annotation.get("skipped")
    ]
    for annotation in [one for one in made if one.get("ground_truth")] or made:
        answers: _Answers = defaultdict(list)
        for result in annotation["result"]:
            kind, value = result.get("type", "choices").lower(), result.get("value", {})
            if kind == "taxonomy":
                answers[result["from_name"], True] += [path[-1] for path in value[kind]]
            elif kind == "choices" or kind.endswith("labels"):
                answers[result["from_name"], kind == "choices"] += value[kind]
        yield answers
