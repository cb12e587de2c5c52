"""The order of a JSON value's keys, written down apart from it.

A record's hash covers its stored bytes, but JSON gives the order of keys no meaning, and tools change it freely.
"""

from collections.abc import Iterator
from typing import Any


def key_order(value: object) -> str:
    """For each key, depth first, its place among the sorted keys of its object."""
    return " ".join(map(str, _places(value)))


def in_key_order(value: object, order: str) -> object:
    """`value` with its keys as `key_order` found them. Raises `ValueError` or `LookupError` if they do not fit."""
    places = list(map(int, reversed(order.split())))

    def arranged(inner: Any) -> Any:
        if isinstance(inner, list):
            return [arranged(item) for item in inner]
        if not isinstance(inner, dict):
            return inner
        names = sorted(inner)
        result = {(name := names[places.pop()]): arranged(inner[name]) for _ in names}
        if len(result) < len(inner):
            raise ValueError("a key has no place")
        return result

    return arranged(value)


def _places(value: object) -> Iterator[int]:
    if isinstance(value, dict):
        places = {name: place for place, name in enumerate(sorted(value))}
        for name, inner in value.items():
            yield places[name]
            if isinstance(inner, dict | list):
                yield from _places(inner)
    elif isinstance(value, list):
        for item in value:
            yield from _places(item)
