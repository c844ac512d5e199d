"""What a suite file says to expect: the meaning of its skips, its known failures, and the conditions on facts."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from orchestrator.model.names import matches
from orchestrator.model.value import Value

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
ABSENT = "absent"
_SINGLE_FACTS = ("os", "wsl", "arch", "python", "simulator", "gpus", "driver", "driver_cuda", "revision", "base_image")
_FACT_GROUPS = ("gpu.", "libraries.", "binaries.", "packages.", "conda.", "env.")
_COMPARISONS = ("<", ">", "=", "!=", "~=")
Patterns = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(lambda patterns: [patterns] if isinstance(patterns, str) else patterns),
]
"""One, or a list of them."""


class Meaning(Value):
    """Ties a reason of the suite's own to a fact, or declares it inapplicable for good."""

    reason: Text
    """A pattern of the whole reason."""
    needs: Text | None = None
    """What the tests need, as it would follow "requires" in a reason: `CUDA_HOME or CUDA_PATH`."""
    inapplicable: Text | None = None
    """Why the tests aren't meant to run wherever this reason appears."""

    @model_validator(mode="after")
    def _means_one_thing(self) -> Self:
        if (self.needs is None) == (self.inapplicable is None):
            raise ValueError(f"give the reason {self.reason!r} exactly one of `needs` and `inapplicable`")
        return self


class Skips(Value):
    never_lift: tuple[str, ...] = ()
    """Patterns of test ids."""
    expected_causes: tuple[str, ...] = ()
    """Patterns of `Type` or `Type: message` that the suite may handle on the way to a skip."""
    meaning: tuple[Meaning, ...] = ()
    """The first whose pattern matches a reason applies."""


def fits(wanted: str, value: str | None) -> bool:
    """`value` is None for what was looked for and isn't there."""
    if value is None:
        return wanted == ABSENT
    if matches(wanted, value):
        return True
    if not wanted.lstrip().startswith(_COMPARISONS):
        return False
    try:
        versions, version = SpecifierSet(wanted), Version(value)
    except (InvalidSpecifier, InvalidVersion):
        return False
    # A nightly of 2.4 behaves as 2.4 does, although it sorts before it.
    return versions.contains(version if versions.prereleases else version.base_version, prereleases=True)


def _flattened(table: Any, prefix: str = "") -> dict[str, str]:
    """TOML nests `packages.numpy` unless the key is quoted; both spellings mean the same."""
    if not isinstance(table, dict):
        raise ValueError('should be a table of facts, such as { driver = "580.*" }')
    flat: dict[str, str] = {}
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, dict):
            flat |= _flattened(value, f"{name}.")
        else:
            _check_name(name)
            flat[name] = _wanted(name, value)
    return flat


def _check_name(name: str) -> None:
    if name in _SINGLE_FACTS or name.startswith(_FACT_GROUPS):
        return
    names = sorted([*_SINGLE_FACTS, *(group + (name.partition(".")[2] or "NAME") for group in _FACT_GROUPS)])
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
    raise ValueError(f"no fact {name!r:.80}; {hint}")


def _wanted(name: str, value: object) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f"{name} should be text in quotes")
    wanted = str(value).lower() if isinstance(value, bool) else str(value)
    # A variable can hold any text.
    if wanted.lstrip().startswith(_COMPARISONS) and not name.startswith("env."):
        try:
            SpecifierSet(wanted)
        except InvalidSpecifier:
            raise ValueError(f'{name} should be a range such as ">=2.4" or ">=2.4,<3", not {wanted!r:.80}') from None
    return wanted


Conditions = Annotated[dict[str, str], BeforeValidator(lambda table: _flattened(table))]


class KnownFailure(Value):
    tests: Patterns
    why: Text
    message: Text = "*"
    """A pattern of the failure's message, so that another failure of the same test still counts."""
    when: Conditions = Field(default_factory=dict)


@dataclass(frozen=True)
class KnownFailureUse:
    """An entry whose condition holds in a job."""

    why: str
    when: dict[str, str]
    failed: tuple[str, ...]
    """The failing results that it covers."""
    passed: tuple[str, ...]
    """The tests of those of its patterns under which nothing fails any more."""
    unmatched: tuple[str, ...] = ()
    """Its patterns that name no test of a full job."""


def why_by_test(uses: Iterable[KnownFailureUse]) -> dict[str, str]:
    return {test: use.why for use in uses for test in use.failed}
