"""Users' text files, in the encodings that editors and spreadsheets save."""

import math

from halftone.core.errors import HalftoneError
from halftone.ingest.source_files import SourceFile, printable

# Labels are not prose: ranked by language, even valid UTF-8 can lose to a code page, so that comes last.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]


def read_text(file: SourceFile, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    encodings = [encoding] if encoding else _ENCODINGS
    readings = from_bytes(file.read(), cp_isolation=encodings, threshold=math.inf)
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None:
        raise HalftoneError(
            f"{file.name} cannot be read as text: save it as UTF-8, or set data.labels_encoding"
        )
    return printable(str(text))
