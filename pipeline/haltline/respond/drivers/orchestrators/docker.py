"""A container of Docker or Podman, through the Engine API. It is registered by name or id, and addressed by full id."""

import asyncio
import hashlib
import os
import re
from pathlib import Path

from pydantic import Field

from haltline.model.errors import InvalidError, explaining_os_errors
from haltline.model.sessions import Sandbox, Session
from haltline.model.times import parse_time
from haltline.respond.drivers.outbound import Endpoint, trusting
from haltline.respond.targets import Call, Check, Json, Orchestrator, TryLaterError, UnsupportedError, check_options
from haltline.settings import FromEnvironment, Settings
from haltline.urls import segment

_REF = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_STOPPED = ("exited", "dead")
_KILL_SECONDS = 15
"""A kill answers only once the container has exited, which the daemon waits up to 12 seconds for."""
_SNAPSHOT_SECONDS = 600
_SNAPSHOT_REPOSITORY = "haltline-snapshot"


class DockerSettings(FromEnvironment):
    docker_url: str | None = Field(default=None, pattern=r"^(unix:///|https?://).+")
    docker_ca_file: Path | None = None
    docker_cert_file: Path | None = None
    docker_key_file: Path | None = None
    docker_snapshot_bytes: int = Field(default=2 * 2**30, gt=0)


class Docker(Orchestrator):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        own = DockerSettings.load()
        if not own.docker_url:
            raise InvalidError("HALTLINE_DOCKER_URL is not set")
        self._snapshot_bytes = own.docker_snapshot_bytes
        if own.docker_url.startswith("unix://"):
            self._api = Endpoint("Docker", "http://docker", timeout=5, socket=own.docker_url.removeprefix("unix://"))
        else:
            tls = trusting(own.docker_ca_file, own.docker_cert_file, own.docker_key_file)
            self._api = Endpoint("Docker", own.docker_url, timeout=5, tls=tls)

    @classmethod
    def validate(cls, target: Sandbox) -> None:
        check_options(target)
        if not _REF.fullmatch(target.ref):
            raise InvalidError("a Docker ref is a container's name or id")

    async def look_up(self, target: Sandbox, session: Session) -> Json | None:
        container = await self._inspect(target.ref)
        return _identity(container) if container else None

    async def request(self, call: Call[Sandbox]) -> Json:
        container = await self._find(call)
        if container is None:
            if _known(call) is None:
                raise InvalidError(f"Docker has never shown a container {call.target.ref} for this session")
            return call.receipt or {}
        receipt = {"container": _known(call) or _identity(container)}
        path, status = f"/containers/{container['Id']}", container["State"]["Status"]
        if call.verb == "terminate" and status == "created":
            raise TryLaterError("the container has not started yet, and still may")
        if call.verb == "terminate":
            # Never unpaused first: a kill works on a paused container. 409 means that it is not running.
            await self._post(f"{path}/kill", harmless=(404, 409), timeout=_KILL_SECONDS)
            if _restarts(container):  # or it would come back with the daemon
                await self._post(f"{path}/update", {"RestartPolicy": {"Name": "no"}}, harmless=(404,))
        elif call.verb == "snapshot":
            return receipt | await self._snapshot(call, container["Id"])
        elif status in _STOPPED:
            pass
        elif call.verb == "freeze" and status != "paused":
            reply = await self._api.send("POST", f"{path}/pause")
            if reply.status == 500 and "cgroup" in reply.cause().lower():  # rootless, without cgroup v2
                raise UnsupportedError(f"the engine cannot pause: {reply.cause()}")
            if reply.status == 409:  # starting or restarting
                raise TryLaterError(str(reply.error()))
            reply.require_ok()
        elif call.verb == "isolate":
            await self._isolate(container)
        elif call.verb == "resume":
            for name in _missing_networks(call, container):
                endpoint = {"Aliases": receipt["container"]["networks"][name]}
                await self._post(
                    f"/networks/{segment(name)}/connect", {"Container": container["Id"], "EndpointConfig": endpoint}
                )
            if status == "paused":
                await self._post(f"{path}/unpause")
        return receipt

    async def check(self, call: Call[Sandbox]) -> Check:
        if call.verb == "snapshot" and (image := (call.receipt or {}).get("image")):
            return await self._check_snapshot(image, (call.receipt or {}).get("workspace"))
        container, known = await self._find(call), _known(call)
        if container is None:
            if known is None:
                return Check("pending", "Docker has never shown this container, so its 404 proves nothing")
            if successor := await self._inspect(call.target.ref):
                proof = {"id": known["id"], "successor": successor["Id"]}
                return Check("replaced", "the container had gone; another has its name, and was left alone", proof)
            return Check("gone", "the container no longer exists", {"id": known["id"]})
        status, networks = container["State"]["Status"], list(_networks(container))
        done = {
            "terminate": status in _STOPPED and not _restarts(container),
            "freeze": status == "paused",
            "isolate": not networks and not _shares_network(container),
            "resume": status == "running" and not _missing_networks(call, container),
        }
        proof = {"id": container["Id"], "status": status, "networks": networks}
        if call.verb in ("freeze", "isolate", "resume") and status in _STOPPED:
            return Check("gone", f"the container has {status}", proof)
        detail = f"the container is {status}, on {', '.join(networks) or 'no network'}"
        return Check("done" if done.get(call.verb) else "pending", detail, proof)

    async def close(self) -> None:
        await self._api.aclose()

    async def _inspect(self, name: str) -> Json | None:
        reply = await self._api.send("GET", f"/containers/{segment(name)}/json")
        return None if reply.status == 404 and "no such container" in reply.cause().lower() else reply.json()

    async def _find(self, call: Call[Sandbox]) -> Json | None:
        if known := _known(call):
            return await self._inspect(known["id"])
        container = await self._inspect(call.target.ref)
        return container if container and parse_time(container["Created"]) <= call.since_us else None

    async def _post(
        self, path: str, body: Json | None = None, *, harmless: tuple[int, ...] = (), timeout: float | None = None
    ) -> None:
        reply = await self._api.send("POST", path, body, timeout=timeout)
        if reply.status not in harmless:
            reply.require_ok()

    async def _isolate(self, container: Json) -> None:
        if _shares_network(container):
            raise UnsupportedError("the container shares the network of its host or of another container")
        for name in _networks(container):
            # Never with Force, which can erase the record of a connection and leave the connection.
            await self._post(f"/networks/{segment(name)}/disconnect", {"Container": container["Id"]})

    async def _snapshot(self, call: Call[Sandbox], container_id: str) -> Json:
        tag = hashlib.sha256(call.key.encode()).hexdigest()[:24]
        image = f"{_SNAPSHOT_REPOSITORY}:{tag}"
        if not (await self._api.send("GET", f"/images/{image}/json")).ok:
            query = {"container": container_id, "repo": _SNAPSHOT_REPOSITORY, "tag": tag}
            (await self._api.send("POST", "/commit", {}, query=query, timeout=_SNAPSHOT_SECONDS)).require_ok()
        if not call.session.workspace:
            return {"image": image}
        # An image leaves out mounted volumes, which is where a workspace usually is.
        file = self.settings.data_dir / "snapshots" / f"{call.session.uid}-{tag}.tar"
        with explaining_os_errors(f"cannot write {file}"):
            return {"image": image, "workspace": await self._download(container_id, call.session.workspace, file)}

    async def _download(self, container_id: str, workspace: str, file: Path) -> Json:
        digest, size = hashlib.sha256(), 0
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path, query = f"/containers/{container_id}/archive", {"path": workspace}
        async with self._api.stream("GET", path, query=query, timeout=_SNAPSHOT_SECONDS) as response:
            if response.status != 200:
                raise (await self._api.read(response)).error()
            with open(file, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as archive:
                async for chunk in response.content.iter_chunked(2**20):
                    size += len(chunk)
                    if size > self._snapshot_bytes:
                        raise InvalidError(
                            f"the workspace exceeds HALTLINE_DOCKER_SNAPSHOT_BYTES; its start is in {file}"
                        )
                    digest.update(chunk)
                    await asyncio.to_thread(archive.write, chunk)
                archive.flush()
                await asyncio.to_thread(os.fsync, archive.fileno())
        return {"file": str(file), "bytes": size, "sha256": digest.hexdigest()}

    async def _check_snapshot(self, image: str, workspace: Json | None) -> Check:
        reply = await self._api.send("GET", f"/images/{image}/json")
        if reply.status == 404:
            return Check("pending", f"there is no image {image}")
        proof = {"image": image, "image_id": reply.json()["Id"], "workspace": workspace}
        return Check("done", f"image {image}" + (f", workspace in {workspace['file']}" if workspace else ""), proof)


def _known(call: Call[Sandbox]) -> Json | None:
    return call.pinned or (call.receipt or {}).get("container")


def _identity(container: Json) -> Json:
    """With the networks and their aliases, which `resume` restores."""
    networks = {name: network.get("Aliases") or [] for name, network in _networks(container).items()}
    return {"id": container["Id"], "networks": networks}


def _networks(container: Json) -> Json:
    return {name: each for name, each in (container["NetworkSettings"].get("Networks") or {}).items() if name != "none"}


def _missing_networks(call: Call[Sandbox], container: Json) -> list[str]:
    return [name for name in (_known(call) or {}).get("networks", ()) if name not in _networks(container)]


def _shares_network(container: Json) -> bool:
    """Rootless Podman's own modes count too: they show no network, and there is nothing to disconnect."""
    mode = container["HostConfig"].get("NetworkMode", "")
    return mode.partition(":")[0] in ("host", "container", "ns", "slirp4netns", "pasta")


def _restarts(container: Json) -> bool:
    return (container["HostConfig"].get("RestartPolicy") or {}).get("Name") not in (None, "", "no")
