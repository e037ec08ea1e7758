"""Fills in the tables of docs/parameters.md from the schema: python scripts/parameters_page.py

A key's description is the docstring below its field. Fields may share one, if it names them in backticks.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from halftone.config.data import DataParams
from halftone.config.layout import Part
from halftone.config.recipe import TrainedRecipe
from halftone.config.schema import BLOCKS
from halftone.config.selection import Selection
from halftone.core.params import Settings

PAGE = Path(__file__).resolve().parents[1] / "docs/parameters.md"
Model = type[BaseModel]


def described(model: Model, prefix: str = "", skip: Any = ()) -> Iterator[tuple[list[str], list[str], str]]:
    """Each group of keys that share a description: their dotted names, their defaults, and the text."""
    for cls in reversed(model.__mro__):
        if cls in Settings.__mro__ or cls in skip:
            continue
        group: list[str] = []
        (definition,) = ast.parse(inspect.getsource(cls)).body
        for node in definition.body:  # type: ignore[attr-defined]
            if isinstance(node, ast.AnnAssign) and (name := ast.unparse(node.target)) != "name":
                block = model.model_fields[name].annotation
                if hasattr(block, "model_fields"):
                    yield from described(block, f"{prefix}{name}.")
                else:
                    group.append(name)
            elif isinstance(node, ast.Expr) and group:
                text = " ".join(ast.literal_eval(node.value).split())
                if any(f"`{name}`" not in text for name in group[:-1]):
                    group = [name for name in group[:-1] if f"`{name}`" not in text]
                    break
                defaults = [default(model.model_fields[name], text) for name in group]
                yield [prefix + group[0], *group[1:]], defaults, text
                group = []
        if group:
            raise ValueError(f"{cls.__name__}.{group[0]} needs a docstring below it")


def default(field: Any, text: str) -> str:
    """With the other choices, unless the description names them all."""
    value = None if field.is_required() else field.get_default(call_default_factory=True, validated_data={})
    shown = (value or '""') if isinstance(value, str) else json.dumps(value).replace('"', "")
    others = [choice for choice in choices(field.annotation) if choice != value]
    listed = (
        f" ({', '.join(map(str, others))})" if any(f"`{choice}`" not in text for choice in others) else ""
    )
    return ("required" if field.is_required() else f"`{shown}`") + listed


def choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def key_table(*models: tuple[Model, str]) -> list[str]:
    rows = ["| Key | Default (choices) | Meaning |", "|---|---|---|"]
    for keys, defaults, text in (row for model in models for row in described(*model)):
        defaults = defaults[:1] if len(set(defaults)) == 1 else defaults
        rows.append(f"| `{'`, `'.join(keys)}` | {', '.join(defaults)} | {text} |")
    return rows


def kind_table(block: str) -> list[str]:
    """A row for each `name`, and one for each set of keys that several kinds share."""
    kinds = get_args(TrainedRecipe.model_fields[block].annotation)
    classes = [cls for kind in kinds for cls in reversed(kind.__mro__) if cls not in Settings.__mro__]
    rows = [f"| `{block}.name` | Keys, with their default (choices) |", "|---|---|"]
    for cls in dict.fromkeys(classes):
        names = [
            name for kind in kinds if issubclass(kind, cls) for name in choices(kind.__annotations__["name"])
        ]
        parts = [
            ", ".join(f"**{key}** {value}" for key, value in zip(keys, defaults, strict=True)) + f": {text}"
            for keys, defaults, text in described(cls, skip=cls.__mro__[1:])
        ]
        label = "all" if all(issubclass(kind, cls) for kind in kinds) else f"`{'`, `'.join(names)}`"
        rows.append(f"| {label} | {'<br>'.join(parts) or 'No more.'} |")
    return rows


def page() -> str:
    blocks = [(model, f"{key}.") for key, model in BLOCKS.items()]
    tables = {
        "params": key_table((Selection, ""), (DataParams, ""), *blocks),
        "layout": key_table((Part, "")),
        "recipe": key_table((TrainedRecipe, "")),
        **{block: kind_table(block) for block in ("network", "optimizer", "schedule")},
    }
    return re.sub(
        r"(?m)^<!-- generated: (\w+) -->\n(?:\|.*\n)*",
        lambda match: "\n".join([f"<!-- generated: {match[1]} -->", *tables[match[1]], ""]),
        PAGE.read_text("utf-8"),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
