"""Finds the places that swallow any exception, and what runs after them."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.investigate.lint.module import Function, Located, Module, executed, last_name

BROAD = {"Exception", "BaseException", "builtins.Exception", "builtins.BaseException"}
SKIPS = {"pytest.skip", "pytest.mark.skip", "_pytest.outcomes.skip", "pytest.xfail"}
SKIP_EXCEPTIONS = ("SkipTest", "pytest.skip.Exception", "outcomes.Skipped")
FAILURES = {"pytest.fail", "pytest.raises", "self.fail", "self.assertIn", "self.assertIsInstance"}


@dataclass(frozen=True)
class Swallow:
    """A broad `except` that lets no exception through, or a broad `contextlib.suppress`."""

    node: Located
    written: str
    statement: ast.stmt
    guarded: Sequence[ast.stmt]
    handler: Sequence[ast.stmt] = ()

    @property
    def imports(self) -> bool:
        return any(
            isinstance(node, ast.Import | ast.ImportFrom) or last_name(node) in {"import_module", "__import__"}
            for node in executed(self.guarded)
        )

    @property
    def narrow_form(self) -> str:
        if self.imports and all(isinstance(node, ast.Import | ast.ImportFrom | ast.Assign) for node in self.guarded):
            return "`except ModuleNotFoundError:`"
        return "`except ExpectedError:`, or `if not is_expected(error): raise`"


def swallows(module: Module) -> Iterator[Swallow]:
    for node in module.nodes:
        if isinstance(node, ast.Try | ast.TryStar):
            for handler in node.handlers:
                caught = _broad(module, handler.type) if handler.type else ""
                if caught is not None and not lets_errors_through(module, handler.body):
                    written = f"except{'*' * isinstance(node, ast.TryStar)} {caught}".strip()
                    yield Swallow(handler, written, node, [*node.body, *node.orelse], handler.body)
        elif isinstance(node, ast.With | ast.AsyncWith):
            for call in (item.context_expr for item in node.items):
                is_suppress = isinstance(call, ast.Call) and module.full_name(call.func) == "contextlib.suppress"
                if is_suppress and (caught := _broad(module, call)):
                    yield Swallow(call, f"suppress({caught})", node, node.body)


def is_skip(module: Module, node: ast.AST) -> bool:
    if isinstance(node, ast.Raise):
        raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        return module.full_name(raised).endswith(SKIP_EXCEPTIONS) or bool(node.exc and is_skip(module, node.exc))
    return isinstance(node, ast.Call) and (module.full_name(node.func) in SKIPS or last_name(node.func) == "skipTest")


def lets_errors_through(module: Module, statements: Sequence[ast.stmt]) -> bool:
    """Whether some path raises or fails before the statements skip or return for good."""
    for statement in statements:
        for node in executed([statement]):
            if isinstance(node, ast.Raise | ast.Assert) and not is_skip(module, node):
                return True
            if isinstance(node, ast.Call) and module.full_name(node.func) in FAILURES:
                return True
        if isinstance(statement, ast.Return) or is_skip(module, unwrapped(statement)):
            break
    return False


def unwrapped(statement: ast.stmt) -> ast.AST:
    return statement.value if isinstance(statement, ast.Expr | ast.Return) and statement.value else statement


def fallen_through_to(module: Module, swallow: Swallow) -> ast.stmt | None:
    """Where success returns early, the statement that only a swallowed error reaches: a return, a skip or a branch.

    At the end of a function, that is an implicit `return`.
    """
    if any(isinstance(node, ast.Return) for node in executed(swallow.handler)):
        return None
    if not any(isinstance(node, ast.Return) for node in executed(swallow.guarded)):
        return None
    for statement in _following(module, swallow.statement):
        if is_skip(module, unwrapped(statement)) or not isinstance(statement, ast.Expr | ast.Pass):
            return statement
    return ast.Return()


def _following(module: Module, statement: ast.AST) -> Iterator[ast.stmt]:
    for parent in module.ancestors(statement):
        for _, block in ast.iter_fields(parent):
            if isinstance(block, list) and isinstance(statement, ast.stmt) and statement in block:
                yield from block[block.index(statement) + 1 :]
        if isinstance(parent, Function):
            return
        statement = parent


def _broad(module: Module, caught: ast.expr) -> str | None:
    members = (
        caught.elts if isinstance(caught, ast.Tuple) else caught.args if isinstance(caught, ast.Call) else [caught]
    )
    return next((last_name(member) for member in members if module.full_name(member) in BROAD), None)
