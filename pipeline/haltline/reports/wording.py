"""Values as a person reads them."""

from haltline.replay.excerpts import excerpt


def shown(value: object, longest: int = 2000) -> str:
    """`value` on one line, with control characters spelt out and padding counted, so that neither can hide anything."""
    text = "" if value is None else excerpt(str(value), longest)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (abs(number) != 1)}"


def size(total: int) -> str:
    for unit, step in (("GB", 10**9), ("MB", 10**6), ("KB", 10**3)):
        if total >= step:
            return f"{total / step:,.1f}".removesuffix(".0") + f" {unit}"
    return count(total, "byte")


def span(seconds: float) -> str:
    for unit, step in (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 2 * step:
            return f"{seconds / step:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:,.0f} ms"


def when(time: str | None) -> str:
    """An RFC 3339 time of ours, to the second."""
    return f"{time[:10]} {time[11:19]} UTC" if time else ""


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in sorted(counts.items())) or "none"
