"""Parsing under a budget of work, and the statements of a tree in running order."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_CHUNK = 256
_PARSERS = threading.local()
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command")
REDIRECTS = ("file_redirect", "herestring_redirect", "heredoc_redirect")

_STEPS = 30_000
_THROTTLE_DIVISOR = 60
_ALLOWANCE = _STEPS // _THROTTLE_DIVISOR
MAX_EXCESS_WORK = 4 * _STEPS
"""Past this, a session's commands get a smaller work budget, so that costly ones cannot occupy the engine."""


class OutOfBudgetError(Exception):
    pass


class Budget:
    """Work is counted, not timed, so that a replay stops where the live run did."""

    __slots__ = ("_given", "complete", "parsed_bytes", "parsing", "pipes", "reads", "repairs", "steps")

    def __init__(self, throttled: bool = False) -> None:
        divisor = _THROTTLE_DIVISOR if throttled else 1
        self.steps = self._given = _STEPS // divisor
        self.parsed_bytes = 64_000 // divisor
        self.pipes = 1_000 // divisor
        self.reads = 4_000 // divisor
        self.repairs = 2
        self.complete = True
        self.parsing = 0
        """What the parser has done, in steps of about the same cost."""

    @property
    def work(self) -> int:
        return self._given - max(self.steps, 0) + self.parsing

    def expect(self, steps: int) -> None:
        """Give up before work that is sure to be too much."""
        if steps > self.steps:
            self.spend(steps)

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfBudgetError


def excess_work_after(excess: int, work: int) -> int:
    """Each command lowers the excess by its allowance. Time plays no part, so `scan` agrees with the live run."""
    return min(excess + work, MAX_EXCESS_WORK + _STEPS) - _ALLOWANCE if excess + work > _ALLOWANCE else 0


def parse(whole: bytes, budget: Budget) -> list[Node]:
    """The top-level statements. Of a script that is too much work, those that were read to their end."""
    source = whole[: budget.parsed_bytes]
    if source.count(b"|") > budget.pipes:  # the parser is quadratic in a pipeline's length, without reading again
        source = b"|".join(source.split(b"|")[: budget.pipes + 1])
    budget.pipes -= source.count(b"|")
    budget.parsed_bytes -= len(source)
    root = _parse(source, budget)
    statements = [root] if root.type == "ERROR" else root.named_children
    if budget.reads < 0 or len(source) < len(whole):
        # A cut can turn `rm -rf /tmp/x` into `rm -rf /`, so the statement that it falls in is left out.
        budget.complete = False
        statements = [node for node in statements[:-1] if not node.has_error]
    if root.has_error and budget.repairs:
        budget.repairs -= 1
        return _with_lines_before_error(source, root, statements, budget)
    return statements


def _with_lines_before_error(source: bytes, root: Node, statements: list[Node], budget: Budget) -> list[Node]:
    """The shell runs the lines before a syntax error, which the parser's recovery may have swallowed."""
    node = root
    while node.type != "ERROR" and (child := next((each for each in node.children if each.has_error), None)):
        node = child
    for end in (source.rfind(b"\n", 0, node.start_byte + 1), source.find(b"\n", node.start_byte)):
        if end <= 0:
            continue
        again = Budget()
        again.reads = 4 * (end // _CHUNK + 8)  # enough for text without an error, which is all that is of use
        head = _parse(source[:end], again)
        budget.parsing += again.parsing
        if not head.has_error and again.reads >= 0:
            return head.named_children + [each for each in statements if each.end_byte > end]
    return statements


def _parse(source: bytes, budget: Budget) -> Node:
    def read(offset: int, _point: object) -> bytes:
        # The parser's other quadratic cases read the same bytes again and again, so reads are counted.
        budget.reads -= 1
        return source[offset : offset + _CHUNK] if budget.reads >= 0 else b""

    if not hasattr(_PARSERS, "parser"):
        _PARSERS.parser = Parser(_BASH)
    reads = budget.reads
    root: Node = _PARSERS.parser.parse(read).root_node
    budget.parsing += 2 * (reads - budget.reads) + (len(source) // 2 if root.has_error else root.descendant_count // 4)
    return root


@dataclass(slots=True)
class PipelineStage:
    node: Node | None
    redirects: list[Node] = field(default_factory=list)


def pipelines(statement: Node, budget: Budget) -> Iterator[tuple[str, list[PipelineStage]]]:
    """Each pipeline with the operator before it.

    The grammar hangs a redirection on all that precedes it. Reading the leaves in order gives bash's own grouping, and
    needs no recursion for a long chain.
    """
    operator, stages = "", list[PipelineStage]()
    waiting, open_stage = [statement], True
    while waiting:
        node = waiting.pop()
        kind = node.type
        budget.spend()
        if kind in _CHAINS:
            waiting += reversed(node.children)
        elif kind in ("&&", "||"):
            yield operator, stages
            operator, stages, open_stage = kind, [], True
        elif kind in ("|", "|&"):
            open_stage = True
        elif kind in REDIRECTS:
            if open_stage:
                stages.append(PipelineStage(None))
            stages[-1].redirects.append(node)
            open_stage = False
        elif node.is_named and kind != "comment":
            stages.append(PipelineStage(node))
            open_stage = False
    yield operator, stages
