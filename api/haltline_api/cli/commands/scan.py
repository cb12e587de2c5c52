"""Judge log files and agents' transcripts offline, with the same rules as the live system."""

import gc
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from haltline.detect.core import Ruleset
from haltline.ingest.reading import FORMAT_NAMES, formats_named
from haltline.model.findings import SEVERITY, Finding
from haltline.model.times import format_time
from haltline.offline.bundles import read_bundle
from haltline.offline.inputs import Inputs
from haltline.offline.scan import Scan
from haltline.wording import count, rule_of
from haltline_api.cli.output import complain, print_json, visible
from haltline_api.cli.progress import Progress

app = typer.Typer()

_COLOURS = {"kill": "red", "deny": "magenta", "ask": "yellow", "alert": "cyan"}
_EVIDENCE_SHOWN = 5
_EXIT_STATUS = "Exit status: 0 no kill finding, 1 at least one, 2 something could not be read (the rest is judged)."


ScanOutput = Literal["text", "json", "events"]


@contextmanager
def _ending_with_its_reader() -> Iterator[None]:
    """When `| head` has read enough, Typer would exit with 1, which here means a kill."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None


@app.command(help=__doc__, epilog=_EXIT_STATUS)
@_ending_with_its_reader()
def scan(
    files: Annotated[list[Path], typer.Argument(help="Files or folders; - is standard input.", readable=False)],
    format_name: Annotated[str, typer.Option("--format", help=f"One of {', '.join(FORMAT_NAMES)}.")] = "auto",
    policy: Annotated[Path | None, typer.Option(help="The policy to judge by.")] = None,
    rules: Annotated[list[Path] | None, typer.Option(help="A folder or file of more Sigma rules.")] = None,
    no_default_rules: Annotated[bool, typer.Option("--no-default-rules", help="Use only --rules.")] = False,
    output: Annotated[ScanOutput, typer.Option("--output", "-o", help="What to print.")] = "text",
    workspace: Annotated[str | None, typer.Option(help="For sessions with no session.start.")] = None,
    home: Annotated[str | None, typer.Option(help="The same sessions' home folder.")] = None,
    environment: Annotated[str | None, typer.Option(help="Their environment in the policy.")] = None,
) -> None:  # fmt: skip
    formats_named(format_name)
    ruleset = Ruleset.compile(read_bundle(policy, rules or (), not no_default_rules))
    gc.freeze()  # the compiled rules are most of the heap, and never garbage
    gc.set_threshold(100_000)  # and what events leave behind is mostly sessions' state
    given = {"workspace": workspace, "home": home, "environment": environment}
    progress = Progress()
    run = Scan(
        ruleset,
        {name: value for name, value in given.items() if value},
        on_record=print_json if output == "events" else None,
        on_error=progress.complain,
    )

    def catch_up() -> None:
        run.wait()
        sys.stdout.flush()

    inputs = Inputs(files, format_name, on_pause=catch_up)
    # Events that are printed show the progress themselves, perhaps on the same terminal by way of a pipe.
    shows_progress = sys.stderr.isatty() and (output != "events" or (sys.stdout.seekable() and not sys.stdout.isatty()))
    with closing(run), closing(progress):
        for file, line, event in inputs:
            run.add(line, event, file)
            if shows_progress and progress.is_due():
                progress.show(f"{_judged(run)} so far, at {file}:{line}")
        findings = run.finish()
    if output == "json":
        for finding in findings:
            print_json(finding.model_dump(mode="json"))
    elif output == "text":
        _print_findings(findings)
        typer.echo(_summary(run, inputs, findings))
        for warning in ruleset.warnings if run.lacks_allowlist or not ruleset.rules else ():
            complain(f"note: {warning}")
    if output != "text" and (inputs.skipped_records or inputs.skipped_files):
        complain(_summary(run, inputs, findings))
    raise typer.Exit(2 if run.refused else 1 if any(finding.action == "kill" for finding in findings) else 0)


def _print_findings(findings: list[Finding]) -> None:
    """By session, and the sessions with the gravest findings last, where a terminal leaves them in view."""
    by_session: dict[str, list[Finding]] = {}
    for finding in findings:
        by_session.setdefault(finding.session_id, []).append(finding)
    for group in sorted(by_session.values(), key=lambda group: max(SEVERITY[each.action] for each in group)):
        typer.secho(f"Session {visible(group[0].session_id)}", bold=True)
        for finding in group:
            action = typer.style(finding.action.upper().ljust(5), fg=_COLOURS[finding.action], bold=True)
            notes = f" ({finding.count} times)" * (finding.count > 1) + " (in shadow)" * finding.shadow
            others = [each for each in finding.evidence if each != finding.event_id]
            evidence = ", ".join(others[:_EVIDENCE_SHOWN]) + (", ..." if len(others) > _EVIDENCE_SHOWN else "")
            after = f", after {evidence}" if others else ""
            where = f"{format_time(finding.time)[:19]}Z  event {finding.event_id}{after}"
            typer.echo(f"  {action}  {visible(finding.title)}{notes}")
            typer.echo(f"         {visible(finding.reason)}")
            typer.echo(f"         {visible(where)}  rule {visible(rule_of(vars(finding)))}")
        typer.echo()


def _judged(run: Scan) -> str:
    return f"{count(run.events, 'event')} in {count(run.sessions, 'session')}"


def _summary(run: Scan, inputs: Inputs, findings: list[Finding]) -> str:
    actions: Counter[str] = Counter(finding.action for finding in findings)
    found = ", ".join(f"{actions[each]} {each}" for each in reversed(SEVERITY) if each in actions) or "no findings"
    formats = f" ({', '.join(inputs.formats)})" if inputs.formats else ""
    parts = [f"{_judged(run)}{formats}: {found}."]
    if inputs.skipped_records:
        parts.append(f"Skipped {count(inputs.skipped_records, 'record')} of other kinds.")
    if inputs.skipped_files:
        parts.append(f"Skipped {count(inputs.skipped_files, 'file')} in other formats.")
    if run.refused:
        parts.append(f"{run.refused:,} could not be read.")
    return " ".join(parts)
