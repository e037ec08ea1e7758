"""Stopping where the data can be read in several ways, or not in full."""

import textwrap

from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.core.params import yaml_text

MOST_READINGS = 6


def is_material(count: int, total: int) -> bool:
    """More than a few strays."""
    return count > max(2, total / 10)


class AmbiguousLayout(HalftoneError):
    """Offers a layout to paste for each reading, by a sentence that begins "If"."""

    def __init__(self, cause: str, readings: dict[str, list[Part]]) -> None:
        super().__init__(cause)
        self.cause, self.readings = cause, readings

    def __str__(self) -> str:
        lines = [f"dataset: {self.cause}."]
        if self.readings:
            lines.append("Paste the block that fits under `data:` in params.yaml, or into the descriptor.")
        for condition, parts in list(self.readings.items())[:MOST_READINGS]:
            layout = {
                "layout": [
                    {"images": part.images or "."} | part.model_dump(exclude_defaults=True) for part in parts
                ]
            }
            lines += ["", f"{condition}:", textwrap.indent(yaml_text(layout), "  ").rstrip()]
        return "\n".join(lines)
