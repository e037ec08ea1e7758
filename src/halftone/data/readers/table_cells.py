"""Every column of a dataset's tables by image, whether or not the layout uses it."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from halftone.config.layout import Part
from halftone.data.readers.columns import FILE_NAMES, likeliest, matching_column
from halftone.data.readers.inventory import Inventory
from halftone.data.readers.rows import named_files
from halftone.data.readers.split_names import split_named
from halftone.data.readers.table import Row, Table


class TableCells(Mapping[str, Mapping[str, str]]):
    """A column is gathered when it is asked for, since a table may have thousands."""

    def __init__(self, inventory: Inventory, parts: list[Part]) -> None:
        self._inventory = inventory
        self._parts = {inventory.catalog.only(p.table, "layout: table"): p for p in parts if p.table}
        self._rows: dict[Table, dict[str, Row]] = {}

    @cached_property
    def _tables(self) -> dict[str, list[Table]]:
        tables: dict[str, list[Table]] = {}
        for table in dict.fromkeys([*self._parts, *self._inventory.catalog.tables]):
            for column in table.columns:
                if column not in table.file_columns:
                    tables.setdefault(matching_column(column, list(tables)) or column, []).append(table)
        return tables

    def __getitem__(self, column: str) -> dict[str, str]:
        return {
            name: table.value(row, own)
            for table in reversed(self._tables[column])
            if (own := matching_column(column, table.columns))
            for name, row in self._rows_of(table).items()
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def _rows_of(self, table: Table) -> dict[str, Row]:
        if table not in self._rows:
            part = self._parts.get(table) or Part(split=split_named(table.base_name))
            column = matching_column(part.file_column or "", table.columns)
            part = part.changed(file_column=column or likeliest(table.file_columns, FILE_NAMES)[0])
            self._rows[table] = {file.name: row for row, file in named_files(table, part, self._inventory)}
        return self._rows[table]
