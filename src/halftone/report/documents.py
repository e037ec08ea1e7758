"""The two reports, which have the same sections."""

import base64
import io
from functools import cache, partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from halftone.core.markup.blocks import Block, Code, Heading, Table, paragraph, printable
from halftone.core.markup.markdown import to_markdown
from halftone.core.markup.numbers import label_list, percent
from halftone.core.runs import HEAT_MAPS_DIR, SCORES_DIR
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.report import class_sections, data_sections, run_sections, sections
from halftone.report.figures.predictions import thumbnail
from halftone.report.results import Results


def markdown_report(results: Results) -> str:
    """What a reviewer needs without a DVC remote. Git keeps it, so it has no pictures."""
    blocks: list[Block] = [Heading("Halftone report", 1), *sections.opening(results)]
    for title, content in sections.outline(results).items():
        blocks += [Heading(title), *content]
    blocks.append(paragraph("The pictures are in ", Code("metrics/report.html"), ", which DVC keeps."))
    return to_markdown(blocks)


def html_report(results: Results, pictures: dict[str, bytes]) -> str:
    """One file with its pictures inside, and no script."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(printable=printable, percent=percent, label_list=label_list)
    environment.tests.update(
        code=lambda span: isinstance(span, Code), table=lambda part: isinstance(part, Table)
    )
    packed = cache(partial(PackedSplit, PREPARED_DIR))
    return environment.get_template("report.html.jinja").render(
        results=results,
        sections=sections,
        class_sections=class_sections,
        data_sections=data_sections,
        run_sections=run_sections,
        pictures={name: _data_uri(png, "png") for name, png in pictures.items()},
        image=lambda split, row: _image(packed(split), row),
        test_image=partial(_image, results.test_split),
        heat_map=_heat_map,
    )


def _heat_map(run: str, row: int) -> str | None:
    file = SCORES_DIR / run / HEAT_MAPS_DIR / f"{row}.jpg"
    return _data_uri(file.read_bytes(), "jpeg") if file.is_file() else None


def _image(split: PackedSplit, row: int) -> str:
    image, encoded = thumbnail(split, row), io.BytesIO()
    # Small pictures are enlarged on the page, where JPEG's blocks would show.
    kind = "png" if max(image.size) <= 64 else "jpeg"
    image.save(encoded, kind, quality=85)
    return _data_uri(encoded.getvalue(), kind)


def _data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
