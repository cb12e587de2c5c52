"""Text that an agent chose. Padding, control characters and markup are shown, and never obeyed."""

import itertools
import re
from collections.abc import Iterator

from markupsafe import Markup, escape

from haltline.wording import count

# Python calls these printable, but they leave no mark.
_UNSEEN = "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef"
_IS_UNSEEN = re.compile(f"[{_UNSEEN}]")
_BLANK = rf"[\s\u200b-\u200f\u2060-\u2064\ufeff{_UNSEEN}]"
_PADDING = re.compile(rf"({_BLANK}{{32,}}|(?:\n{_BLANK}*?){{3,}}\n)")
_MARK_WIDTH = 16

Piece = tuple[bool, str]
"""Whether it is a mark of ours, and its text."""


def marked(value: object, limit: int | None = 1200) -> Markup:
    """HTML in which our marks look unlike anything that the text could hold. Past `limit`, the middle is left out."""
    if _is_ordinary(whole := str(value)) and (limit is None or len(whole) <= limit):
        return escape(whole)
    return Markup().join(
        Markup('<span class="mark">{}</span>').format(text) if ours else escape(text)
        for ours, text in _pieces(whole, limit)
    )


def plain(value: object) -> object:
    """What every value in a template passes through, so that none is shown raw by an oversight."""
    if value is None:
        return ""
    if isinstance(value, (Markup, int, float)) or (type(value) is str and _is_ordinary(value)):
        return value
    return "".join(text for _, text in _pieces(str(value), None) if text != "\n")


def _is_ordinary(text: str) -> bool:
    """True of nearly all of the thousands of values on a page, and quick to tell."""
    return text.isascii() and text.isprintable() and "    " not in text


def _pieces(text: str, limit: int | None) -> Iterator[Piece]:
    parts = [
        (True, _padding_mark(part)) if index % 2 else (False, part)
        for index, part in enumerate(_PADDING.split(text))
        if part
    ]
    for ours, part in _shortened(parts, limit) if limit else parts:
        if ours or (part.isprintable() and not _IS_UNSEEN.search(part)):
            yield ours, part
            continue
        for kind, run in itertools.groupby(part, _kind):
            chars = "".join(run)
            if kind == "break":
                yield from ((True, "↵"), (False, "\n")) * len(chars)
            else:
                yield (True, chars.encode("unicode_escape").decode()) if kind == "hidden" else (False, chars)


def _kind(char: str) -> str:
    if char == "\n":
        return "break"
    return "seen" if char.isprintable() and not _IS_UNSEEN.match(char) else "hidden"


def _padding_mark(padding: str) -> str:
    breaks = padding.count("\n")
    counts = ((len(padding) - breaks, "blank"), (breaks, "line break"))
    return "⟨" + ", ".join(count(number, noun) for number, noun in counts if number) + "⟩"


def _shortened(parts: list[Piece], limit: int) -> list[Piece]:
    """Both ends are kept, because padding is there to push something out of sight."""
    total = sum(_MARK_WIDTH if ours else len(text) for ours, text in parts)
    if total <= limit:
        return parts
    head, tail = _take(parts, limit * 2 // 3, 1), _take(parts[::-1], limit // 3, -1)[::-1]
    return [*head, (True, f"⟨about {total - limit:,} characters not shown⟩"), *tail]


def _take(parts: list[Piece], room: int, direction: int) -> list[Piece]:
    taken = []
    for ours, text in parts:
        if room <= 0:
            break
        taken.append((ours, text if ours else text[::direction][:room][::direction]))
        room -= _MARK_WIDTH if ours else len(text)
    return taken
