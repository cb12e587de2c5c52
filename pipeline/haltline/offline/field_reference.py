"""The reference of the fields that rules can name, written from the catalogue that the rule compiler checks against."""

from collections.abc import Mapping

from haltline.detect.rules import ALIASES, CATALOGUE, CONTEXT_FIELDS, SOURCES, Field

_HEADING = """\
# Fields

These are the fields that a rule can match, by the `category` of its `logsource`. A field is text unless it is marked
otherwise. A text field may hold a list, which matches when any item does. A boolean that is absent is false.

This page is the output of `haltline rules fields`. Give it a category to see all of that category's fields."""


def field_reference(category: str | None = None) -> str:
    """Markdown, of one category or of all. Each field is described only where it first appears."""
    sections = [] if category else [_HEADING]
    earlier: dict[str, Mapping[str, Field]] = {}
    for name in [category] if category else CATALOGUE:
        others = [
            f"`{alias}`" + (f" (only `op: {op}`)" if op else "") for alias, (to, op) in ALIASES.items() if to == name
        ]
        sections += [f"## {name}", SOURCES[name] + (f" Also called {', '.join(others)}." if others else "")]
        fields = {key: field for key, field in CATALOGUE[name].items() if key not in CONTEXT_FIELDS}
        shared = [key for key in fields if any(each.get(key) == fields[key] for each in earlier.values())]
        if shared:
            sections.append(f"As described above: {', '.join(f'`{key}`' for key in sorted(shared, key=str.lower))}.")
        sections.append(_list({key: field for key, field in fields.items() if key not in shared}))
        earlier[name] = fields
    return "\n\n".join(filter(None, [*sections, "## In every category", _list(CONTEXT_FIELDS)])) + "\n"


def _list(fields: Mapping[str, Field]) -> str:
    return "\n".join(
        f"- `{name}`{'' if field.type == 'text' else f' ({field.type})'}: {field.doc}"
        for name, field in sorted(fields.items(), key=lambda item: item[0].lower())
    )
