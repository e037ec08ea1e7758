"""Users' text files."""

import json

from halftone.core.errors import HalftoneError
from halftone.data.sources.source_files import SourceFile, printable


def read_text(file: SourceFile, encoding: str | None = None) -> str:
    """UTF-8, or the Unicode that a byte-order mark declares. Bytes cannot tell one code page from another."""
    content = file.read()
    try:
        text = printable(content.decode(encoding or json.detect_encoding(content))).removeprefix("\ufeff")
    except UnicodeError:
        raise HalftoneError(
            f"{file.name} is not in the encoding {encoding or 'UTF-8'}. Save it as UTF-8, or set "
            f"data.labels_encoding to its code page, such as cp1252, cp1251 or shift_jis"
        ) from None
    if "\0" in text:
        raise HalftoneError(f"{file.name} holds zero bytes, so it is damaged or is no text. Save it again")
    return text
