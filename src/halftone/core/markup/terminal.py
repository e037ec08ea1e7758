"""Documents on a terminal. Everything is printed as `Text`, so that no name is read as rich's markup."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from halftone.core.markup.blocks import BLANK, Block, Code, Heading, Paragraph, Table, printable

VERDICT_STYLES = {"better": "bold green", "worse": "bold red", "equivalent": "cyan", "inconclusive": "yellow"}
# A log or a pipe has no width, and rich's guess of 80 would fold the tables.
PIPE_WIDTH = 200


def print_document(blocks: Iterable[Block], stderr: bool = False) -> None:
    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    for index, block in enumerate(blocks):
        match block:
            case Heading():
                console.print(Text(("\n" if index else "") + printable(block.text), "bold"))
            case Paragraph():
                spans = [
                    (f"`{span}`", "bold") if isinstance(span, Code) else printable(span)
                    for span in block.spans
                ]
                console.print(Text.assemble(*spans, style="yellow" if block.warning else ""), soft_wrap=True)
            case Table():
                _print_table(console, block)


def _print_table(console: Console, content: Table) -> None:
    table = _table(content)
    width = console.measure(table, options=console.options.update_width(PIPE_WIDTH)).maximum
    if width <= console.width or content.columns[-1] != "Remark":
        console.print(table)
        return
    # Folded into what the figures leave of a narrow terminal, a remark would be one word a line.
    console.print(
        _table(Table(content.columns[:-1], [row[:-1] for row in content.rows], content.text_columns))
    )
    for name, *_, remark in content.rows:
        if remark != BLANK:
            console.print(Text(printable(f"{name}: {remark}")))


def _table(content: Table) -> RichTable:
    table = RichTable(box=box.HORIZONTALS, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(content.columns):
        # On a narrow terminal text folds, and the figures stay whole.
        whole = not content.is_text(index) or column in ("Variant", "Verdict")
        justify = "left" if content.is_text(index) else "right"
        table.add_column(Text(column), justify=justify, no_wrap=whole, overflow="fold")  # type: ignore[arg-type]
    for row in content.rows:
        cells = zip(content.columns, row, strict=True)
        table.add_row(
            *(
                Text(printable(cell), VERDICT_STYLES[cell] if name == "Verdict" else "")
                for name, cell in cells
            )
        )
    return table
