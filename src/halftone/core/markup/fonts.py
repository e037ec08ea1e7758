"""Which text matplotlib can draw on this machine."""

from functools import cache

from matplotlib import font_manager

# For scripts that matplotlib's own font lacks, where the machine has them.
FALLBACK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")


def can_draw(text: str) -> bool:
    return _drawable().issuperset(map(ord, text))


@cache
def font_families() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(family for family in FALLBACK_FONTS if family in installed)]


@cache
def _drawable() -> frozenset[int]:
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in font_families())
    return frozenset(code for file in files for code in font_manager.get_font(file).get_charmap())
