"""List incidents, see their history and proof, decide them, and work on them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, Literal

import typer

from haltline.model.errors import InvalidError, UnavailableError
from haltline.urls import segment
from haltline.wording import count, incident_state, ordered, rule_of, state_name, when
from haltline_api.cli.client import Client
from haltline_api.cli.output import OutputFormat, OutputOption, print_json, print_list, print_result, say, visible

app = typer.Typer(help=__doc__)

Name = Annotated[str, typer.Argument(help="An incident's id, or its session's.")]
Reason = Annotated[str, typer.Option(help="Why. It is recorded.")]


@app.callback(invoke_without_command=True)
def list_incidents(
    context: typer.Context,
    state: Annotated[str | None, typer.Option(help="Only those in this state, such as awaiting_approval.")] = None,
    only_open: Annotated[bool, typer.Option("--open", help="Only those on which a person has work left.")] = False,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 100,
    output: OutputOption = OutputFormat.text,
) -> None:
    if context.invoked_subcommand:
        return
    found = Client.connect().items("/v1/incidents", state=state, tenant=tenant, open=only_open or None)
    columns = ("incident", "session", "state", "tasks", "judgement", "owner", "opened", "rule")
    print_list(output, islice(found, limit), columns, row=_row, empty="No incidents.")


def _row(incident: dict[str, Any]) -> list[object]:
    case = [len(incident["tasks"]) or "-", state_name(incident["verdict"] or "-"), incident["owner"] or "-"]
    return [incident["id"], incident["session_id"], _state(incident), *case, incident["opened_at"], rule_of(incident)]


@app.command()
def show(name: Name, output: OutputOption = OutputFormat.text) -> None:
    """Its causes, each step with its proof, the tasks and notes, and what each order would do."""
    client = Client.connect()
    incident, notes = _find(client, name), None
    with suppress(UnavailableError):
        notes = list(client.items(f"/v1/incidents/{incident['id']}/notes"))
    lines = [f"Note by {each['by']}, {when(each['time'])}: {each['text']}" for each in notes or ()]
    lines += ["Notes cannot be read, because the store is down."] * (notes is None)
    print_result(output, incident | {"notes": notes}, describe(incident, lines))


@app.command()
def approve(name: Name, reason: Reason = "", output: OutputOption = OutputFormat.text) -> None:
    """Go ahead with what waits. For a held session, that KILLS it. `show` says exactly what it will do."""
    _decide(name, "approve", {"reason": reason}, output)


@app.command()
def dismiss(name: Name, reason: Reason = "", output: OutputOption = OutputFormat.text) -> None:
    """Say no: resume the session if it is held, and draft an exception. Tasks stay open."""
    _decide(name, "dismiss", {"reason": reason}, output)


@app.command()
def retry(
    name: Name,
    reason: Reason = "",
    force: Annotated[bool, typer.Option("--force", help="Even if a later session registered the same name.")] = False,
    output: OutputOption = OutputFormat.text,
) -> None:
    """Try the failed steps again."""
    _decide(name, "retry", {"reason": reason, "force": force}, output)


@app.command()
def close(name: Name, reason: Reason = "", output: OutputOption = OutputFormat.text) -> None:
    """Record that you handled it by hand, and tick off its tasks. This stops nothing, and proves nothing."""
    _decide(name, "close", {"reason": reason}, output)


@app.command()
def judge(
    name: Name,
    verdict: Literal["true-positive", "false-positive"],
    cause: Annotated[int | None, typer.Option(help="The number of the cause, if there are several.")] = None,
    note: Annotated[str, typer.Option(help="Why. It is added as a note.")] = "",
    output: OutputOption = OutputFormat.text,
) -> None:
    """Judge a cause. This resumes nothing. A false positive gets a drafted exception."""
    _decide(name, "reviews", {"verdict": verdict.replace("-", "_"), "cause": cause, "note": note}, output)


@app.command()
def assign(
    name: Name,
    owner: Annotated[str, typer.Argument(help="Leave it out for nobody.")] = "",
    output: OutputOption = OutputFormat.text,
) -> None:
    """Name who works on the incident."""
    _decide(name, "owner", {"owner": owner or None}, output, "PUT")


@app.command()
def task(name: Name, text: str, output: OutputOption = OutputFormat.text) -> None:
    """Add a task. The incident is open while any task is."""
    _decide(name, "tasks", {"text": text}, output)


@app.command()
def tick(
    name: Name,
    number: Annotated[int, typer.Argument(min=1, help="The task's number, as `show` gives it.")],
    reopen: Annotated[bool, typer.Option("--reopen", help="Open the task again.")] = False,
    output: OutputOption = OutputFormat.text,
) -> None:
    """Tick off a task."""
    _decide(name, f"tasks/{number}", {"done": not reopen}, output, "PUT")


@app.command()
def note(name: Name, text: str, output: OutputOption = OutputFormat.text) -> None:
    """Add a note to the session's log. It cannot be edited."""
    client = Client.connect()
    added = client.post(f"/v1/incidents/{_find(client, name)['id']}/notes", {"text": text})
    print_result(output, added, "The note is in the session's log.")


@app.command()
def receipt(name: Name) -> None:
    """Print the signed receipt, for `haltline verify`."""
    client = Client.connect()
    print_json(client.get(f"/v1/incidents/{_find(client, name)['id']}/receipt"))


def describe(incident: dict[str, Any], notes: Sequence[str] = ()) -> str:
    stop = "" if incident["stop_ms"] is None else f" (stopped {incident['stop_ms']:,.0f} ms after the trigger)"
    left = f", with {count(len(incident['tasks']), 'task')} left" * bool(incident["tasks"])
    lines = [
        f"{incident['id']}: {_state(incident)}{stop}{left}",
        f"Session {incident['session_id']}, approved by {incident['approved_by']}",
        *[f"Owner: {incident['owner']}"] * bool(incident["owner"]),
        *(line for cause in incident["causes"] for line in _cause(cause, numbered=len(incident["causes"]) > 1)),
        incident["summary"],
        *map(_step, incident["steps"]),
        *(
            f"{when(each['at'])}: {each['by']} {ordered(each['order'], each['reason'])}"
            for each in incident["decisions"]
        ),
        *map(_task, incident["checklist"]),
        *[incident["question"]] * bool(incident["question"]),
    ]
    for choice in incident["choices"] if incident["open"] else ():
        if choice["order"] != "kill":
            lines.append(f"`haltline incidents {choice['order']} {incident['id']}`: {choice['effect']}")
    lines += notes
    if drafts := [draft for cause in incident["causes"] for draft in cause["exceptions"]]:
        from haltline.model.policy import exceptions_yaml  # slow to load

        lines.append("To spare this next time, review this and add it to the policy:")
        lines += exceptions_yaml(drafts).splitlines()  # last, so that all the rest of the output can be pasted
    return "\n".join(map(visible, lines))


def _state(incident: dict[str, Any]) -> str:
    return incident_state(incident["state"], incident["shadow"], incident["handled"])


def _cause(cause: dict[str, Any], *, numbered: bool) -> Iterator[str]:
    yield (
        f"Cause {cause['number']}, {when(cause['triggered_at'])}. " * numbered + f"{cause['title']}: {cause['reason']}"
    )
    yield from map(_step, cause["steps"])
    for review in cause["reviews"][-1:]:
        yield f"Judged a {state_name(review['verdict'])} by {review['by']}."
    if cause["exception_note"]:
        yield cause["exception_note"]


def _step(step: dict[str, Any]) -> str:
    what = f"{step['action']} {step['target']}".strip()
    return f"  {step['status']:<9}  {what}" + (f": {step['detail']}" if step["detail"] else "")


def _task(task: dict[str, Any]) -> str:
    status = (
        f"Ticked off by {task['done_by']}" if task["done_by"] else "No longer needed" if task["done_at"] else "To do"
    )
    return f"Task {task['number']}. {status}: {task['text']}"


def _find(client: Client, name: str) -> dict[str, Any]:
    found: list[dict[str, Any]] = client.get("/v1/incidents", session_id=name)["items"]
    if len(found) > 1:
        raise InvalidError(f'several tenants have a session "{name}": give the incident\'s id')
    return found[0] if found else client.get(f"/v1/incidents/{segment(name)}")


def _decide(name: str, order: str, body: dict[str, Any], output: OutputFormat, method: str = "POST") -> None:
    client = Client.connect()
    response = client.request(method, f"/v1/incidents/{_find(client, name)['id']}/{order}", body)
    print_result(output, response.json(), describe(response.json()))
    if response.status_code == 202 and output is OutputFormat.text:
        lapses = " It lapses unless that happens within 20 seconds." * (order == "dismiss")
        say(f"The order is queued: the responder has not acted on it yet.{lapses}")
