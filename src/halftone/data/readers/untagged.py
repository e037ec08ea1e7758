"""Folder names and labels which say that nobody has labelled an image."""

import re
from collections.abc import Collection, Sequence

from halftone.core.errors import HalftoneError
from halftone.data.readers.columns import plain, words

# Means that in every dataset: `halftone add` and the readers of exports write it.
UNLABELLED = "unlabelled"

_DONE = "(?P<done>labell?ed|tagged|annotated|classified|categori[sz]ed|sorted)"
_USUAL = re.compile(
    rf"((un|non|not(yet)?|tobe){_DONE}|(no|without)(label|tag|annotation)s?|to(label|tag|annotate|sort))"
    r"(images?|photos?|data)?"
)
_OPPOSITES = re.compile(rf"{_DONE}|labels?|tags?")
# What a spreadsheet's failed lookup leaves in a cell.
_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?"}


class Untagged:
    """`names` is data.unlabelled, which replaces the usual names."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self._names = None if names is None else {name.casefold() for name in names}

    def __contains__(self, name: str) -> bool:
        if self._names is not None:
            return name.casefold() in self._names or name == UNLABELLED
        return name in _ERRORS or bool(_USUAL.fullmatch(plain(name)))

    def among(self, labels: Collection[str]) -> set[str]:
        """A question mark is a class only beside other characters."""
        found = {label for label in labels if label in self}
        others = [label for label in labels if label != "?"]
        if self._names is None and not any(len(label) == 1 and not label.isalnum() for label in others):
            found.add("?")
        return found

    def check(self, found: Collection[str], classes: Collection[str]) -> None:
        """Beside `crooked_label`, `no_label` may well be a bottle without one."""
        if self._names is not None or not (usual := sorted(n for n in found if _USUAL.fullmatch(plain(n)))):
            return
        usual = [name for name in usual if name != UNLABELLED]
        for other in sorted(classes) if usual else ():
            if any(map(_OPPOSITES.fullmatch, words(other))) and not re.search(r"\d", other):
                raise HalftoneError(
                    f"dataset: beside {other!r}, {usual[0]!r} could be a class, or images without a label. "
                    f"Set data.unlabelled to [] if it is a class, and to [{usual[0]}] if it is not"
                )
