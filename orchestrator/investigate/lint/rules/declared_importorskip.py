"""`importorskip` of a dependency that the project declares, and that every test run therefore has."""

import ast
from collections.abc import Iterator

from orchestrator.audit.claims.kinds.packages import distribution
from orchestrator.investigate.lint.module import Located, Module
from orchestrator.investigate.lint.project import Project


def check(module: Module, project: Project) -> Iterator[tuple[Located, str]]:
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
