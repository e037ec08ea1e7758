"""Documents as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from halftone.core.markup.blocks import Block, Code, Heading, Paragraph, Table, printable

# An underscore inside a word is no markup, and left alone it keeps fast_resnet readable as source.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    # GitHub notifies @names even after a backslash, but not across a word joiner.
    return _MARKUP.sub(r"\\\g<0>", printable(text)).replace("@", "@\u2060")


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {escape(block.text)}"
        case Paragraph():
            text = "".join(f"`{span}`" if isinstance(span, Code) else escape(span) for span in block.spans)
            return f"> {text}" if block.warning else text
        case Table():
            rule = [":--" if block.is_text(index) else "--:" for index in range(len(block.columns))]
            lines = [map(escape, block.columns), rule, *(map(escape, row) for row in block.rows)]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
