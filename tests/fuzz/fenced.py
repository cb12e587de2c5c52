"""An HTTP client for generated requests, which keeps them, and what they make haltline call, on our own servers."""

import json
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

_LONGEST_WAIT = 0.01


class Fenced(requests.Session):
    """Only a registration can name something for haltline to call, by its driver: `docker` would reach this machine's
    engine, and `aws` its metadata service. Each is sent as `webhook`, which is the fake orchestrator. Refs become parts
    of a path there. A replay's documents are never acted on, and the generators hold no host of anyone's.
    """

    def __init__(self, url):
        super().__init__()
        self.trust_env = False
        self.adapters.clear()
        self.mount(f"{url}/", _Adapter())

    def get_redirect_target(self, _):
        return None


class _Adapter(HTTPAdapter):
    def send(self, request, **options):
        if request.body and urlsplit(request.url).path.rstrip("/") in ("/v1/sessions", "/v1/drills"):
            request.body = tamed(request.body)
            request.headers["Content-Length"] = str(len(request.body))
        return super().send(request, **options)


def tamed(body):
    try:
        return json.dumps(json.loads(body, object_hook=_tamed)).encode()
    except (ValueError, RecursionError):
        return b"{not JSON"


def _tamed(fields):
    drivers = {key: "webhook" for key in ("orchestrator", "provider") if isinstance(fields.get(key), str)}
    # A drill waits for as long as it is asked to.
    shortened = "started" in fields and fields.get("within_seconds", 1) not in ([], {}, "")
    return fields | drivers | ({"within_seconds": _LONGEST_WAIT} if shortened else {})
