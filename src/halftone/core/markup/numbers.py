"""How numbers and names are written, the same in every table and picture."""


def percent(fraction: float | None, digits: int = 2) -> str | None:
    return None if fraction is None else f"{100 * fraction:.{digits}f} %"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def speed(images_per_s: float, emulated: bool) -> str:
    return amount(images_per_s) + (" (emulated)" if emulated else "")


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def label_list(names: list[str]) -> str:
    return ", ".join(names) or "no label"


def first_few(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
