"""Check an exported session or a person's pack offline, or the live store."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from haltline.model.errors import InvalidError
from haltline.model.json_objects import json_object
from haltline.record.evidence.export import verify_export
from haltline.record.evidence.pack import PackCheck, is_pack, verify_pack
from haltline.record.evidence.proofs import read_proof_file
from haltline.record.evidence.signing import Document, PublicKeys, SignatureError
from haltline.wording import count, when
from haltline_api.cli.output import OutputFormat, OutputOption, print_json, print_result, say, visible

app = typer.Typer()

_LARGEST_DOCUMENT = 16 * 2**20
_PROVED_AT_ONCE = 300  # sessions, of up to three proofs each
_PARTS_OF_AN_EXPORT = ("export", "export.end")


@app.command(help=f"{__doc__} Exit 0: intact; 1: altered or cut short; 2: unreadable.")
def verify(
    file: Annotated[Path | None, typer.Argument(help="An export, a pack or a receipt; - is standard input.")] = None,
    key: Annotated[str | None, typer.Option(metavar="PEM", help="The file from `haltline keys show`.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Check the running system's store instead of a file.")] = False,
    session: Annotated[str | None, typer.Option(help="With --live: only this session.")] = None,
    checkpoints: Annotated[Path | None, typer.Option(help="With --live: the checkpoints kept outside.")] = None,
    output: OutputOption = OutputFormat.text,
) -> None:
    if live and not (file or key):
        intact = _verify_live(session, checkpoints, output)
    elif file and key and not (live or session or checkpoints):
        keys = PublicKeys.read(key if key.lstrip().startswith("-----BEGIN") else Path(key))
        intact = _verify_file(file, keys, output)
    else:
        raise InvalidError("give either FILE and --key, or --live")
    raise typer.Exit(0 if intact else 1)


def _verify_file(file: Path, keys: PublicKeys, output: OutputFormat) -> bool:
    try:
        with nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as source:
            start = source.readlines(_LARGEST_DOCUMENT)
            if is_pack(start):
                fields = asdict(pack := verify_pack(chain(start, source), keys))
                return _report({**fields.pop("question"), **fields}, _pack_lines(pack), output)
            if document := _single_document(b"".join(start)):
                return _verify_document(document, keys, output)
            outcome = verify_export(chain(start, source), keys)
    except (OSError, InvalidError) as error:
        raise InvalidError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from None
    expired = f", after {outcome.expired} that have expired" if outcome.expired else ""
    lines = [f"intact: session {outcome.session_id or ''}, {outcome.records} records{expired}"]
    if outcome.concealed:
        lines.append(f"{outcome.concealed} of them had a canary taken out, and rest on the export's signature alone.")
    return _report(asdict(outcome), lines, output)


def _report(result: dict[str, Any], lines: Iterable[str], output: OutputFormat) -> bool:
    """Return whether the result has no `fault`. Only then are `lines` read."""
    fault = result["fault"]
    text = "\n".join(map(visible, [f"ALTERED: {fault['message']}"] if fault else lines))
    print_result(output, {"intact": not fault, **result}, text)
    return not fault


def _pack_lines(pack: PackCheck) -> Iterator[str]:
    asked, tenant, regions = pack.question, pack.question["scope"]["tenant"], pack.question["scope"]["regions"]
    yield f"intact: a pack of {count(len(pack.sessions), 'session')} approved by {asked['approved_by']}"
    yield f"It holds all that started from {when(asked['since'])} until {when(asked['until'])} and are still kept."
    for each in pack.sessions:
        expired = f", after {each.expired} that have expired" if each.expired else ""
        yield f"  {each.session_id}: {count(each.records, 'record')}{expired}"
    if tenant or regions:
        where = f"{f'tenant {tenant}' if tenant else 'every tenant'}, in {', '.join(regions or ['every region'])}"
        yield f"It covers only {where}, and says nothing of sessions elsewhere."
    else:
        yield "It covers every tenant and region."
    for proofs, what in ((pack.erased, "erased"), (pack.expired, "expired")):
        if proofs:
            yield f"Proofs of {count(len(proofs), f'{what} session')} name nobody, so any may have been this person's:"
            yield from (f"  uid {proof['uid']}, {what} {when(proof['signed'])}" for proof in proofs)
    if not (pack.erased or pack.expired):
        yield "No session of that period has been erased or has wholly expired."


def _single_document(content: bytes) -> Document | None:
    """A receipt or the like. A line that is left alone of an export must not pass for one."""
    document = json_object(content) or {}
    if "signature" not in document:
        return None
    return None if document.get("type") in (*_PARTS_OF_AN_EXPORT, "checkpoint", "expiry") else document


def _verify_document(document: Document, keys: PublicKeys, output: OutputFormat) -> bool:
    fault = None
    try:
        keys.verify(document)
    except SignatureError as error:
        fault = {"seq": None, "message": str(error)}
    kind = document.get("type")
    return _report({"type": kind, "fault": fault}, [f"intact: a signed {visible(kind)}"], output)


def _verify_live(session: str | None, checkpoints: Path | None, output: OutputFormat) -> bool:
    from haltline_api.cli.client import Client  # slow to load, and a file needs no server

    outside = _latest_proofs(checkpoints) if checkpoints else {}
    client = Client.connect(timeout=600)
    results = {}
    with _progress("sessions") as show:
        for item in client.items("/v1/verification", session_id=session):
            results[item["uid"]] = item
            show(len(results), _share_before(item["uid"]))
    uids = [uid for uid in outside if session is None or uid in results]
    with _progress("against the checkpoints", bool(uids)) as show:
        for start in range(0, len(uids), _PROVED_AT_ONCE):
            proofs = [proof for uid in uids[start : start + _PROVED_AT_ONCE] for proof in outside[uid].values()]
            results |= {item["uid"]: item for item in client.post("/v1/verification", {"proofs": proofs})["items"]}
            show(done := min(start + _PROVED_AT_ONCE, len(uids)), done / len(uids))
    broken = [item for item in results.values() if item["fault"]]
    states = Counter(item["state"] for item in results.values())
    if output is OutputFormat.json:
        print_json({"intact": not broken, "sessions": states, "broken": broken})
    else:
        for item in broken:
            name = visible(item["id"] or f"with uid {item['uid']}")
            say(f"ALTERED: session {name} of {visible(item['tenant'])}: {visible(item['fault']['message'])}")
        say("sessions: " + (", ".join(f"{number} {state}" for state, number in sorted(states.items())) or "none"))
    return not broken


@contextmanager
def _progress(what: str, is_wanted: bool = True) -> Iterator[Callable[[int, float], None]]:
    """Gives a function that takes how many are verified, and their share of all. Only a terminal is shown anything."""
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda done, share: None
        return
    from rich.console import Console  # slow to load
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"Verifying {what}", total=1)
        yield lambda done, share: bar.update(task, completed=share, description=f"Verified {done:,} {what}")


def _share_before(uid: str) -> float:
    """Sessions come in the order of their uids, which are random. So no count of them all is needed."""
    try:
        return int(uid[:6], 16) / 16**6
    except ValueError:
        return 1


def _latest_proofs(path: Path) -> dict[str, dict[str, Document]]:
    """By uid and type. A later checkpoint vouches for all that an earlier one did, unless the chain was replaced."""
    latest: dict[str, dict[str, Document]] = {}
    for _, proof in read_proof_file(path):
        known = latest.setdefault(proof["uid"], {})
        if proof["seq"] > known.get(proof["type"], {"seq": -1})["seq"]:
            known[proof["type"]] = proof
    return latest
