"""Finds the checks in a module's syntax tree, and puts a mark after each, on each branch and in each `except`.

A mark reads an attribute of a module object and drops the value. That is the one statement that Numba compiles to
nothing, so a function stays a valid kernel. Marks add no line, so coverage.py and debuggers don't see them.
Unlike sys.settrace and sys.monitoring, this takes nothing from those tools, and works alike on every Python.
"""

from __future__ import annotations

import ast
import hashlib
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from ..outline import Branch, Check, Function, Outline

MARKS = "__@farm__"
"""The global that holds a file's marks. No source can spell it, and `import *` leaves it out."""
CATCH = "catch"
"""The id of every mark that looks at the exception being handled."""

_MOST_TEXT = 200
_CHECKING = re.compile(r"_?assert($|_|[A-Z])|(raises|warns|deprecated_call|RaisesGroup)$")
_COMPILING = re.compile(r"jit|vectorize|^(kernel|cfunc|stencil|reduce|Reduce|register_jitable)$")
_CHANCE = re.compile(
    r"u?random|rand(n|int|range|bytes)?$|default_rng|uuid[14]|(time|monotonic|perf_counter)(_ns)?$|now$"
)
_CACHING = re.compile(r"cache|memoize|once")

_CLOSED = (ast.Name, ast.Constant, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_Node = TypeVar("_Node", bound=ast.AST)


def mark(tree: ast.Module, file: str, *, asserts_run: bool = True) -> tuple[Outline, list[str]]:
    """Changes the tree. The attribute `m3` stands for the fourth of the ids that are returned."""
    marker = _Marker(tree, file, asserts_run)
    tree.body = marker.block(tree.body, _Scope(""))
    return marker.outline, marker.ids


def last_name(node: ast.AST | None) -> str:
    if isinstance(node, ast.Call):
        return last_name(node.func)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def is_check(node: ast.AST) -> bool:
    """An `assert` or a checking call that can pass, or an `if` that ends in a failure."""
    if isinstance(node, ast.If):
        return _always_fails(node.body[-1]) and not isinstance(node.test, ast.Constant)
    named = isinstance(node, ast.Call) and _CHECKING.match(last_name(node))
    return bool(named or isinstance(node, ast.Assert)) and not _always_fails(node)


def is_compiled(function: _Definition) -> bool:
    """Its body becomes a kernel, and never runs as Python."""
    return any(_COMPILING.search(last_name(decorator)) for decorator in function.decorator_list)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All that runs as part of the roots: not the inside of the functions and classes that they define."""
    waiting = list(roots)
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, _CLOSED):
            waiting.extend(ast.iter_child_nodes(node))


def _always_fails(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):
        node = node.value
    if isinstance(node, ast.Assert):
        return _is_false(node.test)
    if isinstance(node, ast.Raise):
        return last_name(node.exc) in ("AssertionError", "failureException")
    if not isinstance(node, ast.Call):
        return False
    return last_name(node) == "fail" or (last_name(node) == "assertTrue" and any(map(_is_false, node.args[:1])))


def _is_false(test: ast.expr) -> bool:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) and isinstance(test.operand, ast.Constant):
        return bool(test.operand.value)
    return isinstance(test, ast.Constant) and not test.value


@dataclass
class _Scope:
    name: str
    function: Function | None = None
    """None at the top of a module or class, and in a function that needs no marks but those of its handlers."""
    lines: list[int] = field(default_factory=list)
    """Where it checks or calls something. A branch that goes round none of them needs no mark."""
    checking_calls: list[ast.Call] = field(default_factory=list)
    chancy: set[str] = field(default_factory=set)
    guards: list[tuple[str, bool]] = field(default_factory=list)
    """The enclosing conditions, each with whether it holds by chance."""
    loop_end: int = 0


class _Marker:
    def __init__(self, tree: ast.Module, file: str, asserts_run: bool) -> None:
        self._asserts_run = asserts_run
        self.outline = Outline(file)
        self.ids: list[str] = []
        self._seen: Counter[str] = Counter()
        self._chancy = _chancy_names(tree.body, set())

    def block(self, statements: list[ast.stmt], scope: _Scope) -> list[ast.stmt]:
        return [marked for statement in statements for marked in self._statement(statement, scope)]

    def _statement(self, node: ast.stmt, scope: _Scope) -> list[ast.stmt]:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            self._function(node, scope)
        elif isinstance(node, ast.ClassDef):
            self.outline.classes[scope.name + node.name] = [last_name(base) for base in node.bases]
            node.body = self.block(node.body, _Scope(f"{scope.name}{node.name}.", chancy=scope.chancy))
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            self.outline.imports += filter(None, (name.rpartition(".")[2] for name in names))
        elif isinstance(node, (ast.With, ast.AsyncWith)):
            return self._with(node, scope)
        elif hasattr(node, "body") or isinstance(node, ast.Match):
            self._compound(node, scope)
        elif scope.function:
            return self._simple(node, scope)
        return [node]

    def _function(self, node: _Definition, outer: _Scope) -> None:
        if is_compiled(node):
            return
        name, nodes = outer.name + node.name, list(own_nodes(node.body))
        calls = sorted((each for each in nodes if isinstance(each, ast.Call)), key=lambda call: call.lineno)
        used = [(argument.arg, node.lineno) for argument in node.args.args if argument.arg not in ("self", "cls")]
        for call in calls:
            passed = [*call.args, *(keyword.value for keyword in call.keywords)]
            called = call.func.value if isinstance(call.func, ast.Subscript) else call.func  # as in `kernel[1, 32]()`
            used += [(last_name(each), call.lineno) for each in (called, *passed) if last_name(each)]
        # Its options count as uses, so that a change of scope reads as an edit.
        fixtures = [it for it in node.decorator_list if last_name(it) == "fixture"]
        used += [(ast.unparse(key), node.lineno) for it in fixtures for key in getattr(it, "keywords", ())]
        cached = any(_CACHING.search(last_name(decorator)) for decorator in node.decorator_list)
        once = cached or any(isinstance(each, ast.Global) for each in nodes)
        function = Function(name, node.lineno, _end(node), once=once, uses=dict(reversed(used)))
        self.outline.functions.append(function)
        scope = _Scope(f"{name}.", chancy=outer.chancy)
        # A function without checks may be compiled from elsewhere, and marks on its branches would slow that down.
        checks = [each for each in nodes if isinstance(each, (ast.Assert, ast.If, ast.Call)) and is_check(each)]
        if checks or (node.name.startswith("test") and not outer.function):
            scope.function = function
            scope.lines = [each.lineno for each in nodes if isinstance(each, (ast.Call, ast.Assert, ast.Raise))]
            scope.checking_calls = [each for each in checks if isinstance(each, ast.Call)]
            if any(isinstance(each, (ast.If, ast.For, ast.While, ast.Match)) for each in nodes):
                scope.chancy = _chancy_names(nodes, self._chancy | outer.chancy)
        first = node.body[min(ast.get_docstring(node, clean=False) is not None, len(node.body) - 1)]
        node.body = self.block(node.body, scope)
        twins = Counter(check.text for check in function.checks)
        for check in function.checks:
            check.twins = twins[check.text]
        if function.checks or function.branches:
            function.entry = self._new_id(scope, "entry")
            node.body.insert(ast.get_docstring(node, clean=False) is not None, _placed(self._last_mark(), first))

    def _simple(self, node: ast.stmt, scope: _Scope) -> list[ast.stmt]:
        if isinstance(node, ast.Assert):
            passed = self._check(node, f"assert {ast.unparse(node.test)}", scope) if is_check(node) else []
            return [node, *passed] if self._asserts_run else [node]
        if isinstance(node, ast.Expr) and is_check(node.value):
            return [node, *self._check(node, ast.unparse(node), scope)]
        exits: list[ast.stmt] = []
        if scope.function and isinstance(node, (ast.Return, ast.Continue, ast.Break)):
            last = scope.function.end if isinstance(node, ast.Return) else scope.loop_end
            under = "".join(f" under `{text}`" for text, _ in scope.guards[-1:])
            text = f"`{type(node).__name__.lower()}`{under} was taken"
            exits = self._branch(node, text, (_end(node) + 1, last), scope, when_hit=True)
        return [*exits, self._calls_in(node, scope)]

    def _calls_in(self, node: _Node, scope: _Scope) -> _Node:
        """A checking call inside an expression becomes `(call, mark)[0]`, since it may not be evaluated."""
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", sys.maxsize)
        if not any(first <= call.lineno <= last for call in scope.checking_calls):
            return node
        text = ast.unparse(node) if node in scope.checking_calls else None
        for name, value in ast.iter_fields(node):
            if isinstance(value, ast.AST):
                setattr(node, name, self._calls_in(value, scope))
            elif isinstance(value, list):
                value[:] = [self._calls_in(each, scope) if isinstance(each, ast.AST) else each for each in value]
        if text is None or not isinstance(node, ast.expr):
            return node
        (statement,) = self._check(node, text, scope)
        pair = _unplaced(ast.Tuple([node, statement.value], ast.Load()))
        return _unplaced(ast.Subscript(pair, _unplaced(ast.Constant(0)), ast.Load()))  # type: ignore[return-value]

    def _with(self, node: ast.With | ast.AsyncWith, scope: _Scope) -> list[ast.stmt]:
        after: list[ast.stmt] = []
        for item in node.items if scope.function else ():
            if is_check(item.context_expr):
                after += self._check(item.context_expr, ast.unparse(item.context_expr), scope)
            else:
                item.context_expr = self._calls_in(item.context_expr, scope)
        span = _span(node.body)
        # A check inside `raises` is the code under test, and is meant to fail.
        expects_error = any("raises" in last_name(item.context_expr).lower() for item in node.items)
        node.body = self.block(node.body, _Scope(scope.name, chancy=scope.chancy) if expects_error else scope)
        if suppressing := [item.context_expr for item in node.items if last_name(item.context_expr) == "suppress"]:
            text = f"`with {ast.unparse(suppressing[0])}` swallowed an exception"
            noting = [self._catch(), *self._branch(node, text, span, scope, when_hit=True), _unplaced(ast.Raise())]
            handler = _placed(ast.ExceptHandler(None, None, noting), node)
            node.body = [_unplaced(ast.Try(node.body, [handler], [], []))]
        return [node, *(_placed(statement, node) for statement in after)]

    def _compound(self, node: ast.stmt, scope: _Scope) -> None:
        if isinstance(node, ast.If):
            self._if(node, scope)
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            cause = node.test if isinstance(node, ast.While) else node.iter
            head = "while" if isinstance(node, ast.While) else f"for {ast.unparse(node.target)} in"
            outer, scope.loop_end = scope.loop_end, _end(node.body[-1])
            node.body = self._guarded(node, node.body, f"{head} {ast.unparse(cause)}", "never looped", cause, scope)
            scope.loop_end = outer
            node.orelse = self.block(node.orelse, scope)
        elif isinstance(node, ast.Match):
            for case in node.cases:
                head = f"case {ast.unparse(case.pattern)}"
                case.body = self._guarded(case.pattern, case.body, head, "didn't match", node.subject, scope)
        else:
            self._try(node, scope)  # type: ignore[arg-type]

    def _if(self, node: ast.If, scope: _Scope) -> None:
        head = f"if {ast.unparse(node.test)}"
        passed = self._check(node, f"{head}: fail", scope) if is_check(node) else []
        node.body = self._guarded(node, node.body, head, "was false", node.test, scope)
        if node.orelse:
            node.orelse = self._guarded(node, node.orelse, head, "was true", node.test, scope)
        node.orelse[:0] = passed

    def _try(self, node: ast.Try, scope: _Scope) -> None:
        span = node.lineno, _end((node.orelse or node.body)[-1])
        node.body = self.block(node.body, scope)
        for handler in node.handlers:
            head = f"except {ast.unparse(handler.type)}" if handler.type else "except"
            swallows = not isinstance(handler.body[-1], ast.Raise) or len(handler.body) > 1
            handler.body = self._guarded(handler, handler.body, head, "caught nothing", None, scope)
            if swallows:
                caught = self._branch(handler, f"`{head}` swallowed an exception", span, scope, when_hit=True)
                handler.body[:0] = [self._catch(), *caught]
        node.orelse, node.finalbody = self.block(node.orelse, scope), self.block(node.finalbody, scope)

    def _guarded(
        self, owner: ast.AST, body: list[ast.stmt], head: str, otherwise: str, cause: ast.expr | None, scope: _Scope
    ) -> list[ast.stmt]:
        scope.guards.append((head, bool(scope.function and cause and _is_chancy(cause, scope.chancy))))
        entered = self._branch(owner, f"`{head}` {otherwise}", _span(body), scope, when_hit=False)
        if entered and scope.function:
            scope.function.branches[-1].kind = head.partition(" ")[0]
        marked = [*entered, *self.block(body, scope)]
        scope.guards.pop()
        return marked

    def _check(self, node: ast.stmt | ast.expr, text: str, scope: _Scope) -> list[ast.Expr]:
        if not scope.function:
            return []
        check = Check(id=self._new_id(scope, text), line=node.lineno, text=text[:_MOST_TEXT])
        scope.function.checks.append(check)
        return [self._last_mark()]

    def _branch(self, node: ast.AST, text: str, span: tuple[int, int], scope: _Scope, when_hit: bool) -> list[ast.stmt]:
        first, last = span
        if not scope.function or not any(first <= line <= last for line in scope.lines):
            return []
        scope.function.branches.append(
            Branch(
                id=self._new_id(scope, text),
                line=getattr(node, "lineno", first),
                text=text[:_MOST_TEXT],
                first=first,
                last=last,
                when_hit=when_hit,
                by_chance=any(by_chance for _, by_chance in scope.guards[-1:]),
            )
        )
        return [self._last_mark()]

    def _catch(self) -> ast.stmt:
        self.ids.append(CATCH)
        return self._last_mark()

    def _new_id(self, scope: _Scope, text: str) -> str:
        content = f"{self.outline.file}\n{scope.name}\n{text}"
        self._seen[content] += 1
        digest = hashlib.sha256(f"{content}\n{self._seen[content]}".encode(errors="replace"))
        self.ids.append(digest.hexdigest()[:10])
        return self.ids[-1]

    def _last_mark(self) -> ast.Expr:
        marks = _unplaced(ast.Name(MARKS, ast.Load()))
        return _unplaced(ast.Expr(_unplaced(ast.Attribute(marks, f"m{len(self.ids) - 1}", ast.Load()))))


def _chancy_names(nodes: Iterable[ast.AST], known: set[str]) -> set[str]:
    """`known`, and the names whose values come from those, from random numbers or from the clock."""
    chancy = set(known)
    for node in sorted((node for node in nodes if isinstance(node, ast.stmt)), key=lambda node: node.lineno):
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("test"):
            returns = (each for each in own_nodes(node.body) if isinstance(each, ast.Return))
            chancy |= {node.name} if any(_is_chancy(each, chancy) for each in returns) else set()
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.For)):
            value = node.iter if isinstance(node, ast.For) else node.value
            if value and _is_chancy(value, chancy):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                chancy |= {each.id for each in own_nodes(targets) if isinstance(each, ast.Name)} - {"self"}
    return chancy


def _is_chancy(expression: ast.AST, chancy: set[str]) -> bool:
    # Random input doesn't make it random whether there is a result.
    if isinstance(expression, ast.Compare) and isinstance(expression.ops[0], (ast.Is, ast.IsNot)):
        return False
    for node in own_nodes([expression]):
        if isinstance(node, ast.Name) and node.id in chancy:
            return True
        if isinstance(node, ast.Call) and any(_CHANCE.match(last_name(part)) for part in own_nodes([node.func])):
            return True
    return False


def _unplaced(node: _Node) -> _Node:
    """Line -1 is the compiler's own "no line": its instructions count as part of the line before."""
    for position in ("lineno", "end_lineno", "col_offset", "end_col_offset"):
        setattr(node, position, -1)
    return node


def _placed(node: _Node, statement: ast.stmt) -> _Node:
    """For where no one line comes before: on a line that runs there anyway."""
    for part in ast.walk(node):
        vars(part).update(lineno=statement.lineno, end_lineno=statement.lineno, col_offset=0, end_col_offset=0)
    return node


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _span(body: list[ast.stmt]) -> tuple[int, int]:
    return body[0].lineno, _end(body[-1])
