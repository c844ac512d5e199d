"""Test code that stays green and checks nothing: it is never reached, or its failure goes nowhere."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from orchestrator.investigate.lint.files import Function, Located, Module, executed, last_name, read_module
from orchestrator.investigate.lint.project import Project
from orchestrator.investigate.lint.rules.broad_except import BROAD, CONDITIONAL_SKIPS, is_skip, unwrapped
from orchestrator.model.errors import BadInput
from pytest_cuda_farm.work.marking import is_check

_REPORTING = re.compile(r"print|print_exc|warn|warning|debug|info|error|exception|log")
_EXPECTING = re.compile(r"raises|warns|deprecated_call|suppress|expect|catch", re.IGNORECASE)


def unreachable_code(module: Module, project: Project) -> Iterator[tuple[Located, str]]:
    for function in (node for node in module.nodes if isinstance(node, Function)):
        blocks = (
            block
            for node in (function, *executed(function.body))
            for _, block in ast.iter_fields(node)
            if isinstance(block, list) and block and isinstance(block[0], ast.stmt)
        )
        for block in blocks:
            place = next((place for place, statement in enumerate(block) if _always_returns(statement)), len(block))
            rest = block[place + 1 :]
            # `yield` after `return` makes an empty generator, and `assert False` after it is a guard.
            works = any(isinstance(unwrapped(it), ast.Call) or isinstance(it, ast.With | ast.For) for it in rest)
            if any(map(is_check, executed(rest))) or (works and project.naming.takes_function(function.name)):
                lost = f"{function.name}() always returns here, so the code from line {rest[0].lineno} never runs"
                yield block[place], f"{lost}; remove the `return`, or skip the test with a reason"


def _always_returns(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test=ast.Constant(value=value), body=body, orelse=orelse):
            return any(map(_always_returns, body if value else orelse))
        case ast.If(test=ast.BoolOp(op=ast.Or(), values=values), body=body):
            return any(isinstance(it, ast.Constant) and it.value for it in values) and any(map(_always_returns, body))
    return isinstance(statement, ast.Return)


def uncalled_condition(module: Module, project: Project) -> Iterator[tuple[Located, str]]:
    for node in module.nodes:
        if isinstance(node, ast.Call) and module.full_name(node.func).rpartition(".")[2] in CONDITIONAL_SKIPS:
            conditions = [*node.args[:1], *(it.value for it in node.keywords if it.arg == "condition")]
            for term in (term for condition in conditions for term in _terms(condition)):
                if isinstance(term, ast.Lambda) or _names_a_function(module, term):
                    name = f"({ast.unparse(term)})" if isinstance(term, ast.Lambda) else ast.unparse(term)
                    yield node, f"`{name}` is a function, and so true on every machine; use `{name}()`"


def _terms(condition: ast.expr) -> Iterator[ast.expr]:
    """The parts whose truth counts. In `probe and probe()`, the first asks whether there is such a function."""
    match condition:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield from _terms(operand)
        case ast.BoolOp(values=values):
            called = {ast.unparse(it.func) for it in ast.walk(condition) if isinstance(it, ast.Call)}
            yield from (term for value in values for term in _terms(value) if ast.unparse(term) not in called)
        case _:
            yield condition


def _names_a_function(module: Module, term: ast.expr) -> bool:
    source, _, name = module.full_name(term).rpartition(".")
    root = ast.unparse(term).partition(".")[0]
    if not name or _is_assigned(module, root):
        return False
    if not source:
        return _defines(module, name)
    parts = [] if source == "None" else source.split(".")
    for folder in module.path.absolute().parents if parts else ():
        for path in (folder.joinpath(*parts).with_suffix(".py"), folder.joinpath(*parts, "__init__.py")):
            with suppress(BadInput):
                other = read_module(path)
                return _defines(other, name) and not _is_assigned(other, name)
    return False


def _defines(module: Module, name: str) -> bool:
    """Any decorator but a cache may turn a function into a value."""
    function = module.functions.get(name)
    if function is None or not isinstance(module.parents[function], ast.Module):
        return False
    return all("cache" in last_name(getattr(it, "func", it)) for it in function.decorator_list)


def _is_assigned(module: Module, name: str) -> bool:
    stores = (it.id for it in module.nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store))
    return name in stores or any(isinstance(it, ast.arg) and it.arg == name for it in module.nodes)


def swallowed_check(module: Module, project: Project) -> Iterator[tuple[Located, str]]:
    for node in module.nodes:
        if not isinstance(node, ast.Try | ast.TryStar | ast.With) or not (catcher := _swallower(module, node)):
            continue
        checks = [it for it in executed(node.body) if _raises_assertion(it) and not _is_expected(module, it, node)]
        if checks and not _asks_a_question(module, node):
            line = min(getattr(it, "lineno", node.lineno) for it in checks)
            yield catcher, f"this swallows AssertionError, so the check in line {line} can't fail; move the check out"


def _swallower(module: Module, node: ast.Try | ast.TryStar | ast.With) -> Located | None:
    if isinstance(node, ast.With):
        calls = (it.context_expr for it in node.items if isinstance(it.context_expr, ast.Call))
        suppressing = (it for it in calls if module.full_name(it.func) == "contextlib.suppress")
        return next((call for call in suppressing if _catches_assertions(module, call.args)), None)
    for handler in node.handlers:
        types = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type] if handler.type else []
        if not types or _catches_assertions(module, types):
            # A broad handler that skips has a rule of its own.
            may_skip = any(last_name(it) == "AssertionError" for it in types)
            is_idle = all(_is_idle(it) or (may_skip and is_skip(module, unwrapped(it))) for it in handler.body)
            return handler if is_idle else None
    return None


def _catches_assertions(module: Module, types: Sequence[ast.expr]) -> bool:
    return any(module.full_name(it) in {"AssertionError", *BROAD} for it in types)


def _is_idle(statement: ast.stmt) -> bool:
    """It neither fails nor keeps the error for a later check."""
    match statement:
        case ast.Pass() | ast.Continue() | ast.Return(value=None) | ast.Expr(value=ast.Constant()):
            return True
        case ast.Expr(value=ast.Call(func=func)):
            return bool(_REPORTING.fullmatch(last_name(func)))
    return False


def _raises_assertion(node: ast.AST) -> bool:
    """`pytest.raises` and `pytest.fail` raise an exception that `except Exception` lets through."""
    is_call = isinstance(node, ast.Call) and last_name(node.func).lstrip("_").startswith("assert")
    return (is_call or isinstance(node, ast.Assert)) and is_check(node)


def _asks_a_question(module: Module, node: ast.Try | ast.TryStar | ast.With) -> bool:
    """Later code can tell whether the checks passed, as in a retry, a probe or a test of the check itself."""
    last = node.body[-1]
    if getattr(node, "orelse", None) or isinstance(last, ast.Return | ast.Break | ast.Raise):
        return True
    if isinstance(last, ast.Assign | ast.AugAssign) or last_name(getattr(unwrapped(last), "func", last)) in (
        "fail",
        "append",
    ):
        return True
    leaves = any(isinstance(it.body[-1], ast.Return | ast.Continue) for it in getattr(node, "handlers", ()))
    function = module.function_around(node)
    later = (
        it for it in executed(function.body if function else ()) if getattr(it, "lineno", 0) > (node.end_lineno or 0)
    )
    return leaves and any(isinstance(it, ast.Raise) or last_name(it) == "fail" for it in later)


def bare_comparison(module: Module, project: Project) -> Iterator[tuple[Located, str]]:
    for node in module.nodes:
        match node:
            case ast.Expr(value=ast.Compare() | ast.Tuple(elts=[ast.Compare(), ast.Constant() | ast.JoinedStr()])):
                function = module.function_around(node)
                if function is None or _is_expected(module, node, function) or module.says(node, "B015"):
                    continue
                is_test = project.naming.takes_function(function.name) and not module.function_around(function)
                if is_test or any(map(is_check, executed(function.body))):
                    yield node, "the result of this comparison is dropped; put `assert` before it"


def _is_expected(module: Module, node: ast.AST, within: ast.AST) -> bool:
    """It is there for the exception or the warning that it raises."""
    for parent in module.ancestors(node):
        if parent is within:
            break
        if isinstance(parent, ast.Try) and parent.handlers:
            return True
        if isinstance(parent, ast.With) and any(_EXPECTING.search(ast.unparse(it)) for it in parent.items):
            return True
    return False
