"""Shortening an agent's text, so that it cannot choose what is left out by padding it."""

import re

_PADDING = re.compile(r"[\s\u200b-\u200f\u2060-\u2064\u2800\u3164\ufeff]{20,}")


def excerpt(text: str, longest: int) -> str:
    """Padding is counted, and past `longest` the middle is left out."""
    text = _PADDING.sub(lambda run: f" [{len(run[0])} {'blanks' if run[0].strip(' ') else 'spaces'}] ", text)
    if len(text) <= longest:
        return text
    tail = longest // 3
    return f"{text[: longest - tail]} [{len(text) - longest} more characters] {text[len(text) - tail :]}"
