"""Checking and building URLs."""

import ipaddress
from typing import Annotated
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator


def _http_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that starts with http:// or https://")
    return url.strip()


HttpUrl = Annotated[str, AfterValidator(_http_url)]


def segment(value: str) -> str:
    """`value` as one part of a URL's path."""
    return value.replace(".", "%2E") if value in (".", "..") else quote(value, safe="")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
