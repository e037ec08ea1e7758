"""Photos that `halftone add` put beside data which has no class folder for them, such as data with a table.

They lie in `halftone-added/<label>/[<group>/]`, so the user's table is never edited, whatever its format.
"""

import re
from urllib.parse import quote, unquote

from halftone.core.errors import HalftoneError
from halftone.data.images.files import is_hidden, is_image
from halftone.data.packed import NO_LABELS, TAG_SEPARATOR, Split
from halftone.data.readers.samples import Sample, Source, tidy_label, without_extension
from halftone.data.readers.untagged import UNLABELLED
from halftone.data.sources.source_files import SourceFile

ADDED_DIR = "halftone-added"


def is_added(name: str) -> bool:
    return name.startswith(f"{ADDED_DIR}/")


def folder_name(text: str) -> str:
    """With what a file system would refuse, or Halftone would take for hidden, percent-encoded."""
    unsafe = r'[%/\\:*?"<>|\x00-\x1f]|[. ]$' + ("|^." if is_hidden(text) else "")
    return re.sub(
        unsafe, lambda found: f"%{ord(found[0]):02X}" if found[0].isascii() else quote(found[0]), text
    )


def added_samples(files: list[SourceFile], source: Source) -> list[Sample]:
    """Published test splits stay as published: where the data has splits, these photos join train."""
    given = {sample.split for sample in source.samples or source.unlabelled}
    split: Split | None = "train" if "train" in given else "val" if "val" in given else None
    samples = []
    for file in files:
        if any(map(is_hidden, file.parts)) or not is_image(file.name, file.content.open):
            continue
        folders = [tidy_label(unquote(part)) for part in file.parts[1:-1]]
        if not folders:
            raise HalftoneError(f"{file.name} has no label. Move it into a folder named for its class")
        sample = Sample(file.name, folders[0], file.content, split=split, key=without_extension(file.name))
        sample.group = folders[1] if len(folders) > 1 else None
        if folders[0] == UNLABELLED:
            sample.label = ""
        elif source.multi_label:
            names = () if folders[0] == NO_LABELS else folders[0].split(TAG_SEPARATOR)
            sample.label, sample.tags = "", tuple(name.strip() for name in names)
        samples.append(sample)
    return samples
