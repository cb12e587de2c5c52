"""Reading text that ought to be a JSON object, and may be anything."""

from typing import Any

import orjson


def json_object(text: bytes | str) -> dict[str, Any] | None:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return value if isinstance(value, dict) else None
