"""Formats times, counts, commands and URLs for the templates."""

from urllib.parse import urlencode

from markupsafe import Markup

from haltline.model.approvals import Approval, describe_action
from haltline.model.times import format_time, parse_time
from haltline.wording import command_of, when


def url(base: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{base}?{urlencode(given, safe='/', errors='replace')}" if given else base


def moment(value: int | str | None, style: str = "full") -> Markup:
    """`full`, `clock` (to the millisecond), or `age`, which the page's script turns into "3 min ago"."""
    if value is None:
        return Markup()
    text = format_time(value if isinstance(value, int) else parse_time(value))
    worded = text[11:23] if style == "clock" else when(text)
    return Markup('<time class="{0}" datetime="{1}" title="{1}">{2}</time>').format(style, text, worded)


def duration(microseconds: float) -> str:
    seconds = abs(microseconds) / 1e6
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def counted(count: float, noun: str = "") -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}" if noun else f"{count:,.0f}"


def asked(approval: Approval) -> str:
    return (approval.action.get("type") == "command" and command_of(approval.action)) or describe_action(approval)
