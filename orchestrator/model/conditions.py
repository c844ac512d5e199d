"""The `when` of a waiver or a known failure: facts by dotted name, each with a pattern or a range of versions."""

import difflib
from typing import Annotated, Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import BeforeValidator

from orchestrator.model.patterns import matches

ABSENT = "absent"
_SINGLE_FACTS = ("os", "wsl", "arch", "python", "simulator", "gpus", "driver", "driver_cuda", "revision", "base_image")
_FACT_GROUPS = ("gpu.", "libraries.", "binaries.", "packages.", "conda.", "env.")
_COMPARISONS = ("<", ">", "=", "!=", "~=")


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
