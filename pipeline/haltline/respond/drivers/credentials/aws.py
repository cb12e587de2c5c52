"""AWS access keys, which are deactivated, and role sessions, which can only be denied."""

import asyncio
import hashlib
import importlib.util
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import orjson

from haltline.model.errors import HaltlineError, InvalidError
from haltline.model.sessions import Credential, Session
from haltline.model.times import SECOND, format_time, now_us
from haltline.respond.targets import Call, Check, Json, Provider, TryLaterError, check_options
from haltline.settings import FromEnvironment, Settings
from haltline.urls import HttpUrl

_REF = re.compile(r"access-key:[\w+=,.@-]{1,64}/\w{16,128}|role-session:[\w+=,.@-]{1,64}/[\w+=,.@-]{2,64}", re.ASCII)
_POLICY_NAME = re.compile(r"haltline-(\d+)-[0-9a-f]{12}")
_PASSING = {"Throttling", "ThrottlingException", "RequestLimitExceeded", "ConcurrentModification", "ServiceFailure"}
_PROPAGATION_SECONDS = 30
_LONGEST_SESSION_SECONDS = 12 * 3600
_STORED = "IAM has stored this, and may take minutes to enforce it"


class AwsSettings(FromEnvironment):
    aws_url: HttpUrl | None = None
    """IAM's endpoint, where it is not the one that the SDK would choose."""


class _LimitError(InvalidError):
    pass


class Aws(Provider):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if importlib.util.find_spec("boto3") is None:
            raise InvalidError("the aws provider needs boto3: pip install 'haltline[aws]'")
        self._url = AwsSettings.load().aws_url
        self._threads = ThreadPoolExecutor(32, "aws")  # its own, so that a slow IAM holds up no name look-up
        self._lock = threading.Lock()
        self._client: Any = None

    @classmethod
    def validate(cls, target: Credential) -> None:
        check_options(target)
        if not _REF.fullmatch(target.ref):
            raise InvalidError("an AWS ref is access-key:USER/KEY_ID or role-session:ROLE/SESSION_NAME")

    async def look_up(self, target: Credential, session: Session) -> Json | None:
        kind, owner, name = _parts(target)
        if kind == "role-session":
            role = await self._iam("get_role", RoleName=owner)
            return role and {"role_id": role["Role"]["RoleId"]}
        keys = (await self._iam("list_access_keys", UserName=owner) or {}).get("AccessKeyMetadata", ())
        return next(({"status": key["Status"]} for key in keys if key["AccessKeyId"] == name), None)

    async def request(self, call: Call[Credential]) -> Json:
        kind, owner, name = _parts(call.target)
        now = await self.look_up(call.target, call.session)
        if now is None and call.pinned is None:
            raise InvalidError(f"IAM does not know {call.target.ref}")
        if now is None or _is_another_role(call, now):
            return {}
        if kind == "access-key":
            await self._iam("update_access_key", UserName=owner, AccessKeyId=name, Status="Inactive")
            return {}
        policy, document = _denial(call, now["role_id"])
        put = {"RoleName": owner, "PolicyName": policy, "PolicyDocument": orjson.dumps(document).decode()}
        try:
            await self._iam("put_role_policy", **put)
        except _LimitError:
            await self._prune(owner)
            await self._iam("put_role_policy", **put)
        else:
            with suppress(HaltlineError):
                await self._prune(owner)
        return {}

    async def check(self, call: Call[Credential]) -> Check:
        kind, owner, _ = _parts(call.target)
        now = await self.look_up(call.target, call.session)
        if now is None:
            if call.pinned is None:
                return Check("pending", "IAM has never known it, so its absence proves nothing")
            return Check("gone", "IAM knew it at registration, and no longer does")
        if _is_another_role(call, now):
            return Check("replaced", "the role had been deleted; another has its name, and was left alone", now)
        if kind == "access-key":
            if now["status"] == "Inactive":
                return Check("done", f"the key is inactive; {_STORED}", now)
            return Check("pending", "the key is active", now)
        policy, document = _denial(call, now["role_id"])
        stored = await self._iam("get_role_policy", RoleName=owner, PolicyName=policy)
        if stored and stored["PolicyDocument"] == document:
            return Check(
                "done", f"policy {policy} denies the session; {_STORED}", {"policy": policy, "document": document}
            )
        return Check("pending", f"the role has no policy {policy}")

    def repeatable(self, call: Call[Credential]) -> bool:
        return True

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _prune(self, role: str) -> None:
        """A role's inline policies have little room, so drop those of ours whose sessions must have expired."""
        for name in (await self._iam("list_role_policies", RoleName=role, MaxItems=1000) or {}).get("PolicyNames", ()):
            if (ours := _POLICY_NAME.fullmatch(name)) and int(ours[1]) + _LONGEST_SESSION_SECONDS < now_us() / SECOND:
                await self._iam("delete_role_policy", RoleName=role, PolicyName=name)

    async def _iam(self, operation: str, **parameters: object) -> Json | None:
        """`None` is "no such entity"."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._blocking, operation, parameters)

    def _blocking(self, operation: str, parameters: Json) -> Json | None:
        import boto3
        from botocore import config, exceptions

        try:
            with self._lock:
                if self._client is None:
                    limits = config.Config(
                        connect_timeout=5, read_timeout=10, retries={"total_max_attempts": 1}, max_pool_connections=32
                    )
                    sdk = boto3.Session()
                    region = sdk.region_name or "us-east-1"  # IAM is global, but a signature names a region
                    self._client = sdk.client("iam", region, endpoint_url=self._url, config=limits)
                client = self._client
            reply: Json = getattr(client, operation)(**parameters)
        except exceptions.ClientError as error:
            code = error.response["Error"].get("Code")
            if code == "NoSuchEntity":
                return None
            if code in _PASSING or error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise TryLaterError(str(error)) from None
            raise (_LimitError if code == "LimitExceeded" else InvalidError)(str(error)) from None
        except exceptions.BotoCoreError as error:
            if isinstance(error, exceptions.NoCredentialsError):
                self._client = None  # a client that was made without credentials never looks for them again
            raise TryLaterError(f"cannot call IAM: {error}") from None
        return reply


def _parts(target: Credential) -> tuple[str, str, str]:
    kind, _, rest = target.ref.partition(":")
    owner, _, name = rest.partition("/")
    return kind, owner, name


def _is_another_role(call: Call[Credential], now: Json) -> bool:
    return call.pinned is not None and call.pinned.get("role_id") != now.get("role_id")


def _denial(call: Call[Credential], role_id: str) -> tuple[str, Json]:
    """A policy and its name. Each denial has its own, so that two at once cannot overwrite each other."""
    user_id = f"{role_id}:{_parts(call.target)[2]}"
    cutoff = call.since_us // SECOND + _PROPAGATION_SECONDS
    condition = {
        "StringEquals": {"aws:userid": user_id},
        "DateLessThan": {"aws:TokenIssueTime": format_time(cutoff * SECOND)[:19] + "Z"},
    }
    statement = {"Effect": "Deny", "Action": "*", "Resource": "*", "Condition": condition}
    name = f"haltline-{cutoff}-{hashlib.sha256(user_id.encode()).hexdigest()[:12]}"
    return name, {"Version": "2012-10-17", "Statement": [statement]}
