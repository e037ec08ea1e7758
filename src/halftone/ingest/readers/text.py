"""Users' text files, in the encodings that editors and spreadsheets save."""

import math

from halftone.core.errors import HalftoneError
from halftone.ingest.source_files import SourceFile, printable

# Labels are not prose: ranked by language, even valid UTF-8 can lose to a code page, so that comes last.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]


def read_text(file: SourceFile, encoding: str | None) -> tuple[str, str | None]:
    """The text, and the code page that was assumed for it, if one was."""
    from charset_normalizer import from_bytes

    readings = from_bytes(
        file.read(), cp_isolation=[encoding] if encoding else _ENCODINGS, threshold=math.inf
    )
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None:
        raise HalftoneError(
            f"{file.name} cannot be read as text: save it as UTF-8, or set data.labels_encoding"
        )
    assumed = not encoding and text.encoding == "cp1252" and not str(text).isascii()
    return printable(str(text)), text.encoding if assumed else None
