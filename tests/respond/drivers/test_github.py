"""Against a fake that follows GitHub's REST description."""

import time

import pytest
from aiohttp import web

from haltline.model.errors import InvalidError
from haltline.model.sessions import Credential
from haltline.respond.targets import TryLaterError, seal
from haltline.settings import Settings
from tests.respond.drivers.server import Server
from tests.respond.drivers.steps import Step, make_session, use


class FakeGitHub(Server):
    def __init__(self):
        self.tokens = {"ghs_1_a.b-c", "ghp_agent", "ghp_ours"}
        self.queued = []
        self.keys = {"7"}
        self.sees_repository = True
        self.limited = False

    async def handle(self, request):
        token, route = request.headers.get("Authorization", "").removeprefix("Bearer "), (request.method, request.path)
        if self.limited:
            limits = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 900)}
            return web.json_response({"message": "API rate limit exceeded"}, status=403, headers=limits)
        if route == ("POST", "/credentials/revoke"):
            if not token:
                self.queued += (await request.json())["credentials"]
            return web.json_response({}, status=403 if token else 202)
        if token not in self.tokens:
            return web.json_response({"message": "Bad credentials"}, status=401)
        if route == ("DELETE", "/installation/token"):
            self.tokens.remove(token)
            return web.Response(status=204)
        if route == ("GET", "/installation/repositories" if token.startswith("ghs_") else "/user"):
            return web.json_response({})
        if self.sees_repository and route == ("GET", "/repos/acme/shop/keys"):
            return web.json_response([])
        if self.sees_repository and (key := request.path.removeprefix("/repos/acme/shop/keys/")) in self.keys:
            if request.method == "GET":
                return web.json_response({"id": int(key), "created_at": "2026-01-01T00:00:00Z"})
            self.keys.remove(key)
            return web.Response(status=204)
        return web.json_response({"message": "Not Found"}, status=404)


@pytest.fixture
def github(monkeypatch):
    with FakeGitHub() as fake:
        use(monkeypatch, {"HALTLINE_GITHUB_URL": fake.url, "HALTLINE_GITHUB_TOKEN": "ghp_ours"})
        yield fake


async def step_on(targets, ref, secret=None):
    session = seal(make_session(credentials=[Credential(provider="github", ref=ref, secret=secret)]), Settings.load())
    return await Step.registered(targets, session.credentials[0], "rotate", session)


async def test_an_installation_token_revokes_itself(github, targets):
    step = await step_on(targets, "token:ci", "ghs_1_a.b-c")
    assert [await step.outcome(), await step.run(), await step.run()] == ["pending", "done", "done"]
    assert github.tokens == {"ghp_agent", "ghp_ours"}


async def test_a_queued_revocation_is_not_done_until_the_token_is_refused(github, targets):
    step = await step_on(targets, "token:ci", "ghp_agent")
    assert (await step.run(), github.queued) == ("pending", ["ghp_agent"])
    github.tokens.remove("ghp_agent")
    assert await step.outcome() == "done"


async def test_a_rate_limit_is_no_proof(github, targets):
    step = await step_on(targets, "token:ci", "ghp_agent")
    github.limited = True
    with pytest.raises(TryLaterError) as raised:
        await step.check()
    assert 600 < raised.value.retry_after <= 900


async def test_a_deploy_key_is_deleted_and_lost_access_is_no_proof(github, targets):
    step = await step_on(targets, "deploy-key:acme/shop/7")
    github.sees_repository = False
    with pytest.raises(InvalidError, match="404"):
        await step.run()
    github.sees_repository = True
    assert (await step.outcome(), await step.run(), github.keys) == ("pending", "done", set())


@pytest.mark.parametrize(("ref", "secret"), [("token:ci", "ghp_typo"), ("deploy-key:acme/shop/8", None)])
async def test_a_typo_does_not_pass_for_a_revocation(github, targets, ref, secret):
    step = await step_on(targets, ref, secret)
    assert await step.outcome() == "pending"
    with pytest.raises(InvalidError, match="never accepted"):
        await step.request()
