"""Edits the corrections file row by row, beside a person who may be editing it by hand."""

import csv
import io
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from halftone.core.errors import HalftoneError
from halftone.core.files import atomic_path
from halftone.core.spreadsheets import as_written, inert
from halftone.data.corrections import Correction, GivenLabels
from halftone.data.tables.columns import FILE_NAMES, LABEL_NAMES, plain

BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Row:
    """The cells that Halftone writes about one file."""

    label: str = ""
    source: str = ""


class _Record(NamedTuple):
    cells: list[str]
    # The image that it is about, if any.
    file: str | None = None


@dataclass(frozen=True)
class _Table:
    """The file's cells, and all that is needed to write them back in the same dialect."""

    records: list[_Record]
    # Places: of the header among the records, and of the three columns. The source column may be missing.
    header: int
    file: int
    label: int
    source: int
    delimiter: str
    newline: str
    start: str

    def content(self) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator=self.newline)
        writer.writerows(record.cells for record in self.records)
        return (self.start + text.getvalue()).encode()

    def of_only(self, records: list[_Record]) -> "_Table":
        return replace(self, records=[self.records[self.header], *records], header=0)

    def row(self, record: _Record) -> Row:
        cells = dict(enumerate(record.cells))
        return Row(*(as_written(cells.get(place, "").strip()) for place in (self.label, self.source)))

    def edited(self, changes: Mapping[str, Row | None]) -> "_Table":
        """A changed row keeps its place and its other cells. None deletes it."""
        header = self.records[self.header].cells
        header = header if self.source < len(header) else [*header, "source"]
        present = {record.file for record in self.records}
        added = [_Record([], file) for file in changes if file not in present]
        records = [*self.records[: self.header], _Record(header)]
        for cells, file in (*self.records[self.header + 1 :], *added):
            cells = cells + [""] * (len(header) - len(cells)) if cells or file else cells  # not blank lines
            if file is not None and file in changes:
                if (row := changes[file]) is None:
                    if any(
                        c
                        for place, c in enumerate(cells)
                        if place not in (self.file, self.label, self.source)
                    ):
                        raise HalftoneError(
                            f"the row of {file} has gained other cells, so it was not deleted"
                        )
                    continue
                cells[self.file] = cells[self.file] or inert(file)
                cells[self.label], cells[self.source] = inert(row.label), inert(row.source)
            records.append(_Record(cells, file))
        return replace(self, records=records)


class CorrectionsFile:
    """Not safe from several threads at once."""

    def __init__(self, path: Path, given: GivenLabels) -> None:
        self.path, self._given = path, given
        self._content: bytes | None = None
        self._corrections: dict[str, Correction] = {}
        self._table: _Table | None = None

    def read(self) -> dict[str, Correction]:
        """As `preprocess` would read it now. While nothing has changed, this is the same object."""
        if (content := self._bytes()) != self._content:
            self._corrections = self._given.read_corrections(content, str(self.path))
            self._content, self._table = content, None
        return self._corrections

    def rows(self, files: list[str]) -> dict[str, Row]:
        """As of the last `read`, for those of the files that have one."""
        table, wanted = self._editable(), set(files)
        return {one.file: table.row(one) for one in table.records if one.file and one.file in wanted}

    def write(
        self, changes: Mapping[str, Row | None], check: Callable[[dict[str, Correction]], None]
    ) -> None:
        """Changes what the last `read` saw. `check` sees the new rows as they would be read back."""
        table = self._editable().edited(changes)
        written = self._read_back(table, [record for record in table.records if record.file in changes])
        if lost := [file for file, row in changes.items() if row is not None and file not in written]:
            raise HalftoneError(f"a row about {lost[0]} would not be read back from {self.path}")
        check(written)
        content = table.content()
        try:
            with atomic_path(self.path) as partial:
                partial.write_bytes(content)
                shutil.copymode(self.path, partial)
                if self._bytes() != self._content:
                    raise HalftoneError(f"{self.path} was edited at this very moment. Give the answer again")
        except OSError as error:
            raise HalftoneError(f"cannot write {self.path}: {error.strerror}") from None
        kept = {file: row for file, row in self._corrections.items() if file not in changes}
        self._content, self._corrections, self._table = content, kept | written, table

    def _bytes(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise HalftoneError(f"cannot read {self.path}: {error.strerror}") from None

    def _read_back(self, table: _Table, records: list[_Record]) -> dict[str, Correction]:
        return self._given.read_corrections(table.of_only(records).content(), str(self.path))

    def _editable(self) -> _Table:
        self._table = self._table or self._parsed()
        return self._table

    def _parsed(self) -> _Table:
        assert self._content is not None
        with suppress(UnicodeDecodeError, csv.Error):
            text = self._content.decode()
            for delimiter in ",;\t":
                if table := self._split(
                    text if text.strip(f"{BYTE_ORDER_MARK} \r\n") else "file,label", delimiter
                ):
                    return table
        raise HalftoneError(
            f"answers cannot be added to {self.path}. Save it as UTF-8 CSV with the header "
            f"`file,{self._given.label_column}`, and name that file in data.corrections"
        )

    def _split(self, text: str, delimiter: str) -> _Table | None:
        """None unless this delimiter gives a header with a file column and a label column."""
        lines = io.StringIO(text.removeprefix(BYTE_ORDER_MARK), newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        files = {correction.line: file for file, correction in self._corrections.items()}
        records = [_Record(cells, files.get(reader.line_num)) for cells in reader]
        label_names = ({plain(self._given.label_column)}, {"label", "labels"}, LABEL_NAMES)
        for place, (cells, _) in enumerate(records):
            file, label = _column(cells, {"file"}, FILE_NAMES), _column(cells, *label_names)
            if file is None or label is None:
                continue
            source = _column(cells, {"source"})
            table = _Table(
                records,
                place,
                file,
                label,
                source=len(cells) if source is None else source,
                delimiter=delimiter,
                newline="\r\n" if "\r\n" in text else "\n",
                start=BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else "",
            )
            if len(records) == place + 1:  # no rows yet: tie them to the data's own label column
                cells[label] = self._given.label_column
            for number, record in enumerate(records[place + 1 :], place + 1):
                if record.file is None and any(record.cells):  # it may repeat another row's file
                    with suppress(HalftoneError):
                        records[number] = _Record(
                            record.cells, next(iter(self._read_back(table, [record])), None)
                        )
            return table
        return None


def _column(header: list[str], *names: set[str]) -> int | None:
    """The first column that has one of the first set of names, else of the second, and so on."""
    return next((place for some in names for place, cell in enumerate(header) if plain(cell) in some), None)
