"""`metrics/report.md`: what a reviewer needs without a DVC remote. Git keeps it, so it holds no pictures."""

from halftone.core.markup.blocks import Block, Code, Heading, paragraph
from halftone.core.markup.markdown import to_markdown
from halftone.report import sections
from halftone.report.results import Results


def markdown_report(results: Results) -> str:
    blocks: list[Block] = [Heading("Halftone report", 1), *sections.headline(results)]
    for title, content in sections.outline(results).items():
        blocks += [Heading(title), *content]
    blocks.append(paragraph("The pictures are in ", Code("metrics/report.html"), ", which DVC keeps."))
    return to_markdown(blocks)
