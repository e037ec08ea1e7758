"""Users' text files, in whatever encoding they were saved."""

from halftone.core.errors import HalftoneError
from halftone.ingest.source_files import SourceFile, printable


def read_text(file: SourceFile, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    text = from_bytes(file.read(), cp_isolation=[encoding] if encoding else None).best()
    if text is None:
        raise HalftoneError(
            f"{file.name} cannot be read as text: save it as UTF-8, or set data.labels_encoding"
        )
    return printable(str(text))
