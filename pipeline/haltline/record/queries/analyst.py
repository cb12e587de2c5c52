"""Running an analyst's SQL within a scope.

ClickHouse parses the text. Only listed kinds of node and of function may appear in the tree; each table in it is
replaced by a subquery that holds the scope; and what runs, read-only, is written out from that tree.
"""

import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from haltline.model.errors import InvalidError, UnavailableError, did_you_mean
from haltline.record.queries.analyst_tables import GUARD_FUNCTIONS, NARROWED_BY, TABLES, subquery
from haltline.record.store.database import ANALYST_ROWS, ANALYST_SECONDS, Database, QueryError, literal
from haltline.record.store.scope import Readable

Node = dict[str, Any]

_NODES = frozenset({
    "SelectWithUnionQuery", "SelectIntersectExceptQuery", "SelectQuery", "Subquery", "WithElement", "ExpressionList",
    "TablesInSelectQuery", "TablesInSelectQueryElement", "TableExpression", "TableIdentifier", "TableJoin", "ArrayJoin",
    "Function", "Identifier", "Literal", "Asterisk", "QualifiedAsterisk", "ColumnsTransformerList",
    "ColumnsExceptTransformer", "OrderByElement", "WindowDefinition", "WindowListElement",
})  # fmt: skip
_CLAUSES = {
    "table_function": "a table function",
    "prewhere": "PREWHERE",
    "settings": "SETTINGS",
    "settings_ast": "SETTINGS",
    "format_ast": "FORMAT",
    "out_file": "INTO OUTFILE",
}
# Groups of functions that compute on their arguments alone, as `system.functions` names them.
_CATEGORIES = frozenset({
    "Aggregate Functions", "Arithmetic", "Arrays", "Bit", "Comparison", "Conditional", "Dates and Times", "Encoding",
    "Hash", "IP Address", "JSON", "Logical", "Map", "Mathematical", "Null", "Rounding", "String", "String Replacement",
    "String Search", "String Splitting", "Tuple", "Type Conversion", "URL", "Window Functions",
})  # fmt: skip
_ALSO = frozenset({
    "lambda", "exists", "grouping", "untuple", "arrayjoin", "transform", "casewithexpression", "bar", "totypename",
    "formatreadablesize", "formatreadablequantity", "formatreadabletimedelta", "rand",
})  # fmt: skip
_NEVER = re.compile(r"formatrow|naivebayes|(?:cutto)?firstsignificantsubdomaincustom|merge$")
"""`merge` is also the name of a table function."""
_MEMBERSHIP = re.compile(r"(global)?(not)?(null)?in")
_COMBINATOR = re.compile(r"(if|array|distinct|ornull|ordefault|map|foreach)$")
_CASTS = frozenset({"cast", "accuratecast", "accuratecastornull", "accuratecastordefault"})

_LIMITS = {
    159: f"the query ran for more than {ANALYST_SECONDS} seconds",
    160: f"the query would run for more than {ANALYST_SECONDS} seconds",
    241: "the query needs too much memory",
    396: "the result is too large",
}
_STORE_FAULTS = frozenset({60, 81, 164, 192, 194, 202, 452, 497, 516})  # missing tables, access, overload

_SYNTAX_ERROR = 62
_PARSER_TALK = re.compile(r"[:.]? ?(?:Expected one of.*)?$", re.DOTALL)
# ClickHouse quotes the query as we rewrote it, whole or in part, and with names of its own.
_REWRITTEN = {
    re.compile(r"(?s)(?:\. (?:In query|Actual)\b|\.? \([A-Z_]+\)\s*$).*"): "",
    re.compile(r"(?s)(?:\(SELECT |SELECT \S+(?:,| AS | FROM )).*"): "…",
    re.compile(r"\b(?:__table\d+|r[0-9a-f]{16})\.|(?<=['\d])_[A-Z]\w+"): "",
    re.compile(r"from subquery with name (\w+)"): r"from \1",
}

_functions: WeakKeyDictionary[Database, dict[str, bool]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Result:
    columns: list[str]
    rows: list[list[Any]]
    truncated: bool


async def run_query(db: Database, readable: Readable, sql: str) -> Result:
    """Raises `InvalidError` for a query that is wrong, not allowed or past a limit."""
    rewriter = _Rewriter(await _allowed_functions(db), db.name)
    try:
        [[parsed]] = await db.rows(f"SELECT parseQueryToJSON({literal(sql)}) AS tree", "analyst")
        tree = json.loads(parsed)
        rewriter.rewrite(tree)
        [[text]] = await db.rows(f"SELECT formatQueryFromJSON({literal(json.dumps(tree))}) AS text", "analyst")
        result = await db.result(rewriter.fill(text, readable), "analyst")
    except RecursionError:
        raise InvalidError("the query is nested too deeply") from None
    except QueryError as error:
        cause = str(error).partition(" says: ")[2] or str(error)
        if "READ ON FILE" in cause:
            raise InvalidError("a name from WITH is used outside the query that defines it") from None
        if error.code in _STORE_FAULTS and rewriter.mark not in cause:
            raise
        raise InvalidError(_LIMITS.get(error.code) or _for_analyst(error.code, rewriter.plain(cause))) from None
    columns = [rewriter.plain(column["name"]) for column in result["meta"]]
    return Result(columns, result["data"][:ANALYST_ROWS], len(result["data"]) > ANALYST_ROWS)


def _for_analyst(code: int, cause: str) -> str:
    if "parseQueryToJSON" in cause:
        return "only SELECT is allowed"
    if code == _SYNTAX_ERROR:  # found before anything was rewritten
        return _PARSER_TALK.sub("", cause.rstrip())
    for pattern, replacement in _REWRITTEN.items():
        cause = pattern.sub(replacement, cause)
    return cause


async def _allowed_functions(db: Database) -> dict[str, bool]:
    """Whether each function that the server knows may be called, by its name in lower case."""
    if db not in _functions:
        rows = await db.rows("SELECT lower(name), lower(alias_to), categories FROM system.functions")
        safe = {name for name, _, group in rows if group in _CATEGORIES and not _NEVER.match(name)} | _ALSO
        known = {name: (target or name) in safe for name, target, _ in rows}
        if "parsequerytojson" not in known:
            raise UnavailableError("this ClickHouse is too old to check SQL: it lacks parseQueryToJSON")
        _functions[db] = known | dict.fromkeys(_ALSO, True)
    return _functions[db]


class _Rewriter:
    def __init__(self, functions: dict[str, bool], database: str) -> None:
        self.mark = f"t{secrets.token_hex(8)}_"
        """Starts every name that may stand where a table does. No real table has it, and no query can guess it."""
        self._functions, self._database = functions, database
        self._named: dict[str, str] = {}
        self._uses: list[tuple[str, dict[str, str]]] = []

    def rewrite(self, tree: Node) -> None:
        if tree["type"] not in ("SelectWithUnionQuery", "SelectIntersectExceptQuery"):
            raise InvalidError("only SELECT is allowed")
        nodes = list(_walk(tree))
        # None of the analyst's text stays in such a name: the embedded engine takes an unknown table for a file's path.
        defined = [node["name"] for node in nodes if node["type"] == "WithElement"]
        self._named = {name: f"{self.mark}w{number}_" for number, name in enumerate(defined)}
        aliases = {node["alias"] for node in nodes if "alias" in node}
        if taken := (self._named.keys() & TABLES.keys()) | {
            name for name in aliases if name.lower() in GUARD_FUNCTIONS
        }:
            raise InvalidError(f'the name "{min(taken)}" is taken: choose another')
        equalities: dict[int, dict[str, str]] = {}
        for node in nodes:  # parents come first
            if clause := next((words for key, words in _CLAUSES.items() if key in node), None):
                raise InvalidError(f"{clause} is not allowed")
            if node["type"] not in _NODES:
                raise InvalidError(f"this part of SQL is not allowed: {node['type']}")
            if "alias" in node:
                self._not_a_function(node)
            if node["type"] == "SelectQuery" and (table := _only_table(node)):
                equalities[id(table)] = {name: value for name, value in _equalities(node) if name not in aliases}
            elif node["type"] == "TableExpression":
                node.pop("final", None)  # the tables are free of repeats as they are
            elif node["type"] == "TableIdentifier":
                self._table(node, equalities.get(id(node), {}))
            elif node["type"] == "WithElement":
                node["name"] = self._named[node["name"]]
            elif node["type"] == "Function":
                self._function(node)

    def fill(self, text: str, readable: Readable) -> str:
        def table(match: re.Match[str]) -> str:
            name, equal = self._uses[int(match[1])]
            return subquery(name, self._database, readable, equal)

        return re.sub(rf"{self.mark}(\d+)", table, text)

    def plain(self, text: str) -> str:
        for name, replacement in self._named.items():
            text = text.replace(replacement, name)
        return re.sub(rf"{self.mark}(\d+)", lambda match: self._uses[int(match[1])][0], text)

    def _table(self, node: Node, equal: dict[str, str]) -> None:
        name = node["name"]
        if "name_parts" in node or (name not in TABLES and name not in self._named):
            raise InvalidError(
                f'no table "{name[:60]}": there are {", ".join(TABLES)}{did_you_mean(name[:60], TABLES)}'
            )
        node.setdefault("alias", name)
        if name in TABLES:
            node["name"] = f"{self.mark}{len(self._uses)}"
            self._uses.append((name, {key: value for key, value in equal.items() if key in NARROWED_BY[name]}))
        else:
            node["name"] = self._named[name]

    def _function(self, node: Node) -> None:
        name, arguments = node["name"].lower(), node.get("arguments", {}).get("children", [])
        for argument in arguments:
            self._not_a_function(argument)
        if _MEMBERSHIP.fullmatch(name):
            for right in arguments[1:]:
                self._set(right)
            return
        base = name
        while base not in self._functions and _COMBINATOR.search(base):
            base = _COMBINATOR.sub("", base)
        if not self._functions.get(base) or "ignoreset" in name:
            raise InvalidError(f'the function "{node["name"][:60]}" does not exist or is not allowed')
        if name in _CASTS:  # reading an aggregate's state from bytes is not safe on hostile input
            target = _text(arguments[1]) if len(arguments) > 1 else None
            if target is None or "aggregatefunction" in target.lower():
                raise InvalidError("a cast must name a plain type")

    def _not_a_function(self, node: Node) -> None:
        """A bare name can stand for a function, as in `arrayMap(lower, names)`."""
        name = node["name"].lower() if node["type"] == "Identifier" else ""
        if name != "user" and not self._functions.get(name, True):  # `user` is one of our columns
            raise InvalidError(f'"{node["name"]}" is the name of a function that is not allowed')

    def _set(self, node: Node) -> None:
        """ClickHouse reads a bare name after IN as a table's."""
        if node["type"] == "Identifier":
            if "name_parts" in node or node["name"] not in self._named:
                raise InvalidError("IN takes a list or a subquery; for an array, use has(array, value)")
            node["name"] = self._named[node["name"]]


def _walk(tree: Node) -> Iterator[Node]:
    waiting: list[Any] = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            if "type" in item:
                yield item
            waiting += item.values()


def _only_table(select: Node) -> Node | None:
    match select:
        case {"tables": {"children": [{"table_expression": {"database_and_table_name": dict(table)}}]}}:
            return table
    return None


def _equalities(select: Node) -> Iterator[tuple[str, str]]:
    """Each `column = 'text'` that every row must meet, and the N of `last_seen > now() - INTERVAL N DAY`."""
    where = select.get("where", {})
    is_conjunction = where.get("type") == "Function" and where["name"] == "and"
    for term in where["arguments"].get("children", []) if is_conjunction else [where]:
        match term:
            case {"name": "equals", "arguments": {"children": [{"type": "Identifier", "name": str(column)}, other]}}:
                if (value := _text(other)) is not None and column != "last_seen":
                    yield column, value
            case {"name": "greater" | "greaterOrEquals", "arguments": {"children": [{"name": "last_seen"}, other]}}:
                if days := _days_ago(other):
                    yield "last_seen", days


def _days_ago(node: Node) -> str | None:
    match node:
        case {"name": "minus", "arguments": {"children": [{"type": "Function", "name": "now"}, interval]}}:
            match interval:
                case {"name": "toIntervalDay", "arguments": {"children": [{"value": {"value": days}}]}}:
                    return str(days) if re.fullmatch(r"[0-9]{1,4}", str(days)) else None
    return None


def _text(node: Node) -> str | None:
    match node:
        case {"type": "Literal", "value": {"field_type": "String", "value": str(text)}}:
            return text
    return None
