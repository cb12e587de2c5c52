"""What `rules check` and `policy check` share."""

from collections.abc import Callable

import typer

from haltline.detect.core import Ruleset
from haltline.model.bundle import Bundle
from haltline.model.errors import InvalidError
from haltline.model.times import format_time, now_us
from haltline.respond.runbooks.definitions import check_runbooks
from haltline_api.cli.output import OutputFormat, complain, print_json, say


def check_and_report(read: Callable[[], Bundle], output: OutputFormat) -> None:
    try:
        bundle = read()
        rules = Ruleset.compile(bundle)
        check_runbooks(bundle)
    except InvalidError as error:
        if output is OutputFormat.json:
            print_json({"ok": False, "errors": str(error).splitlines(), "warnings": []})
        else:
            complain(str(error))
        raise typer.Exit(2) from None
    expired = [
        f"{each.owner}'s exception to {', '.join(each.rules)} expired on {format_time(each.expires)[:10]}"
        for each in rules.policy.exceptions
        if each.expires <= now_us()
    ]
    warnings, count = [*rules.warnings, *expired], sum(bool(rule.action) for rule in rules.rules)
    if output is OutputFormat.json:
        versions = {"rules_version": rules.rules_version, "policy_version": rules.policy_version}
        print_json({"ok": True, "errors": [], "warnings": warnings, "rules": count, **versions})
        return
    for warning in warnings:
        complain(f"warning: {warning}")
    say(f"OK: {count} rules (version {rules.rules_version}), policy version {rules.policy_version}")
