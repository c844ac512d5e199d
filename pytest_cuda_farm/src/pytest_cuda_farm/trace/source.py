"""Reads the code around a skip: its condition, and the names on which that depends."""

from __future__ import annotations

import ast
import linecache
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

from .conditions import CodeLine

MOST_STEPS = 4
"""Names further from the condition than this have little to do with it."""
_MOST_LINES = 12
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef)
_SKIPS = {"skip", "skipTest", "SkipTest"}
_CONDITIONAL_CALLS = {"skipif": "{}", "skipIf": "{}", "skipUnless": "not ({})"}

Located = ast.stmt | ast.expr | ast.ExceptHandler


class SourceLine:
    """One line of code, with the statements of its own scope that enclose it."""

    def __init__(self, place: CodeLine) -> None:
        self.place = place
        self.scope: ast.AST = _tree(place.path)
        self.chain: list[Located] = []
        """From the outermost statement to the innermost, or to the decorator."""
        node: ast.AST = self.scope
        while inner := next((part for part in _parts(node) if _holds(part, place.line)), None):
            if isinstance(node, _SCOPES) and not isinstance(inner, ast.expr):
                self.scope, self.chain = node, []
            self.chain.append(node := inner)

    def condition(self) -> str | None:
        """The argument of `skipif` and its like, or else the `if` or `except` that leads here."""
        if call := self._conditional_call():
            return _condition_of(call)
        guard = self._guard()
        if isinstance(guard, ast.If):
            test = ast.unparse(guard.test)
            return f"not ({test})" if any(_holds(other, self.place.line) for other in guard.orelse) else test
        if isinstance(guard, ast.ExceptHandler):
            return f"except {ast.unparse(guard.type)}" if guard.type else "except"
        return None

    def skips(self) -> bool:
        """Whether the statement itself skips, and doesn't call a helper that may."""
        statement = self.chain[-1] if self.chain else None
        call = getattr(statement, "value", None) or getattr(statement, "exc", None)
        return isinstance(statement, ast.stmt) and isinstance(call, ast.Call) and _called(call) in _SKIPS

    def path_condition(self) -> str:
        """Every `if` on the way here as one expression, in which a handler is the name `caught`."""
        parts: list[ast.expr] = []
        for outer, inner in pairwise(self.chain):
            if isinstance(outer, ast.If):
                parts.append(ast.UnaryOp(ast.Not(), outer.test) if inner in outer.orelse else outer.test)
            elif isinstance(outer, ast.ExceptHandler):
                parts.append(ast.Name("caught"))
        return ast.unparse(ast.BoolOp(ast.And(), parts) if parts[1:] else parts[0]) if parts else ""

    def conditions_for(self, reason: str) -> list[str]:
        """Among the decorators of the function here and of its class."""
        owners: list[ast.AST] = [_tree(self.place.path)]
        while inner := next((part for part in _parts(owners[-1]) if _holds(part, self.place.line)), None):
            owners.append(inner)
        return _conditions_in([each for owner in owners for each in getattr(owner, "decorator_list", ())], reason)

    def source(self) -> tuple[int, str]:
        """The first line's number, and the text from the guard to the end of the statement."""
        shown = self._conditional_call() or (self.chain[-1] if self.chain else None)
        guard = None if self._conditional_call() else self._guard()
        first = (guard or shown).lineno if shown and not isinstance(shown, _SCOPES) else self.place.line
        last = max(first, _end(shown) if shown and not hasattr(shown, "body") else self.place.line)
        first = max(first, min(self.place.line, last - _MOST_LINES + 1))
        lines = linecache.getlines(self.place.path)[first - 1 : min(last, first + _MOST_LINES - 1)]
        return first, textwrap.dedent("".join(lines)).rstrip()

    def deciding(self) -> list[Located]:
        """The code whose outcome leads to this line."""
        if call := self._conditional_call():
            return [call]
        found: list[Located] = [node for node in self.chain[-1:] if not hasattr(node, "body")]
        found += [node.test for node in self.chain if isinstance(node, ast.If)]
        for outer, inner in pairwise(self.chain):
            if isinstance(outer, ast.Try) and isinstance(inner, ast.ExceptHandler):
                found += outer.body
        if isinstance(self.scope, _FUNCTIONS):  # `if is_fine(): return` decides what follows it
            earlier = (node for node in self.scope.body if isinstance(node, ast.If) and node.lineno < self.place.line)
            found += [node.test for node in earlier if isinstance(node.body[-1], ast.Return)]
        return found

    def decides(self, place: CodeLine) -> bool:
        return place.path == self.place.path and any(_holds(node, place.line) for node in self.deciding())

    def names_used(self) -> set[str]:
        # The condition's words too, for one that is written as a string.
        return {name for node in self.deciding() for name in _used(node)} | set(
            re.findall(r"[^\W\d]\w*", self.condition() or "")
        )

    def names_bound(self) -> set[str]:
        """The function that runs here, and what this statement, or the `try` or `with` around it, assigns."""
        blocks = [node for node in self.chain if isinstance(node, (ast.Try, ast.With))]
        statements = [node for node in [*blocks[-1:], *self.chain[-1:]] if not isinstance(node, ast.expr)]
        return {self.place.function, *(name for node in statements for name, _ in _bindings(node))}

    def _conditional_call(self) -> ast.Call | None:
        if not self.chain or hasattr(self.chain[-1], "body"):
            return None
        calls = [node for node in ast.walk(self.chain[-1]) if isinstance(node, ast.Call)]
        return next((c for c in calls if _called(c) in _CONDITIONAL_CALLS and _holds(c, self.place.line)), None)

    def _guard(self) -> Located | None:
        return next((node for node in reversed(self.chain) if isinstance(node, (ast.If, ast.ExceptHandler))), None)


def steps_to_names(lines: list[SourceLine], files: Iterable[str]) -> dict[str, int]:
    """1 for the names in the deciding code, 2 for those that their definitions use, and so on."""
    uses: dict[str, set[str]] = defaultdict(set)
    for scope in (*map(_tree, files), *(line.scope for line in lines)):
        for name, used in (binding for part in _parts(scope) for binding in _bindings(part)):
            uses[name] |= used
    steps: dict[str, int] = {}
    reached = {name for line in lines for name in line.names_used()}
    for step in range(1, MOST_STEPS + 1):
        steps = dict.fromkeys(reached, step) | steps
        reached = {used for name in reached for used in uses[name]} - steps.keys()
    return steps


def conditions_for(path: str, reason: str) -> list[str]:
    """Of the marks with this reason that a file gives a name, such as `pytestmark`, or returns from a function."""
    return _conditions_in(_named_marks(path), reason)


@cache
def _named_marks(path: str) -> list[ast.expr]:
    values = (node.value for node in ast.walk(_tree(path)) if isinstance(node, (ast.Assign, ast.AnnAssign, ast.Return)))
    return [value for value in values if value and any(_conditional_calls(value))]


def _conditional_calls(node: ast.expr) -> Iterator[ast.Call]:
    return (each for each in ast.walk(node) if isinstance(each, ast.Call) and _called(each) in _CONDITIONAL_CALLS)


def _conditions_in(nodes: list[ast.expr], reason: str) -> list[str]:
    calls = (call for node in nodes for call in _conditional_calls(node) if _gives(call, reason))
    return sorted({condition for call in calls if (condition := _condition_of(call))})


def _gives(call: ast.Call, reason: str) -> bool:
    for given in (*call.args[1:], *(keyword.value for keyword in call.keywords if keyword.arg == "reason")):
        parts = given.values if isinstance(given, ast.JoinedStr) else [given]
        texts = [str(part.value) for part in parts if isinstance(part, ast.Constant)]
        if texts == [reason] or (isinstance(given, ast.JoinedStr) and texts and all(text in reason for text in texts)):
            return True
    return False


def _condition_of(call: ast.Call) -> str | None:
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "condition")]
    texts = [str(each.value) if isinstance(each, ast.Constant) else ast.unparse(each) for each in given]
    return _CONDITIONAL_CALLS[_called(call)].format(texts[0]) if texts else None


@cache
def _tree(path: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):  # a frame of compiled code, such as Cython's
        return ast.Module([], [])


def _parts(node: ast.AST) -> Iterator[Located]:
    yield from getattr(node, "decorator_list", ())
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.stmt, ast.ExceptHandler)):
            yield child
        elif isinstance(child, ast.match_case):
            yield from child.body


def _end(node: Located) -> int:
    return node.end_lineno or node.lineno


def _holds(node: Located, line: int) -> bool:
    first: int = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return first <= line <= _end(node)


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _used(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    named = (each for each in ast.walk(node) if isinstance(each, (ast.Name, ast.Attribute)))
    return {each.id if isinstance(each, ast.Name) else each.attr for each in named if isinstance(each.ctx, context)}


def _bindings(node: Located) -> Iterator[tuple[str, set[str]]]:
    """Each name that the statement binds, with the names from which it is made."""
    if isinstance(node, _FUNCTIONS):
        yield node.name, {name for statement in node.body for name in _used(statement)}
    elif isinstance(node, (ast.Import, ast.ImportFrom)):
        yield from ((alias.asname or alias.name.partition(".")[0], {alias.name}) for alias in node.names)
    elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        containers = (target.value if isinstance(target, ast.Subscript) else None for target in targets)
        names = _used(node, ast.Store).union(*(_used(container) for container in containers if container))
        yield from ((name, _used(node)) for name in names)
    elif not isinstance(node, ast.expr):
        yield from (binding for part in _parts(node) for binding in _bindings(part))
