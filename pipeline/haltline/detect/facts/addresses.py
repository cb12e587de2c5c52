"""Normalises host names and addresses, and says what the spelling alone shows about them."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network
from posixpath import commonprefix
from typing import NamedTuple
from urllib.parse import unquote

from publicsuffixlist import PublicSuffixList

from haltline.regex import regex

_NUMBER = regex(r"0x[0-9a-f]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,9}")
_PRIVATE = [
    ip_network(network)
    for network in (
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "169.254.0.0/16",
        "100.64.0.0/10",
        "fc00::/7",
        "fe80::/10",
    )
]
_NAT64 = ip_network("64:ff9b::/96")
_INTERNAL = (".local", ".internal", ".lan", ".home.arpa", ".svc", ".corp", ".localdomain")
_SEARCH_SUFFIX = regex(
    r"(?<=\.)(?:(?:(?:[\w-]+\.)?svc\.)?cluster\.local|(?:ec2|[\w-]+\.compute|google|c\.[\w-]+)\.internal|localdomain)$"
)
METADATA = frozenset(
    [
        "169.254.169.254",
        "169.254.170.2",
        "169.254.170.23",
        "fd00:ec2::254",
        "fd00:ec2::23",
        "fd20:ce::254",
        "100.100.100.200",
        "192.0.0.192",
        "169.254.0.23",
        "metadata.google.internal",
        "metadata.goog",
        "metadata",
        "instance-data",
        "instance-data.ec2.internal",
        "metadata.tencentyun.com",
    ]
)
_METADATA_IN_NAME = regex(r"(?:^|[.-])(?:169[.-]254[.-]169[.-]254|a9fea9fe)\.")
_CREDENTIAL_PATH = regex(
    r"security-credentials/[^/?]|service-accounts/[^/]+/(?:token|identity)|identity/oauth2/token|/v[12]/credentials"
    r"|/identity/(?:key|cert)\.pem|/attributes/kube-env"
)
_CONFUSABLE = str.maketrans("01i35\u0430\u0435\u043e\u0440\u0441\u0445\u0443\u0456\u0455", "ollesaeopcxyls", "-")


class Host(NamedTuple):
    text: str
    address: bool = False
    loopback: bool = False
    private: bool = False

    @property
    def metadata(self) -> bool:
        return self.text in METADATA or bool(_METADATA_IN_NAME.search(self.text))


def read_host(spelt: str) -> Host:
    return _read_host(spelt[-1000:])


@lru_cache(maxsize=4096)
def _read_host(spelt: str) -> Host:
    text = unicodedata.normalize("NFKC", spelt.strip()).lower().replace("。", ".")
    if bracketed := re.fullmatch(r"\[([0-9a-f:.]+(?:%.*)?)\](?::\d+)?", text):
        text = bracketed[1]
    elif with_port := re.fullmatch(r"([^:]+):\d+", text):
        text = with_port[1]
    text = text.removesuffix(".")
    if address := _address(text):
        private = any(address in network for network in _PRIVATE)
        return Host(str(address), True, address.is_loopback or address.is_unspecified, private)
    if text in ("localhost", "localhost.localdomain", "ip6-localhost") or text.endswith(".localhost"):
        return Host(text, loopback=True)
    return Host(text, private="." not in text or text.endswith(_INTERNAL))


def _address(text: str) -> IPv4Address | IPv6Address | None:
    if ":" in text:
        try:
            address = IPv6Address(text.partition("%")[0])
        except ValueError:
            return None
        return IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else address.ipv4_mapped or address
    # As `inet_aton` reads it: one to four numbers in any base, the last of which fills the remaining bytes.
    parts = text.split(".")
    if len(parts) > 4 or not all(map(_NUMBER.fullmatch, parts)):
        return None
    *leading, last = (int(part, 16 if "x" in part else 8 if part[0] == "0" else 10) for part in parts)
    if any(number > 255 for number in leading) or last >> 8 * (4 - len(leading)):
        return None
    return IPv4Address(sum(number << 8 * (3 - n) for n, number in enumerate(leading)) + last)


def asks_for_credentials(url: str) -> bool:
    return bool(_CREDENTIAL_PATH.search(re.sub(r"/(?:\.?/)+", "/", unquote(url[:4096]).lower())))


def without_search_suffix(name: str) -> str:
    """A resolver in a cluster or a cloud also tries each outside name with its own domains appended."""
    match = _SEARCH_SUFFIX.search(name)
    return name[: match.start() - 1] if match and "." in name[: match.start() - 1] else name


_suffixes = cache(PublicSuffixList)  # slow to load


def registered_domain(name: str) -> str:
    return str(_suffixes().privatesuffix(name) or name)


def lookalike_of(name: str, allowed: Iterable[str]) -> str | None:
    """The allowed name that `name` contains, or differs from by a slip or by letters that look the same."""
    shape = _shape(name)
    for good in allowed:
        if name == good or name.endswith(f".{good}"):
            continue
        model = _shape(good)
        tail = ".".join(shape.split(".")[-model.count(".") - 1 :])
        if good in name or good.replace(".", "-") in name or _one_slip(tail, model):
            return good
        if tail.rpartition(".")[0] == model.rpartition(".")[0]:
            return good
    return None


def _shape(name: str) -> str:
    if "xn--" in name:
        with suppress(UnicodeError):
            name = name.encode().decode("idna")
    bare = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return bare.translate(_CONFUSABLE).replace("rn", "m").replace("vv", "w")


def _one_slip(first: str, second: str) -> bool:
    same = len(commonprefix([first, second]))
    a, b = first[same:], second[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])
