"""The Kubernetes API, as the orchestrator and the pod watcher use it."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path

import orjson
from pydantic import SecretStr

from haltline.model.errors import InvalidError
from haltline.respond.drivers.outbound import Endpoint, Reply, read_token, trusting
from haltline.respond.targets import Json, TryLaterError
from haltline.settings import FromEnvironment
from haltline.urls import HttpUrl

SESSION_LABEL = "haltline/session"

_WATCH_SECONDS = 240


class KubernetesSettings(FromEnvironment):
    """No kubeconfig is read: whichever cluster it happens to point at is not one to delete pods in."""

    kubernetes_url: HttpUrl | None = None
    kubernetes_token: SecretStr | None = None
    kubernetes_token_file: Path | None = None
    kubernetes_ca_file: Path | None = None


class KubernetesApi:
    def __init__(self) -> None:
        self._settings = KubernetesSettings.load()
        if not self._settings.kubernetes_url:
            raise InvalidError("HALTLINE_KUBERNETES_URL is not set")
        if tls := trusting(self._settings.kubernetes_ca_file):
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 sets it, and older clusters' CAs fail it
        self._endpoint = Endpoint("Kubernetes", self._settings.kubernetes_url, timeout=5, tls=tls)

    async def send(self, method: str, path: str, body: Json | None = None, **query: str) -> Reply:
        kind = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        return await self._endpoint.send(method, path, body, query=query, headers=self._authorization() | kind)

    async def get(self, path: str) -> Json | None:
        reply = await self.send("GET", path)
        # Only the API's own 404 names the object. One from a proxy in front of it says nothing about the object.
        if reply.status == 404:
            with suppress(orjson.JSONDecodeError, KeyError, TypeError):
                if orjson.loads(reply.body)["details"]["name"]:
                    return None
        return reply.json()

    async def list(self, path: str, selector: str = "") -> tuple[list[Json], str]:
        """Every item, and the version from which to watch for changes."""
        items: list[Json] = []
        query = {"labelSelector": selector, "limit": "250"}
        while True:
            page = (await self.send("GET", path, None, **query)).json()
            items += page["items"] or []
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]

    async def watch(self, path: str, selector: str, version: str) -> AsyncIterator[tuple[str, Json]]:
        """Each change after `version`. It ends within minutes, or sooner if `version` is too old: then list again."""
        query = {"labelSelector": selector, "watch": "1", "resourceVersion": version}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        headers = self._authorization()
        async with self._endpoint.stream(
            "GET", path, query=query, headers=headers, timeout=_WATCH_SECONDS + 15
        ) as feed:
            if feed.status != 200:
                raise TryLaterError(str((await self._endpoint.read(feed)).error()))
            rest = b""
            async for chunk in feed.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for change in map(orjson.loads, lines):
                    if change["type"] == "ERROR":
                        return
                    yield change["type"], change["object"]

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _authorization(self) -> dict[str, str]:
        token = read_token(self._settings.kubernetes_token, self._settings.kubernetes_token_file)
        return {"Authorization": f"Bearer {token}"} if token else {}


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    """Whether a `LabelSelector` matches these labels."""

    def holds(term: Json) -> bool:
        if term["operator"] in ("Exists", "DoesNotExist"):
            return bool((term["key"] in labels) == (term["operator"] == "Exists"))
        return bool((labels.get(term["key"]) in term["values"]) == (term["operator"] == "In"))

    has_labels = all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())
    return has_labels and all(map(holds, selector.get("matchExpressions", ())))


def has_stopped(pod: Json) -> bool:
    """Whether nothing of the pod runs, and nothing of it will."""
    status = pod.get("status", {})
    lists = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    states = [container.get("state", {}) for name in lists for container in status.get(name, ())]
    if status.get("phase") in ("Succeeded", "Failed"):  # the control plane also says Failed of a lost node's pods
        return not any("running" in state for state in states)
    ended = bool(states) and all("terminated" in state for state in states)
    return "deletionTimestamp" in pod["metadata"] and (ended or not pod["spec"].get("nodeName"))
