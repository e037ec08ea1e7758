"""CSV that a spreadsheet opens as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# A spreadsheet runs a cell that starts so, unless it is a plain number.
_FORMULA = r" *(?![-+]?\d+(\.\d+)?$)[-=+@\t\r]"


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]], quote_text: bool = False) -> str:
    output = io.StringIO()
    writer = csv.writer(
        output, quoting=csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL, lineterminator="\n"
    )
    writer.writerow(header)
    writer.writerows([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return output.getvalue()


def as_written(cell: str) -> str:
    """Undoes the apostrophe that `csv_text` puts before a cell that looks like a formula."""
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell


def inert(text: str) -> str:
    """With an apostrophe before it, if a spreadsheet would take it for a formula."""
    # A file's name may hold bytes that are no UTF-8.
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"'{text}" if re.match(_FORMULA, text) else text
