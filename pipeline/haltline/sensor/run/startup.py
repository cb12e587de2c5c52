"""Registering the session and fetching its rules, or making do with the last ones where the server is away."""

from collections.abc import Callable

from pydantic import ValidationError

from haltline.model.errors import InvalidError, UnavailableError, explain
from haltline.model.policy import parse_policy
from haltline.model.runners import RunnerConfig
from haltline.model.sessions import Session
from haltline.model.times import now_us
from haltline.offline.bundles import read_bundle
from haltline.sensor.run.link import Link
from haltline.sensor.run.spool import ServerFolder


def open_session(link: Link, folder: ServerFolder, say: Callable[[str], None]) -> tuple[RunnerConfig, str]:
    """Return what to judge by, and why the server could not be reached, if so. Raises `InvalidError`."""
    try:
        reply = link.register()
        config = link.config()
    except UnavailableError as error:
        config = _from_disk(link, folder, say)
        say(f"session {link.session_id}, for {link.url}")
        return config, str(error)
    folder.save_config(config, link.spool.header.registration)
    say(f"session {link.session_id}{' (shadow)' * (reply['mode'] == 'shadow')} at {link.url}")
    for warning in reply["warnings"]:
        say(warning)
    return config, ""


def _from_disk(link: Link, folder: ServerFolder, say: Callable[[str], None]) -> RunnerConfig:
    header, last = link.spool.header, folder.last_config()
    unregistered = {"uid": "unregistered", "correlation_id": "unregistered", "started": now_us(), "region": "local"}
    usual = last.session.model_dump(include={"tenant", "region", "environment"}) if last else {}
    try:
        session = Session.model_validate(unregistered | usual | header.registration)
    except ValidationError as error:
        raise InvalidError(explain(error)) from None
    if last is None:
        say(f"this machine has never had the rules of {link.url}, so the default rules and policy apply")
        return RunnerConfig(session=session, version="", bundle=read_bundle())
    parse_policy(last.bundle.policy, last.bundle.policy_name).check_environment(session.environment)
    header.sealing_key = header.sealing_key or last.sealing_key
    return last.model_copy(update={"session": session})
