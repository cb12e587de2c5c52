"""The `detection` of a rule, or the `filter` of a filter: named selections joined by a condition."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, cast

from sigma import conditions as parsed
from sigma.exceptions import SigmaError

from haltline.detect.sigma.conditions import NEVER, Condition, all_of, any_of, negated
from haltline.detect.sigma.logsources import Schema
from haltline.detect.sigma.values import compile_item
from haltline.model.documents import KeyPath, YamlDocument
from haltline.model.errors import InvalidError, did_you_mean

_ORDERINGS = {"gt", "gte", "lt", "lte"}


@dataclass(frozen=True)
class DetectionCompiler:
    document: YamlDocument
    schema: Schema
    placeholders: Mapping[str, list[str]]
    limits: Mapping[str, float]
    """By field: the policy's number, to be used in place of the one that the rule compares that field with."""

    def compile(self, key: str) -> Condition:
        body = self.document.data.get(key)
        if not isinstance(body, dict) or not body.get("condition"):
            raise self.document.error([key], f'"{key}" needs selections and a "condition"')
        if "timeframe" in body:
            raise self.document.error([key, "timeframe"], '"timeframe" is no longer Sigma: write a correlation')
        reserved = ("condition", "rules") if key == "filter" else ("condition",)
        selections, problems = {}, []
        for name, definition in body.items():
            try:
                if name not in reserved:
                    selections[str(name)] = self._selection(definition, [key, name])
            except InvalidError as error:
                problems.append(str(error))
        if problems:
            raise InvalidError("\n".join(problems))
        written = body["condition"] if isinstance(body["condition"], list) else [body["condition"]]
        return any_of([self._condition(str(text), selections, [key, "condition"]) for text in written])

    def _selection(self, definition: Any, path: KeyPath) -> Condition:
        if definition == []:
            return NEVER
        if definition is None or definition == {}:
            raise self.document.error(path, "this selection is empty")
        if isinstance(definition, dict):
            return all_of([self._item(str(key), value, [*path, key]) for key, value in definition.items()])
        if isinstance(definition, list) and any(isinstance(each, dict | list) for each in definition):
            return any_of([self._selection(each, [*path, index]) for index, each in enumerate(definition)])
        return self._item("", definition, path)

    def _item(self, key: str, value: Any, path: KeyPath) -> Condition:
        field, *modifiers = key.split("|")
        if field in self.limits and _ORDERINGS.intersection(modifiers):
            value = self.limits[field]
        try:
            return compile_item(key, value, self.schema, self.placeholders)
        except (ValueError, SigmaError) as error:
            hint = (
                "; RE2 has no lookaround or backreferences" if "re" in modifiers and "xpression" in str(error) else ""
            )
            raise self.document.error(path, f"{error}{hint}") from None

    def _condition(self, text: str, selections: dict[str, Condition], path: KeyPath) -> Condition:
        if text in selections:  # most conditions, and the parser is most of the time that loading takes
            return selections[text]
        if "|" in text:
            raise self.document.error(path, 'an aggregation after "|" is no longer Sigma: write a correlation')
        try:
            return _join(parsed.SigmaCondition(text, cast(Any, None)).parse(postprocess=False), selections)
        except RecursionError:
            raise self.document.error(path, "the condition is nested too deeply") from None
        except SigmaError as error:
            raise self.document.error(path, f"cannot read the condition: {error}") from None
        except ValueError as error:
            raise self.document.error(path, str(error)) from None


def _join(node: Any, selections: dict[str, Condition]) -> Condition:
    if isinstance(node, parsed.ConditionIdentifier):
        if node.identifier not in selections:
            raise ValueError(f'no selection is called "{node.identifier}"{did_you_mean(node.identifier, selections)}')
        return selections[node.identifier]
    if isinstance(node, parsed.ConditionSelector):
        pattern = "*" if node.pattern == "them" else node.pattern
        names = [name for name in selections if fnmatchcase(name, pattern) and (pattern[0] == "_" or name[0] != "_")]
        if not names:
            raise ValueError(f'no selection matches "{node.pattern}"{did_you_mean(pattern, selections)}')
        return (all_of if node.cond_class is parsed.ConditionAND else any_of)([selections[name] for name in names])
    parts = [_join(argument, selections) for argument in node.args]
    if isinstance(node, parsed.ConditionNOT):
        return negated(parts[0])
    return (all_of if isinstance(node, parsed.ConditionAND) else any_of)(parts)
