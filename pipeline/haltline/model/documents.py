"""YAML that people write by hand, read so that every mistake can be pointed at by file and line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from haltline.model.errors import InvalidError

KeyPath = Sequence[str | int]
Model = TypeVar("Model", bound=BaseModel)

_MAX_DEPTH = 64
_SAFE_DEPTH = 400
"""Composing this deep takes under 256 KiB of stack. To rule out more takes a second parse."""
_MAX_NODES = 500_000


class _Loader(yaml.CSafeLoader):
    """Reads `off`, `no`, `0777`, `10:30` and dates as the text that was written, which YAML 1.1 does not."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node.tag == "tag:yaml.org,2002:str" and type(node) is yaml.ScalarNode:  # most nodes, and nothing to do
            return node.value
        return super().construct_object(node, deep)


for _tag, _pattern, _first in (
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", "-?(0|[1-9][0-9_]{0,30})", "-0123456789"),
    ("float", r"-?[0-9]+\.[0-9]*[1-9]|-?[0-9]+\.0", "-0123456789"),
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("merge", "<<", "<"),
):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), list(_first))


@dataclass(frozen=True, slots=True)
class YamlDocument:
    file: str
    data: Any
    node: yaml.Node

    def where(self, path: KeyPath = ()) -> str:
        """`file:line` of the deepest part of `path` that exists."""
        node, line = self.node, self.node.start_mark.line
        for step in path:
            if isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if key.value == str(step):
                        node, line = value, key.start_mark.line
                        break
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.start_mark.line
        return f"{self.file}:{line + 1}"

    def error(self, path: KeyPath, message: str) -> InvalidError:
        return InvalidError(f"{self.where(path)}: {message}")

    def validate(self, model: type[Model], key: str | None = None) -> Model:
        """The document, or what it has under `key`, as `model`. The error has a line for each mistake."""
        try:
            return model.model_validate(self.data if key is None else self.data.get(key))
        except ValidationError as error:
            lines = []
            for problem in error.errors(include_input=False, include_url=False):
                if problem["type"] == "default_factory_not_called":
                    continue
                path = [*([key] if key else []), *problem["loc"]]
                message = problem["msg"].removeprefix("Value error, ")
                if problem["type"] == "model_type":
                    message = "expected keys and their values"
                unknown = re.findall(r'^unknown key "(.*?)"', message)
                name = ".".join(map(str, path))
                lines.append(f"{self.where([*path, *unknown])}: {name + ': ' if name else ''}{message}")
            raise InvalidError("\n".join(lines)) from None


def read_documents(text: str, file: str) -> list[YamlDocument]:
    """Every document of `text` that is not empty. Raises `InvalidError`."""
    text = text.removeprefix("\ufeff")
    documents = []
    try:
        _check_depth(text, file)
        loader = _Loader(text)
        while loader.check_node():
            node = loader.get_node()
            assert node is not None
            _check_nodes(node, file)
            if (data := loader.construct_document(node)) is not None:
                documents.append(YamlDocument(file, data, node))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = '; put a value that starts with "*" in quotes' if "alias" in f"{error.context} {error.problem}" else ""
        raise InvalidError(f"{file}:{line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidError(f"{file}:1: not valid YAML: {str(error).splitlines()[0]}") from None
    except (LookupError, AttributeError):  # PyYAML's own, for `!!bool x` and the like
        raise InvalidError(f"{file}:1: not valid YAML: a value does not fit its !! tag") from None
    return documents


def _check_depth(text: str, file: str) -> None:
    """Before composing, which recurses in C and would crash the process."""
    if sum(map(text.count, "[{-:?")) <= _SAFE_DEPTH:  # each level needs one of these
        return
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise _too_deep(file, event.start_mark)


def _too_deep(file: str, mark: Any) -> InvalidError:
    return InvalidError(f"{file}:{mark.line + 1}: nested more than {_MAX_DEPTH} levels deep, counting aliases")


def _check_nodes(root: yaml.Node, file: str) -> None:
    """Refuse a key given twice, where the later would silently win, and aliases that expand without end."""
    waiting, visited = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        visited += 1
        if depth >= _MAX_DEPTH and not isinstance(node, yaml.ScalarNode):
            raise _too_deep(file, node.start_mark)
        if visited > _MAX_NODES:
            raise InvalidError(f"{file}:{node.start_mark.line + 1}: too large once its aliases are expanded")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise InvalidError(
                        f'{file}:{line}: a key must be text; put a value that starts with "{{" in quotes'
                    )
                if key.value in lines:
                    raise InvalidError(f'{file}:{line}: duplicate key "{key.value}", first on line {lines[key.value]}')
                lines[key.value] = line
                waiting.append((value, depth + 1))
