"""A broad `except` that skips, or that answers an availability question with False or None."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.investigate.lint.files import Function, Located, Module, executed, last_name
from orchestrator.investigate.lint.project import Project

BROAD = {"Exception", "BaseException", "builtins.Exception", "builtins.BaseException"}
SKIPS = {"pytest.skip", "pytest.mark.skip", "_pytest.outcomes.skip", "pytest.xfail"}
SKIP_EXCEPTIONS = ("SkipTest", "pytest.skip.Exception", "outcomes.Skipped")
FAILURES = {"pytest.fail", "pytest.raises", "self.fail", "self.assertIn", "self.assertIsInstance"}
AVAILABILITY_WORDS = re.compile(
    r"\b(?:has|have|can|supports?|supported|avail|available|availability|installed|present|enabled|usable|works"
    r"|working|capable|loadable|importable|probe|detect)\b"
)
THE_MACHINE = re.compile(r"\b(?:dev|device|gpu)s?\b")
CONDITIONAL_SKIPS = {"skipif", "skipIf", "skipUnless"}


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


def broad_skip(module: Module, _project: Project) -> Iterator[tuple[Located, str]]:
    for swallow in swallows(module):
        if leads_to_skip(module, swallow):
            yield swallow.node, f"`{swallow.written}` excuses the test on any error; use {swallow.narrow_form}"


def leads_to_skip(module: Module, swallow: Swallow) -> bool:
    if any(is_skip(module, node) or _calls_skipping_helper(module, node) for node in executed(swallow.handler)):
        return True
    following = fallen_through_to(module, swallow)
    return following is not None and is_skip(module, unwrapped(following))


def _calls_skipping_helper(module: Module, node: ast.AST) -> bool:
    helper = module.functions.get(last_name(node.func)) if isinstance(node, ast.Call) else None
    if helper is None or lets_errors_through(module, helper.body):
        return False
    return any(is_skip(module, unwrapped(statement)) for statement in helper.body)


def broad_probe(module: Module, _project: Project) -> Iterator[tuple[Located, str]]:
    candidates = [swallow for swallow in swallows(module) if not leads_to_skip(module, swallow)]
    deciding = _names_deciding_skips(module) if candidates else set()
    for swallow in candidates:
        if effect := _returned(module, swallow, deciding) or _assigned(module, swallow, deciding):
            yield swallow.node, f"`{swallow.written}` {effect} on any error; use {swallow.narrow_form}"


def _returned(module: Module, swallow: Swallow, deciding: set[str]) -> str | None:
    function = module.function_around(swallow.statement)
    if function is None or not any(_refusal(node.value) is None for node in _returns(function.body)):
        return None
    following = fallen_through_to(module, swallow)
    returns = [following] if isinstance(following, ast.Return) else _returns(swallow.handler)
    flags = _refused_flags(module, swallow)
    answers = [_refusal(node.value) for node in returns]
    answers += [flags.get(last_name(node.value)) for node in _returns(function.body) if node.value]
    for answer in filter(None, answers):
        if _is_probe(function, swallow, deciding, answer):
            return f"makes {function.name}() answer {answer}"
    return None


def _is_probe(function: Function, swallow: Swallow, deciding: set[str], answer: str) -> bool:
    if function.name in deciding or _asks_availability(function.name):
        return True
    if not swallow.imports and not all(THE_MACHINE.search(_words(each.arg)) for each in function.args.args):
        return False
    # A yes-or-no question without another subject is about the machine.
    return swallow.imports or (
        answer == "False" and bool(re.search(r"\b(?:is|check|ok|ready)\b", _words(function.name)))
    )


def _assigned(module: Module, swallow: Swallow, deciding: set[str]) -> str | None:
    imported = {
        (name.asname or name.name).partition(".")[0]
        for node in executed(swallow.guarded)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in node.names
    }
    for name, answer in _refused_flags(module, swallow).items():
        if name in deciding or name in imported or _asks_availability(name) or (imported and answer == "False"):
            return f"leaves {name} {answer}"
    error = swallow.node.name if isinstance(swallow.node, ast.ExceptHandler) else None
    for name, value in _assignments(executed(swallow.handler)):
        if error and name in deciding and error in map(last_name, ast.walk(value)):
            return f"sets {name}, which decides a skip,"
    return None


def _refused_flags(module: Module, swallow: Swallow) -> dict[str, str]:
    """Names that an error leaves False or None: set so by the handler, or earlier and overwritten on success."""
    bound = {name for name, _ in _assignments(executed(swallow.guarded))}
    bound |= {node.asname or node.name for node in executed(swallow.guarded) if isinstance(node, ast.alias)}
    siblings = ast.iter_child_nodes(module.parents[swallow.statement])
    earlier = [node for node in siblings if isinstance(node, ast.stmt) and node.lineno < swallow.statement.lineno]
    values = {name: value for name, value in _assignments(earlier) if name in bound}
    values |= dict(_assignments(executed(swallow.handler)))
    return {name: answer for name, value in values.items() if (answer := _refusal(value))}


def _names_deciding_skips(module: Module) -> set[str]:
    """The names in the file's skip conditions, and the names that those are computed from."""
    sources: dict[str, list[ast.AST]] = defaultdict(list)
    for name, value in _assignments(module.nodes):
        sources[name].append(value)
    for name, function in module.functions.items():
        sources[name] += _returns(function.body)
    pending = list(_skip_conditions(module))
    names: set[str] = set()
    while pending:
        for name in set(map(last_name, ast.walk(pending.pop()))) - names:
            names.add(name)
            pending += sources[name]
    return names - {""}


def _skip_conditions(module: Module) -> Iterator[ast.AST]:
    for node in module.nodes:
        if isinstance(node, ast.Call) and module.full_name(node.func).rpartition(".")[2] in CONDITIONAL_SKIPS:
            yield from node.args[:1] or [keyword.value for keyword in node.keywords if keyword.arg == "condition"]
        elif is_skip(module, node):
            yield from (parent.test for parent in module.ancestors(node) if isinstance(parent, ast.If))


def _assignments(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                pairs: Iterable[tuple[ast.expr, ast.expr]] = [(target, node.value)]
                if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                    pairs = zip(target.elts, node.value.elts, strict=False)
                yield from ((last_name(name), value) for name, value in pairs if last_name(name))


def _returns(statements: Iterable[ast.stmt]) -> list[ast.Return]:
    return [node for node in executed(statements) if isinstance(node, ast.Return)]


def _refusal(value: ast.expr | None) -> str | None:
    """`False` or `None`, also as the first of a pair such as `False, "no driver"`."""
    match value:
        case None:
            return "None"
        case (
            ast.Constant(value=False | None as answer)
            | ast.Tuple(elts=[ast.Constant(value=False | None as answer), *_])
        ):
            return str(answer)
    return None


def _asks_availability(name: str) -> bool:
    words = _words(name)
    return bool(AVAILABILITY_WORDS.search(words)) and not re.search(r"^test |\b(?:error|failed|changed)\b", words)


def _words(name: str) -> str:
    return re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip()
