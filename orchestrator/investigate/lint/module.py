"""A parsed file, with what the rules ask of it: parents, the full names behind aliases, and suppressions."""

import ast
import contextlib
import io
import re
import tokenize
from collections.abc import Iterable, Iterator
from functools import cached_property

Function = ast.FunctionDef | ast.AsyncFunctionDef
Located = ast.stmt | ast.expr | ast.ExceptHandler

_SUPPRESSION = re.compile(r"#\s*farm:\s*ignore(?:\[(?P<rules>[^\]]*)\]|(?![\w[-]))")


class Module:
    def __init__(self, source: str, tree: ast.Module) -> None:
        self._source = source
        self.nodes = list(ast.walk(tree))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_around(self, node: ast.AST) -> Function | None:
        return next((parent for parent in self.ancestors(node) if isinstance(parent, Function)), None)

    def full_name(self, node: ast.AST | None) -> str:
        """`pytest.skip` for `skip` or `pt.skip`, as imported; empty for what isn't a dotted name."""
        return _full_name(node, self._aliases)

    def suppresses(self, rule: str, node: Located) -> bool:
        """A comment counts on any line of a call, or of the head of an `except` or `with`."""
        head = node.type if isinstance(node, ast.ExceptHandler) else node
        last = head.end_lineno if head else None
        for line in range(node.lineno, (last or node.lineno) + 1):
            comment = self._suppressions.get(line)
            if comment and (comment["rules"] is None or rule in re.split(r"[\s,]+", comment["rules"])):
                return True
        return False

    @cached_property
    def functions(self) -> dict[str, Function]:
        return {node.name: node for node in self.nodes if isinstance(node, Function)}

    @cached_property
    def _aliases(self) -> dict[str, str]:
        aliases: dict[str, str] = {}
        for node in self.nodes:
            match node:
                case ast.Import(names=names):
                    aliases |= {name.asname: name.name for name in names if name.asname}
                case ast.ImportFrom(module="pytest", names=[ast.alias(name="*")]):
                    aliases |= {name: f"pytest.{name}" for name in ("skip", "importorskip", "mark", "fail", "raises")}
                case ast.ImportFrom(module=source, names=names):
                    aliases |= {name.asname or name.name: f"{source}.{name.name}" for name in names}
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    if (target := _full_name(value, aliases)).startswith(("pytest.", "unittest.")):
                        aliases[name] = target
        return aliases

    @cached_property
    def _suppressions(self) -> dict[int, re.Match[str]]:
        found = {}
        if "farm:" in self._source:
            with contextlib.suppress(tokenize.TokenError):
                for token in tokenize.generate_tokens(io.StringIO(self._source).readline):
                    if token.type == tokenize.COMMENT and (comment := _SUPPRESSION.search(token.string)):
                        found[token.start[0]] = comment
        return found


def executed(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under these statements, without the functions and classes that they only define."""
    pending = list(statements)
    while pending:
        node = pending.pop()
        if not isinstance(node, Function | ast.ClassDef | ast.Lambda):
            yield node
            pending += ast.iter_child_nodes(node)


def last_name(node: ast.AST) -> str:
    """`b` for `b` and for `a.b`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _full_name(node: ast.AST | None, aliases: dict[str, str]) -> str:
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return ".".join([aliases.get(node.id, node.id), *reversed(attributes)]) if isinstance(node, ast.Name) else ""
