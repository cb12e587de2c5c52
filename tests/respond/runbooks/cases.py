"""Sessions and verdicts for the responder's tests."""

import itertools

from haltline.model.findings import Finding
from haltline.model.sessions import Session
from haltline.model.times import now_us
from haltline.model.verdicts import Verdict

_numbers = itertools.count(1)


def make_session(name=None, **fields):
    """Its sandbox is `box-NAME`, and its credentials are `git-NAME` and `npm-NAME`."""
    name = name or str(next(_numbers))
    defaults = {
        "id": f"s-{name}",
        "uid": f"uid-{name}",
        "approved_by": "dana@example.com",
        "region": "local",
        "correlation_id": f"c-{name}",
        "started": now_us(),
        "sandbox": {"ref": f"box-{name}"},
        "credentials": [{"ref": f"git-{name}"}, {"ref": f"npm-{name}"}],
    }
    return Session.model_validate(defaults | fields)


def verdict(session, kind, at=None, **fields):
    return Verdict(id=f"v-{next(_numbers)}", kind=kind, session=session, received=at or now_us(), **fields)


def finding(session, at=None, exposure=(), **fields):
    at = at or now_us()
    defaults = {
        "id": f"f-{next(_numbers)}",
        "rule": "wipe",
        "title": "Wipe",
        "action": "kill",
        "reason": "deleted home",
    }
    found = Finding(**defaults | fields, session_id=session.id, event_id="e-9", evidence=["e-8", "e-9"], time=at)
    return verdict(session, "finding", at, finding=found, exposure=list(exposure))


def order(session, name, at=None, **detail):
    return verdict(session, "order", at, detail={"order": name, "by": "sam", **detail})
