"""A broad `except` that skips."""

import ast
from collections.abc import Iterator

from orchestrator.investigate.lint.module import Located, Module, executed, last_name
from orchestrator.investigate.lint.project import Project
from orchestrator.investigate.lint.swallowing import (
    Swallow,
    fallen_through_to,
    is_skip,
    lets_errors_through,
    swallows,
    unwrapped,
)


def check(module: Module, _project: Project) -> Iterator[tuple[Located, str]]:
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
