"""List, check and test detection rules, and show the fields that they can match."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from haltline.detect.core import Ruleset
from haltline.detect.rules import ALIASES, CATALOGUE
from haltline.model.bundle import Bundle
from haltline.model.errors import InvalidError, did_you_mean
from haltline.offline.bundles import read_bundle
from haltline.offline.field_reference import field_reference
from haltline.offline.rule_tests import run_tests
from haltline.settings import Settings
from haltline_api.cli.checking import check_and_report
from haltline_api.cli.output import OutputFormat, OutputOption, print_json, print_list, print_table, say, visible

app = typer.Typer(help=__doc__, no_args_is_help=True)

_THRESHOLD_COLUMNS = ("name", "value", "default", "rules")

Paths = Annotated[list[Path] | None, typer.Argument(help="Rule files or folders. Default: HALTLINE_RULES.")]
Rules = Annotated[list[Path] | None, typer.Option("--rules", help="The same, as `up` and `scan` take them.")]
Policy = Annotated[Path | None, typer.Option(help="The policy. Default: HALTLINE_POLICY.")]
Defaults = Annotated[bool, typer.Option("--default-rules/--no-default-rules", help="Load the built-in rules too.")]


@app.command("list")
def list_rules(
    paths: Paths = None,
    rules: Rules = None,
    policy: Policy = None,
    default_rules: Defaults = True,
    output: OutputOption = OutputFormat.text,
) -> None:
    """Each rule, with the action that it has under the policy."""
    ruleset = Ruleset.compile(_bundle(paths, rules, policy, default_rules))
    rows = [
        {
            "id": rule.id,
            "name": rule.name,
            "title": rule.title,
            "action": rule.action or ("part" if rule.feeds else "off"),
            "level": rule.level,
            "tags": rule.tags,
            "triage": rule.extension.triage,
            "source": rule.document.where(),
        }
        for rule in ruleset.rules
    ]
    shown = (row for row in rows if output is OutputFormat.json or row["action"] != "part")
    columns = ("rule", "action", "title")
    print_list(output, shown, columns, row=lambda row: (row["name"] or row["id"], row["action"], row["title"]))


@app.command()
def check(
    paths: Paths = None,
    rules: Rules = None,
    policy: Policy = None,
    default_rules: Defaults = True,
    output: OutputOption = OutputFormat.text,
) -> None:
    """Load the rules as the engine would. Exit 2 if it would refuse them."""
    check_and_report(lambda: _bundle(paths, rules, policy, default_rules), output)


@app.command()
def test(
    paths: Paths = None,
    rules: Rules = None,
    policy: Policy = None,
    default_rules: Defaults = True,
    rule: Annotated[list[str] | None, typer.Option(help="Only this rule, by id or name.")] = None,
    output: OutputOption = OutputFormat.text,
) -> None:
    """Run the rules' own hits and near misses. Exit 1 if one fails."""
    results = run_tests(_bundle(paths, rules, policy, default_rules), rule or ())
    if not results:
        raise InvalidError("no rule has a test: add `haltline: {tests: [...]}`")
    failed = [result for result in results if result.failure]
    if output is OutputFormat.json:
        for result in results:
            print_json({**asdict(result), "passed": not result.failure})
    else:
        for result in failed:
            say(visible(f"{result.where}: {result.rule}: {result.name}: {result.failure}"))
        say(f"{len(results) - len(failed)} passed, {len(failed)} failed")
    raise typer.Exit(1 if failed else 0)


@app.command()
def thresholds(
    paths: Paths = None, rules: Rules = None, policy: Policy = None, output: OutputOption = OutputFormat.text
) -> None:
    """The numbers that a policy can tune. Sizes are in bytes, and durations in seconds."""
    ruleset = Ruleset.compile(_bundle(paths, rules, policy, default_rules=True))
    rows = []
    for name, default in sorted(ruleset.thresholds.items()):
        users = [rule.label for rule in ruleset.rules if name in rule.extension.thresholds]
        rows.append((name, ruleset.policy.thresholds.get(name, default), default, users))
    if output is OutputFormat.json:
        for row in rows:
            print_json(dict(zip(_THRESHOLD_COLUMNS, row, strict=True)))
    else:
        shown = ((name, f"{value:.12g}", f"{default:.12g}", ", ".join(users)) for name, value, default, users in rows)
        print_table(_THRESHOLD_COLUMNS, shown)


@app.command()
def fields(
    category: Annotated[str | None, typer.Argument(help="Only this log source.")] = None,
    output: OutputOption = OutputFormat.text,
) -> None:
    """The fields that a rule can match."""
    category = ALIASES[category][0] if category in ALIASES else category
    if category and category not in CATALOGUE:
        hint = did_you_mean(category, CATALOGUE) or f"; use one of {', '.join(CATALOGUE)}"
        raise InvalidError(f'unknown category "{category}"{hint}')
    if output is OutputFormat.text:
        say(field_reference(category).rstrip())
        return
    for each in [category] if category else CATALOGUE:
        for name, field in CATALOGUE[each].items():
            print_json({"category": each, "name": name, "type": field.type, "meaning": field.doc})


def _bundle(paths: list[Path] | None, rules: list[Path] | None, policy: Path | None, default_rules: bool) -> Bundle:
    settings = Settings.load()
    return read_bundle(policy or settings.policy, [*(paths or ()), *(rules or ())] or settings.rules, default_rules)
