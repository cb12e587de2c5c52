"""Real Squid and Envoy, with the log formats that the docs give, between a client and an origin on loopback."""

import contextlib
import http.client

import pytest
import yaml

from tests.ingest.logs import fields, read
from tests.ingest.proxies import CONFIG, HOST, origin_server, program, real_squid, running
from tests.support.system import bearer, free_port
from tests.support.waiting import eventually

UPLOAD = 11_000_000


@pytest.fixture
def origin():
    with origin_server() as port:
        yield port


def request(port, url, size, tunnel=None):
    """The status, and the port that the request came from."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
        if tunnel:
            client.set_tunnel(*tunnel)
        client.connect()
        source = client.sock.getsockname()[1]
        client.request("POST", url, b"x" * size)
        return client.getresponse().status, source


def logged(path, count):
    eventually(lambda: path.exists() and len(read(*path.read_text().split("\n")[:-1])) == count, f"{path.name}")
    return sorted(read(*path.read_text().splitlines()), key=lambda event: event.get("bytes_out", 0))


def test_squids_log_contains_a_session_that_uploads_through_it(origin, common_system):
    agent = common_system.register(sandbox={"ref": "behind-squid"}, sensors=[{"source_ip": "127.0.0.1"}])
    with real_squid() as (port, folder):
        denied = request(port, "http://denied.example.net/", 0)
        plain = request(port, f"http://{HOST}:{origin}/a?b=c", 5000)
        tunnelled = request(port, "/", UPLOAD, (HOST, origin))
        events = logged(folder / "haltline.log", 3)
        others = [logged(folder / log, 3) for log in ("native.log", "combined.log")]
        log = (folder / "haltline.log").read_bytes()
    assert fields(events, "status", "src_port") == [denied, plain, tunnelled]
    assert fields(events, "host", "port", "method", "outcome", "url") == [
        ("denied.example.net", 80, "POST", "blocked", "http://denied.example.net/"),
        (HOST, origin, "POST", None, f"http://{HOST}:{origin}/a?b=c"),
        (HOST, origin, "CONNECT", None, None),
    ]
    assert UPLOAD < events[2]["bytes_out"] < UPLOAD + 1000
    for other in others:
        assert set(fields(other, "host", "method", "outcome")) == set(fields(events, "host", "method", "outcome"))
    common_system.http.post("/v1/ingest/squid", content=log, headers=bearer(common_system.token("sensor")))
    eventually(lambda: agent.state() == "contained", "the containment")


def test_envoys_log(origin, tmp_path):
    envoy, port = program("envoy"), free_port()

    def at(number):
        return {"socket_address": {"address": "127.0.0.1", "port_value": number}}

    def extension(name, kind, **settings):
        return {"name": name, "typed_config": {"@type": f"type.googleapis.com/envoy.extensions.{kind}", **settings}}

    logs = yaml.safe_load((CONFIG / "envoy.yaml").read_text().replace("/var/log/envoy", str(tmp_path)))["access_log"]
    logs.append(extension("default", "access_loggers.file.v3.FileAccessLog", path=str(tmp_path / "default.log")))
    hosts = [
        {"name": "origin", "domains": [HOST], "routes": [{"match": {"prefix": "/"}, "route": {"cluster": "origin"}}]}
    ]
    manager = extension(
        "http",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="egress",
        access_log=logs,
        route_config={"virtual_hosts": hosts},
        http_filters=[extension("router", "filters.http.router.v3.Router")],
    )
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": at(origin)}}]}]
    resources = {
        "listeners": [{"address": at(port), "filter_chains": [{"filters": [manager]}]}],
        "clusters": [{"name": "origin", "load_assignment": {"cluster_name": "origin", "endpoints": endpoints}}],
    }
    options = ["--disable-hot-restart", "--concurrency", "1", "--file-flush-interval-msec", "20", "-l", "error"]
    with running([envoy, *options, "--config-yaml", yaml.safe_dump({"static_resources": resources})], port):
        sent = [request(port, "http://denied.example.net/", 0), request(port, f"http://{HOST}/a?b=c", 5000)]
        events, default = logged(tmp_path / "haltline.log", 2), logged(tmp_path / "default.log", 2)
    assert fields(events, "status", "src_port") == sent
    expected = [("http://denied.example.net/", 0, "blocked"), (f"http://{HOST}/a?b=c", 5000, None)]
    assert fields(events, "url", "bytes_out", "outcome") == fields(default, "url", "bytes_out", "outcome") == expected
