"""Reads the source text of a skip's condition as a claim. Nothing is evaluated."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from orchestrator.audit.claims.logic import UNREAD, Claim, all_of, any_of, is_fully_read, negate
from orchestrator.audit.claims.reasons import LONGEST_READ, read_needs
from orchestrator.audit.claims.vocabulary import TABLES

_TABLE = TABLES["conditions"]
_ORDER: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = str.maketrans("<>", "><")
SURE, LIKELY = ("sure",), ("sure", "likely")
_FLAGS = {"0", "(0, 0)", "'0'", "'1'"}
"""A comparison with these checks a status or a switch, and no version."""
_NEGATIVE = (ast.NotEq, ast.NotIn, ast.IsNot)

Levels = tuple[str, ...]


class Guard(NamedTuple):
    claim: Claim = UNREAD
    """With each name taken for what it likely is."""
    certain: Claim = UNREAD
    """With only the expressions that can mean nothing else."""
    exceptions: tuple[Claim, ...] = ()
    """Parts that pick out single values, as words seldom do. While one may hold, the words can't be refuted."""


@lru_cache(maxsize=1024)
def read_condition(source: str) -> Guard:
    if len(source) > LONGEST_READ:
        return Guard(exceptions=(UNREAD,))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.strip(), mode="eval").body
        return Guard(_claim(tree, LIKELY), _claim(tree, SURE), tuple(_exceptions(tree, holds=True)))
    except (SyntaxError, ValueError, RecursionError):
        return Guard()


def _claim(node: ast.expr, levels: Levels) -> Claim:
    match node:
        case ast.BoolOp(op, values):
            return (all_of if isinstance(op, ast.And) else any_of)(_claim(value, levels) for value in values)
        case ast.UnaryOp(ast.Not(), operand):
            return negate(_claim(operand, levels))
        case ast.Compare(left, [op], [right]):
            claim = _comparison(left, op, right, levels)
            return negate(claim) if isinstance(op, _NEGATIVE) else claim
        case ast.Compare(left, [first, second], [middle, right]):
            halves = ast.Compare(left, [first], [middle]), ast.Compare(middle, [second], [right])
            return all_of(_claim(half, levels) for half in halves)
        case ast.Call(ast.Attribute(subject, "startswith"), [prefix]):
            return _comparison(subject, ast.Eq(), prefix, levels)
    return _said(_look_up("states", node, levels))


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr, levels: Levels) -> Claim:
    """As if the operator weren't a negative one."""
    operator = _ORDER.get(type(op), "==")
    if isinstance(op, ast.In | ast.NotIn):
        members = getattr(right, "elts", None)
        return any_of(_comparison(left, ast.Eq(), member, levels) for member in members) if members else UNREAD
    if _version(left) or isinstance(left, ast.Constant):
        left, right, operator = right, left, operator.translate(_MIRRORED)
    if isinstance(right, ast.Constant) and right.value is None:
        return negate(_claim(left, levels))
    if isinstance(right, ast.Constant) and re.fullmatch(_TABLE["names"]["pattern"], ast.unparse(left)):
        return _said(_TABLE["names"]["aliases"].get(right.value, str(right.value)))
    if isinstance(left, ast.Subscript) and ast.unparse(left.slice) in {"0", ":2"}:
        left = left.value
    words, version = _look_up("quantities", left, levels), _version(right)
    # To Python, though not in words, (3, 12, 1) is later than (3, 12).
    if levels == SURE and operator not in {"<", ">="} and words not in {"compute capability", "gpu count"}:
        return UNREAD
    return _said(words and version and f"{words} {operator} {version}")


def _look_up(table: str, node: ast.expr, levels: Levels) -> str | None:
    text = ast.unparse(node)
    for level in levels:
        for words, patterns in _TABLE[table].items():
            if level in patterns and (match := re.fullmatch(patterns[level], text, re.IGNORECASE)):
                return match.expand(str(words))
    return None


def _said(words: str | None) -> Claim:
    claim = negate(read_needs(words)) if words else UNREAD
    return claim if is_fully_read(claim) else UNREAD


def _version(node: ast.expr) -> str | None:
    """Of `80`, `(8, 0)`, `"2.4"` or `Version("2.4")`."""
    if isinstance(node, ast.Call) and len(node.args) == 1 and isinstance(getattr(node.args[0], "value", None), str):
        node = node.args[0]
    parts = node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
    text = ".".join(str(part.value) if isinstance(part, ast.Constant) else "?" for part in parts)
    return text if re.fullmatch(r"\d+(?:\.\d+)*", text) else None


def _exceptions(node: ast.expr, *, holds: bool, alternative: bool = False) -> Iterator[Claim]:
    """`holds` is the value of `node` that leads to the skip. An `alternative` would lead there by itself."""
    match node:
        case ast.BoolOp(op, values):
            for value in values:
                yield from _exceptions(value, holds=holds, alternative=isinstance(op, ast.Or) == holds)
        case ast.UnaryOp(ast.Not(), operand):
            yield from _exceptions(operand, holds=not holds, alternative=alternative)
        case ast.Compare(_, [ast.Is() | ast.IsNot()]):
            pass
        case ast.Compare(left, [op, *_], [right, *_]):
            values = [right, *getattr(right, "elts", ())]
            differs = type(op) not in _ORDER and isinstance(op, _NEGATIVE) == holds
            one_version = differs and any(_version(value) and ast.unparse(value) not in _FLAGS for value in values)
            one_device = any(re.fullmatch(f"'(?:{_TABLE['devices']})'", ast.unparse(value)) for value in values)
            is_detected = re.fullmatch(_TABLE["detected"], ast.unparse(left))
            if one_version or ((one_device or alternative) and not is_detected):
                claim = _claim(node, LIKELY)
                yield claim if holds else negate(claim)
