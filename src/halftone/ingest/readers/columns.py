"""Choosing the columns of a table, whether CSV or parquet."""

import re

from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.ingest.samples import some_of

FILE_NAMES = {
    "file",
    "filename",
    "filepath",
    "path",
    "image",
    "imagename",
    "imagepath",
    "imageid",
    "img",
    "id",
}
LABEL_NAMES = {"label", "labels", "class", "classname", "category", "target", "finelabel"}
SPLIT_NAMES = {"split", "set", "subset", "dataset", "partition", "usage"}


def plain(column: str) -> str:
    """`File Name`, `file_name` and `filename` are one name."""
    return re.sub(r"[\W_]", "", column.casefold())


def named_column(key: str, given: str, columns: list[str], table: str) -> str:
    """The column that the parameter `key` names."""
    matches = [name for name in columns if name == given] or [n for n in columns if plain(n) == plain(given)]
    if len(matches) != 1:
        raise HalftoneError(f"{key}: in {table}, {unknown_choice('column', given, columns[:50])}")
    return matches[0]


def likeliest(candidates: list[str], usual_names: set[str]) -> list[str]:
    return [name for name in candidates if plain(name) in usual_names] or candidates


def could_be_any(key: str, candidates: list[str], table: str) -> str:
    role = key.removesuffix("_column")
    if not candidates:
        return f"{table} has no {role} column"
    names = some_of(list(map(repr, candidates)))
    return f"{table}: the {role} column could be any of {names}. Set data.{key} to one of them"


def only_column(key: str, candidates: list[str], usual_names: set[str], table: str) -> str:
    """The one candidate, or the one with a usual name. Anything else would be a guess."""
    if len(found := likeliest(candidates, usual_names)) != 1:
        raise HalftoneError(could_be_any(key, candidates, table))
    return found[0]
