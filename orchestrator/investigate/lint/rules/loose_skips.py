"""An `importorskip` of a declared dependency, and an xfail that can never fail."""

import ast
from collections.abc import Iterator

from orchestrator.audit.claims.kinds.packages import distribution
from orchestrator.investigate.lint.files import Located, Module, last_name
from orchestrator.investigate.lint.project import Project

MESSAGE = "this xfail accepts any error, and a pass too; use `xfail(raises=ExpectedError, strict=True)`"


def declared_importorskip(module: Module, project: Project) -> Iterator[tuple[Located, str]]:
    for node in module.nodes:
        if isinstance(node, ast.Call) and module.full_name(node.func) == "pytest.importorskip":
            name = _imported(node)
            parts = name.split(".")
            for package in (distribution(".".join(parts[:end])) for end in range(len(parts), 0, -1)):
                if place := project.dependencies.get(package):
                    declared = f"pyproject.toml declares {package} in {place}"
                    yield node, f"{declared}, so this skip can only hide a broken install; use `import {name}`"
                    break


def _imported(call: ast.Call) -> str:
    """Empty where the name is computed, or where the call is there to check a version."""
    arguments = dict(zip(("modname", "minversion"), call.args, strict=False))
    arguments |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    match arguments.get("modname"):
        case ast.Constant(value=str(name)) if "minversion" not in arguments:
            return name
    return ""


def loose_xfail(module: Module, project: Project) -> Iterator[tuple[Located, str]]:
    for node in module.nodes:
        is_read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        if not is_read or not isinstance(node, ast.expr) or module.full_name(node) != "pytest.mark.xfail":
            continue
        parent = module.parents[node]
        if _is_alias(parent) or _is_chosen_by_a_condition(module, node):
            continue
        call = parent if isinstance(parent, ast.Call) and parent.func is node else None
        if not (_is_narrow(call, project) if call else project.strict_xfail):
            yield call or node, MESSAGE


def _is_alias(parent: ast.AST) -> bool:
    renames = isinstance(parent, ast.Assign) and last_name(parent.targets[0]) != "pytestmark"
    return renames or isinstance(parent, ast.Attribute)


def _is_chosen_by_a_condition(module: Module, node: ast.AST) -> bool:
    """`if on_arm: request.applymarker(xfail)` has its condition outside the mark."""
    for parent in module.ancestors(node):
        if isinstance(parent, ast.If | ast.IfExp | ast.ExceptHandler | ast.match_case):
            return True
        if isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            break
    return False


def _is_narrow(call: ast.Call, project: Project) -> bool:
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    if None in options:
        return True  # `**options` may hold anything.
    conditions = [*call.args, *filter(None, [options.get("condition")])]
    if any(not _is_constant(condition, True) for condition in conditions):
        return True
    raises = options.get("raises")
    if raises and not _is_constant(raises, None) and last_name(raises) not in {"Exception", "BaseException"}:
        return True
    return not _is_constant(options["strict"], False) if "strict" in options else project.strict_xfail


def _is_constant(node: ast.expr, value: bool | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is value
