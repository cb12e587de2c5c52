"""A session judged again, as it was or with other rules, policy or runbook."""

import orjson
from fastapi import Response

from haltline.model.errors import InvalidError
from haltline_api.console.rendering import pages
from haltline_api.console.story import outline
from haltline_api.console.visits import Reading
from haltline_api.http.deps import SessionId
from haltline_api.http.routes import replays

router = pages()

_CHANGES = ("rules", "policy", "runbook", "base")
_SHOWN = 500


@router.get("/sessions/{session_id}/replay")
async def replay(visit: Reading, session_id: SessionId) -> Response:
    """The changes are in the URL, so that a comparison can be linked to. A replay changes nothing."""
    story = outline(visit, session := await visit.session(session_id))
    form = {name: visit.request.query_params.get(name, "").replace("\r\n", "\n") for name in _CHANGES}
    given = {name: value for name, value in form.items() if value.strip()}
    body = replays.ReplayRequest.model_validate({"session_id": session.id, **given})
    try:
        reply = await replays.replay(visit.services, visit.caller_for(session), body)
    except InvalidError as error:
        return visit.page("replay", 422, story=story, form=form, problem=str(error))
    result = orjson.loads(reply.body)
    return visit.page("replay", story=story, form=form, result=result, steps=result["timeline"][-_SHOWN:])
