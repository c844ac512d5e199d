"""The shape of a reason, and the keys that name the same finding and problem in every run."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from orchestrator.model.findings import Severity
from orchestrator.model.results import FAILING, Result
from pytest_cuda_farm.nodeids import parts_of

MAX_LENGTH = 500
MIN_VARIANTS = 3
"""So many reasons must differ only in their tests' parameters before that counts as more than chance."""

_VOLATILE = re.compile(
    r"\b0x[0-9a-fA-F]{6,}\b"
    r"|\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b"
    r"|\b[0-9a-f]{16,}\b"
    r"|\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z]*"
    r"|(?<![\w.])(?:(?:/private|/var)?/tmp|/var/folders|/dev/shm|/run/user)/[^\s'\"`,;:)\]]*"
    r"|(?<![^\s'\"`(=\[])[^\s'\"`(=\[]*(?:[\\/]Te?mp[\\/]|pytest-of-|[\\/]farm-[0-9a-f]{10}-\d)[^\s'\"`,;)\]]*"
    r"|\btmp(?=[a-z_]*\d)[a-z0-9_]{8}\b|\bgw\d+\b"
    r"|(?i:(?<=\bpid[ =])|(?<=\bport[ =])|(?<=\bprocess )|(?<=\bseed[ =]))\d+"
    r"|\b\d+\.\d+(?= ?(?:ms|s|seconds)\b)"
)
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d*)?(?:e[-+]?\d+)?")


def wording(result: Result) -> str:
    """A skip's reason as it was written; of a failure's message, the first line."""
    reason = result.reason or ""
    return reason.strip().partition("\n")[0][:MAX_LENGTH] if result.outcome in FAILING else reason


@lru_cache(maxsize=4096)
def steady(reason: str) -> str:
    """Without addresses, temporary paths and the like."""
    return _VOLATILE.sub("*", reason[:MAX_LENGTH])


def without_numbers(reason: str) -> str:
    """For failures, whose numbers are measurements. Those of a skip are requirements, and tell reasons apart."""
    return _NUMBER.sub("*", steady(reason))


def shapes_of(results: Iterable[Result]) -> dict[str, str]:
    """By test, for those that give a reason."""
    shapes = {
        result.id: (without_numbers if result.outcome in FAILING else steady)(wording(result))
        for result in results
        if result.reason
    }
    templates: dict[str, set[str]] = defaultdict(set)
    for test, shape in shapes.items():
        templates[shape].add(_without_parameters(shape, test))
    # "Needs 2 GPUs" may meet a parameter 2 by chance, but then its other tests disagree.
    agreed = {shape: found.pop() for shape, found in templates.items() if len(found) == 1}
    variants: dict[str, int] = defaultdict(int)
    for template in agreed.values():
        variants[template] += 1
    folded = {shape: template for shape, template in agreed.items() if variants[template] >= MIN_VARIANTS}
    return {test: folded.get(shape, shape) for test, shape in shapes.items()}


def possible_shapes(result: Result) -> set[str]:
    """Alone in its job, and among like reasons of other parameters."""
    return {it for shape in shapes_of([result]).values() for it in (shape, _without_parameters(shape, result.id))}


def _without_parameters(shape: str, test: str) -> str:
    parts = parts_of(test)
    parameters = parts.parameters[1:-1]
    template = shape
    for value in (test, parts.function + parts.parameters, parameters, *parameters.split("-"), parts.function):
        if value and value in template:
            template = re.sub(rf"(?<![A-Za-z0-9.]){re.escape(value)}(?![A-Za-z0-9]|\.\d)", "*", template)
    return template if re.search(r"[^\W\d]{3}", template) else shape


@lru_cache(maxsize=1024)
def finding_key(rule: str, severity: Severity, suite: str, environment: str, topic: str) -> str:
    """The part before the dash is shared by all findings on that topic, and names their problem."""
    return f"{_digest(suite, topic)[:7]}-{key_ending(rule, severity, environment)}"


@lru_cache(maxsize=4096)
def key_ending(rule: str, severity: Severity, environment: str) -> str:
    return _digest(rule, severity, environment)[:5]


def folded_key(keys: Sequence[str], *, waived: bool) -> str:
    """The first finding's topic, then a digest of them all, so that it never names more than a reader saw under it."""
    return f"{keys[0].partition('-')[0]}.{_digest(str(waived), *sorted(keys))[:5]}"


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
