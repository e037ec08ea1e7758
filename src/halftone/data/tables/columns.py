"""Choosing the columns of a table, whether CSV or parquet."""

import re
from collections.abc import Sequence
from functools import lru_cache

from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.data.readers.samples import some_of

FILE_NAMES = {"file", "filename", "filepath", "path", "id"}
FILE_NAMES |= {"image", "imagename", "imagepath", "imageid", "img"}
LABEL_NAMES = {"label", "labels", "class", "classname", "category", "target", "finelabel"}
SPLIT_NAMES = {"split", "set", "subset", "dataset", "partition", "usage"}

# The person who sent an image is hardly ever its label. A plant, a site or a lesion may be group or label.
_SENDERS = {"patient", "sender", "user", "participant", "donor", "customer", "client", "uploader"}
_SENDERS |= {"photographer", "contributor", "submitter", "observer", "volunteer", "pid", "mrn"}
_GROUPS = _SENDERS | {"subject", "person", "individual", "identity", "author", "owner", "writer", "speaker"}
_GROUPS |= {"case", "study", "series", "visit", "exam", "lesion", "specimen", "slide", "animal", "plant"}
_GROUPS |= {"video", "clip", "sequence", "seq", "session", "scene", "batch", "lot", "group", "household"}
_GROUPS |= {"site", "location", "station", "camera", "device", "hospital", "clinic", "farm", "plot"}
_ID = "(id|uid|uuid|no|nr|num|number|code|key|hash|name|email)"
_LABEL_WORDS = {"label", "labels", "class", "classes", "category", "target", "species", "breed", "diagnosis"}
_LABEL_WORDS |= {"dx", "disease", "grade", "kind", "type", "variety", "genus", "choice", "tag", "tags"}
_BOOKKEEPING = re.compile(
    r"(image|img|original)?(width|height|channels|filesize|bytes|licen[cs]e)"
    r"|annotator|leadtime|(created|updated)at|k?fold"
)


@lru_cache(maxsize=16_384)
def plain(column: str) -> str:
    """`File Name`, `file_name` and `filename` are one name."""
    return re.sub(r"[\W_]", "", column.casefold())


def as_list(columns: str | list[str] | None) -> list[str]:
    return [columns] if isinstance(columns, str) else columns or []


def words(name: str) -> list[str]:
    """Of `seg_test`, `PatientID` or `Image name 2`, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _subject(column: str) -> set[str]:
    """What a column such as `anon_patient_id` or `patientid` identifies, in each way to read its name."""
    last = [word for word in words(column) if not re.fullmatch(_ID, word)][-1:]
    return {*last, *(re.sub(f"{_ID}$", "", word) for word in last)}


def names_senders(column: str) -> bool:
    return not _SENDERS.isdisjoint(_subject(column))


def may_name_groups(column: str) -> bool:
    is_id = words(column)[-1:] in (["id"], ["uid"]) and plain(column) not in FILE_NAMES
    return not _GROUPS.isdisjoint(_subject(column)) or (is_id and not sounds_like_labels(column))


def sounds_like_labels(column: str) -> bool:
    return plain(column) in LABEL_NAMES or not _LABEL_WORDS.isdisjoint(words(column))


def usual_label_columns(columns: list[str]) -> list[str]:
    return [column for column in columns if plain(column) in LABEL_NAMES]


def is_bookkeeping(column: str) -> bool:
    """Sizes, times and the like, which tools write beside the labels."""
    return bool(_BOOKKEEPING.fullmatch(plain(column)))


def matching_column(given: str, columns: Sequence[str]) -> str | None:
    matches = [name for name in columns if name == given] or [n for n in columns if plain(n) == plain(given)]
    return matches[0] if len(matches) == 1 and given else None


def named_column(key: str, given: str, columns: list[str], table: str) -> str:
    """The column that the parameter `key` names."""
    if (column := matching_column(given, columns)) is None:
        raise HalftoneError(f"{key}: in {table}, {unknown_choice('column', given, columns[:50])}")
    return column


def likeliest(candidates: list[str], usual_names: set[str]) -> list[str]:
    return [name for name in candidates if plain(name) in usual_names] or candidates


def could_be_any(key: str, candidates: list[str], table: str) -> str:
    role = key.removesuffix("_column")
    if not candidates:
        return f"{table} has no {role} column"
    names = some_of(list(map(repr, candidates)))
    return f"{table}: the {role} column could be any of {names}. Set data.{key} to one of them"


def only_column(key: str, candidates: list[str], table: str) -> str:
    """The one candidate, or the one with a usual name. Anything else would be a guess."""
    usual_names = FILE_NAMES if key == "file_column" else LABEL_NAMES
    if len(found := likeliest(candidates, usual_names)) != 1:
        raise HalftoneError(could_be_any(key, candidates, table))
    return found[0]
