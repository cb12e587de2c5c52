"""GitHub's tokens, which can only be revoked by value, and deploy keys."""

import re
import time

from pydantic import SecretStr

from haltline.model.errors import InvalidError
from haltline.model.sessions import Credential, Session
from haltline.respond.drivers.outbound import Endpoint, Reply, retry_after
from haltline.respond.targets import Call, Check, Json, Provider, Rights, TryLaterError, check_options, unseal
from haltline.settings import FromEnvironment, Settings
from haltline.urls import HttpUrl

_REF = re.compile(r"token:[\w.-]{1,32}|deploy-key:\w[\w-]*/(?!\.\.?/)[\w.-]+/\d+", re.ASCII)
_TOKEN = re.compile(r"\b(ghs|ghp|gho|ghu|github_pat)_[\w.-]+", re.ASCII)
_PASSING = re.compile(r"rate limit|login attempts", re.IGNORECASE)
"""After several failed logins GitHub answers 403 for a while, to a good token and a revoked one alike."""


class GitHubSettings(FromEnvironment):
    github_url: HttpUrl = "https://api.github.com"
    github_token: SecretStr | None = None
    """Our own, for deploy keys."""


class GitHub(Provider):
    """Either verb revokes: GitHub has no rotation."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        own = GitHubSettings.load()
        self._token = own.github_token.get_secret_value().strip() if own.github_token else None
        self._api = Endpoint("GitHub", own.github_url, timeout=10, redirects_to=[own.github_url])

    @classmethod
    def validate(cls, target: Credential) -> None:
        check_options(target)
        if _TOKEN.search(target.ref):
            raise InvalidError('put the token in "secret", not in "ref": refs are written to the record')
        if not _REF.fullmatch(target.ref):
            raise InvalidError("a GitHub ref is token:SHORT_NAME or deploy-key:OWNER/REPOSITORY/KEY_ID")
        if target.ref.startswith("token:") and not _TOKEN.fullmatch(target.secret or ""):
            raise InvalidError('"secret" must hold the token, which starts with ghs_, ghp_, gho_, ghu_ or github_pat_')

    async def look_up(self, target: Credential, session: Session, pinned: Json | None = None) -> Json | None:
        if target.ref.startswith("token:"):
            token = unseal(target, session, self.settings)
            reply = await self._send(
                "GET", "/installation/repositories" if token.startswith("ghs_") else "/user", token
            )
            if reply.status == 401:
                return None
            if reply.status != 403:  # known to GitHub, and merely not allowed to read this
                reply.require_ok()
            return {"status": reply.status}
        pinned = pinned or {"repository": (await self._repository(target)).json()["id"]}
        keys, _, key_id = _key_path(target, pinned).rpartition("/")
        reply = await self._send("GET", f"{keys}/{key_id}", self._own_token())
        if reply.status != 404:
            return pinned | {"created_at": reply.json().get("created_at")}
        (await self._send("GET", keys, self._own_token())).require_ok()  # losing our access gives 404 too
        return None

    async def request(self, call: Call[Credential]) -> Json:
        if call.pinned is None and await self.look_up(call.target, call.session) is None:
            raise InvalidError(f"GitHub has never accepted {call.target.ref}")
        if not call.target.ref.startswith("token:"):
            reply, harmless = await self._send("DELETE", _key_path(call.target, call.pinned), self._own_token()), 404
        elif (token := unseal(call.target, call.session, self.settings)).startswith("ghs_"):
            reply, harmless = await self._send("DELETE", "/installation/token", token), 401
        else:
            reply, harmless = await self._revoke_by_value(token), 202
        if reply.status != harmless:
            reply.require_ok()
        return {"status": reply.status}

    async def check(self, call: Call[Credential]) -> Check:
        if (seen := await self.look_up(call.target, call.session, call.pinned)) is not None:
            return Check("pending", "GitHub still accepts it", seen)
        if call.pinned is None and not call.receipt:
            return Check("pending", "GitHub has never accepted it, so a refusal proves nothing")
        status = 401 if call.target.ref.startswith("token:") else 404
        return Check("done", "GitHub accepted it before, and no longer does", {"status": status})

    def repeatable(self, call: Call[Credential]) -> bool:
        return True

    async def check_rights(self, target: Credential | None) -> Rights:
        if target is None or target.ref.startswith("token:"):
            reply = await self._send("GET", "/rate_limit", self._token)
            if reply.status != 404:  # Enterprise Server has no such route while it limits nobody
                reply.require_ok()
            return Rights("ok", "GitHub takes HALTLINE_GITHUB_TOKEN" if self._token else "GitHub answers")
        name, repository = self.rights_scope(target), await self._repository(target)
        keys = await self._send("GET", f"/repos/{name}/keys", self._own_token())
        if keys.status in (403, 404):
            return Rights("problem", f"HALTLINE_GITHUB_TOKEN may not see the deploy keys of {name}")
        keys.require_ok()
        if "X-OAuth-Scopes" not in repository.headers:  # only a classic token has scopes
            return Rights("warning", f"its token reads the keys of {name}; GitHub does not show whether it may delete")
        if not repository.json().get("permissions", {}).get("admin"):
            return Rights("problem", f"the owner of HALTLINE_GITHUB_TOKEN is no administrator of {name}")
        return Rights("ok", f"it may delete the deploy keys of {name}")

    def rights_scope(self, target: Credential) -> str:
        return "" if target.ref.startswith("token:") else _repository_name(target)

    async def close(self) -> None:
        await self._api.aclose()

    async def _revoke_by_value(self, token: str) -> Reply:
        body = {"credentials": [token]}
        reply = await self._send("POST", "/credentials/revoke", None, body)  # github.com refuses a caller with a token
        if reply.status == 401 and self._token:  # and Enterprise Server one without
            reply = await self._send("POST", "/credentials/revoke", self._token, body)
        if reply.status == 422:  # also how this route says "too often"
            raise TryLaterError(str(reply.error()), 60)
        return reply

    async def _repository(self, target: Credential) -> Reply:
        return await self._send("GET", f"/repos/{_repository_name(target)}", self._own_token())

    def _own_token(self) -> str:
        if not self._token:
            raise InvalidError("deploy keys need HALTLINE_GITHUB_TOKEN")
        return self._token

    async def _send(self, method: str, path: str, token: str | None, body: Json | None = None) -> Reply:
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        reply = await self._api.send(method, path, body, headers=headers)
        if reply.status in (403, 429):
            wait, reset = retry_after(reply.headers.get("Retry-After")), reply.headers.get("X-RateLimit-Reset", "")
            if wait is None and reply.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
                wait = max(int(reset) - time.time(), 1)
            cause = reply.cause()
            if wait is not None or _PASSING.search(cause) or not cause:  # with no words, it is a proxy's
                raise TryLaterError(str(reply.error()), 60 if wait is None else wait)
        return reply


def _repository_name(target: Credential) -> str:
    return target.ref.removeprefix("deploy-key:").rpartition("/")[0]


def _key_path(target: Credential, pinned: Json | None) -> str:
    """By the repository's id where that is known: after a rename, a new repository can take the old name."""
    number = (pinned or {}).get("repository")
    repository = f"/repositories/{number}" if number else f"/repos/{_repository_name(target)}"
    return f"{repository}/keys/{target.ref.rpartition('/')[2]}"
