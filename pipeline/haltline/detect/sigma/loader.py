"""From rule files and a policy to linked rules. Every problem in them is reported, not only the first."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import get_args

from haltline.detect.sigma.conditions import Condition, all_of
from haltline.detect.sigma.correlations import compile_correlation
from haltline.detect.sigma.detections import DetectionCompiler
from haltline.detect.sigma.logsources import Schema, unknown_field
from haltline.detect.sigma.reasons import names_in
from haltline.detect.sigma.rules import Rule
from haltline.detect.sigma.syntax import CorrelationSyntax, CorrelationType, Extension, Header, LogSource
from haltline.detect.sigma.values import compile_item
from haltline.model.documents import KeyPath, YamlDocument, read_documents
from haltline.model.errors import InvalidError, did_you_mean
from haltline.model.policy import Policy

_AGGREGATES = ("count", "total", "timespan")
_MAX_NESTING = 16
_documents = lru_cache(maxsize=256)(read_documents)
"""Reading YAML is most of a compilation, and a reload or a drafted exception leaves most files as they were."""


def holds_only_tests(document: YamlDocument) -> bool:
    """Tests of a rule that lives elsewhere, such as a built-in one. Only `haltline rules test` reads them."""
    return isinstance(document.data, dict) and "tests_of" in document.data and "title" not in document.data


class Loader:
    def __init__(self, files: Mapping[str, str], policy: Policy) -> None:
        self.rules: list[Rule] = []
        self.by_reference: dict[str, Rule] = {}
        self.thresholds: dict[str, float] = {}
        """The names that the rules let a policy tune, with the numbers as the rules give them."""
        self.problems: list[str] = []
        self._policy = policy
        self._written: dict[Rule, CorrelationSyntax] = {}
        self._generated: set[Rule] = set()
        self._broken: set[str] = set()
        filters = []
        for file, text in files.items():
            with self._collecting():
                for document in _documents(text, file):
                    if isinstance(document.data, dict) and "filter" in document.data:
                        filters.append(document)
                    elif not holds_only_tests(document):
                        self._add(document)
        for document in filters:
            with self._collecting():
                self._filter(document)
        for rule in list(self._written):
            with self._collecting():
                self._link(rule, [])
        for rule in self.rules:
            if rule.condition or rule.correlation:
                with self._collecting():
                    self._finish(rule)

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except InvalidError as error:
            self.problems += str(error).splitlines()

    def _add(self, document: YamlDocument) -> None:
        if not isinstance(document.data, dict):
            raise document.error((), "expected a Sigma rule, with a title, a logsource and a detection")
        try:
            rule = self._read(document)
        except InvalidError as error:
            self._broken.update(str(document.data.get(key)) for key in ("id", "name"))
            self.problems += str(error).splitlines()
            return
        for key, reference in (("name", rule.name), ("id", rule.id)):
            if reference and (other := self.by_reference.setdefault(reference, rule)) is not rule:
                self.problems.append(f'{document.where([key])}: "{reference}" is taken by {other.document.where()}')
                break
        self.rules.append(rule)

    def _read(self, document: YamlDocument) -> Rule:
        data = document.data
        for key in map(str, data):
            # Anyone may add top-level keys, so only a near miss of ours can be told from one.
            if key != "haltline" and key.lower()[:2] == "ha" and did_you_mean(key.lower(), ["haltline"]):
                raise document.error([key], f'unknown key "{key}"; did you mean "haltline"?')
        if "action" in data:
            raise document.error(["action"], 'unknown key "action"; did you mean "haltline: {action: ...}"?')
        header, extension = document.validate(Header), document.validate(Extension, "haltline")
        identity = header.id or header.name or re.sub(r"\W+", "-", header.title.lower()).strip("-")
        level, tags = header.level or "medium", header.tags or []
        rule = Rule(identity, header.name or "", header.title, level, tags, extension, document, Schema(()))
        if "correlation" not in data:
            self._read_detection(rule)
            return rule
        if "detection" in data:
            raise document.error(["detection"], 'a correlation has no "detection": put that in a rule of its own')
        kind = data["correlation"].get("type") if isinstance(data["correlation"], dict) else None
        if isinstance(kind, str) and kind not in get_args(CorrelationType):
            message = f'cannot run "{kind}": use {", ".join(get_args(CorrelationType))}'
            raise document.error(["correlation", "type"], message)
        if kind and isinstance(data["correlation"].get("condition"), str):
            message = 'cannot run a condition written as an expression: list the "rules", and nest correlations'
            raise document.error(["correlation", "condition"], message)
        written = document.validate(CorrelationSyntax, "correlation")
        self._written[rule] = self._tuned(rule, written).model_copy(
            update={"generate": written.generate or header.generate}
        )
        return rule

    def _read_detection(self, rule: Rule) -> None:
        document, limits = rule.document, {}
        schema = _schema(document)
        for name, field in rule.extension.thresholds.items():
            written = _compared_with(field, document.data.get("detection"))
            if written is None:
                raise document.error(["haltline", "thresholds", name], f'the detection compares no "{field}"')
            self.thresholds.setdefault(name, written)
            if name in self._policy.thresholds:
                limits[field] = self._policy.thresholds[name]
        condition = DetectionCompiler(document, schema, self._policy.placeholders, limits).compile("detection")
        if schema.op:
            condition = all_of([compile_item("op", schema.op, schema, {}), condition])
        if schema.categories == ("file_event",) and "op" in condition.fields:
            schema = replace(schema, categories=("file_access",))  # a rule that asks which operation means all of them
        rule.schema, rule.condition = schema, condition

    def _tuned(self, rule: Rule, written: CorrelationSyntax) -> CorrelationSyntax:
        for name, target in rule.extension.thresholds.items():
            bounds, value = written.condition.given(), self._policy.thresholds.get(name)
            if target == "timespan":
                self.thresholds.setdefault(name, written.timespan)
                written = written.model_copy(update={"timespan": value or written.timespan})
            elif target == "condition" and len(bounds) == 1:
                [(operator, limit)] = bounds.items()
                self.thresholds.setdefault(name, limit)
                condition = written.condition.model_copy(update={operator: value or limit})
                written = written.model_copy(update={"condition": condition})
            else:
                message = 'a correlation\'s threshold is its "timespan", or its "condition" if that has one number'
                raise rule.document.error(["haltline", "thresholds", name], message)
        return written

    def _filter(self, document: YamlDocument) -> None:
        """As in pySigma, the filter's condition is ANDed as it is written: to exclude, write `not selection`."""
        document.validate(Header)
        body = document.data["filter"]
        references = body.get("rules") if isinstance(body, dict) else None
        if references is None:
            raise document.error(["filter"], 'a filter needs "rules": their ids or names, or "any"')
        if references in ("any", []):
            source = document.validate(LogSource, "logsource")
            within = set(_schema(document).categories) if source.category else None
            targets = [
                rule for rule in self.rules if rule.condition and (not within or within & {*rule.schema.categories})
            ]
        else:
            listed = references if isinstance(references, list) else [references]
            targets = [self._find(str(each), document, ["filter", "rules", at]) for at, each in enumerate(listed)]
        compiled: dict[Schema, Condition] = {}
        for rule in targets:
            if rule.condition is None:
                raise document.error(["filter", "rules"], f'"{rule.label}" is a correlation: filter its parts instead')
            if rule.schema not in compiled:
                compiler = DetectionCompiler(document, rule.schema, self._policy.placeholders, {})
                compiled[rule.schema] = compiler.compile("filter")
            rule.condition = all_of([rule.condition, compiled[rule.schema]])

    def _find(self, reference: str, document: YamlDocument, path: KeyPath) -> Rule:
        if reference in self.by_reference:
            return self.by_reference[reference]
        if reference in self._broken:
            raise InvalidError("")  # its own problem is already on the list
        raise document.error(
            path, f'no rule has the id or name "{reference}"{did_you_mean(reference, self.by_reference)}'
        )

    def _link(self, rule: Rule, above: list[Rule]) -> None:
        if rule in above or len(above) > _MAX_NESTING:
            names = " -> ".join(each.label for each in [*above, rule])
            raise rule.document.error(["correlation", "rules"], f"correlations loop, or nest too deeply: {names}")
        written = self._written.pop(rule, None)
        if written is None:
            return
        parts = [self._find(each, rule.document, ["correlation", "rules", at]) for at, each in enumerate(written.rules)]
        for part in parts:
            self._link(part, [*above, rule])
            if not (part.condition or part.correlation):
                raise InvalidError("")
        rule.schema = Schema(tuple(dict.fromkeys(category for part in parts for category in part.schema.categories)))
        rule.correlation = compile_correlation(rule, written, parts)
        for position, part in enumerate(parts):
            part.feeds.append((rule, position))
        if written.generate:
            self._generated.update(parts)

    def _finish(self, rule: Rule) -> None:
        extension = rule.extension
        if extension.action or not rule.feeds or rule in self._generated:
            rule.action = extension.action or "alert"
        for key, names in (("fold", extension.fold or []), ("alert_if", extension.alert_if)):
            for name in names:
                _check_name(rule, name, rule.document, key)
        try:
            quoted = names_in(extension.reason or "")
        except ValueError as error:
            raise rule.document.error(["haltline", "reason"], str(error)) from None
        parts = {reference: part for part in parts_below(rule) for reference in (part.id, part.name)}
        for name in quoted:
            reference, _, field = name.rpartition(".")
            if reference and reference not in parts:
                message = f'"{reference}" is not a part of this rule{did_you_mean(reference, parts)}'
                raise rule.document.error(["haltline", "reason"], message)
            _check_name(parts[reference] if reference else rule, field, rule.document, "reason")
            if reference:
                parts[reference].quoted.add((name, field))


def parts_below(rule: Rule) -> list[Rule]:
    """Its parts, their parts, and so on."""
    found = [rule]
    for each in found:
        found += [
            part for part in dict.fromkeys(each.correlation.parts if each.correlation else ()) if part not in found
        ]
    return found[1:]


def _check_name(rule: Rule, name: str, document: YamlDocument, key: str) -> None:
    known = [*rule.schema.fields(), *([*_AGGREGATES, *rule.correlation.group_names] if rule.correlation else [])]
    if name not in known:
        raise document.error(["haltline", key], unknown_field(name, known, " and ".join(rule.schema.categories)))


def _schema(document: YamlDocument) -> Schema:
    try:
        return Schema.of(document.validate(LogSource, "logsource"))
    except ValueError as error:
        raise document.error(["logsource", "category"], str(error)) from None


def _compared_with(field: str, definition: object) -> float | None:
    """The first number that `definition` compares `field` with."""
    if isinstance(definition, dict):
        for key, value in definition.items():
            if re.fullmatch(rf"{re.escape(field)}\|[gl]te?", str(key)) and isinstance(value, int | float):
                return value
        definition = list(definition.values())
    found = (_compared_with(field, each) for each in definition) if isinstance(definition, list) else ()
    return next((number for number in found if number is not None), None)
