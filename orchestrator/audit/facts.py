"""Facts by dotted name, and those that differ between two jobs."""

from collections.abc import Iterator

from orchestrator.model.baselines import FlatFacts
from orchestrator.model.facts import Facts
from orchestrator.model.findings import Difference
from orchestrator.model.job import JobSpec, Lock
from orchestrator.model.origins import NO_ORIGIN, Origin, same_commit

PACKAGES = "packages."
PINS = "pins"
"""All in one, with spaces between them. They only explain a difference, and are none themselves."""
_SET_BY_SUITE = "suite_variables"
"""Their names, likewise. A job records only its own, so this tells a variable that was added from an unknown one."""
_PLAIN = ("os", "wsl", "arch", "python", "simulator", "driver", "driver_cuda")
# Lists that are complete, so that a name missing from one is absent and not unknown.
_COMPLETE = (PACKAGES, "conda.")
_FIRST = ("revision", "source", "uncommitted_changes", "driver", "env.", PACKAGES)
_DIGEST_SHOWN = 12


def flatten(
    facts: Facts, lock: Lock | None = None, origin: Origin = NO_ORIGIN, spec: JobSpec | None = None
) -> FlatFacts:
    named = [*(_of_lock(lock, facts) if lock else _of_import(origin)), *_of_probe(facts)]
    named += [(_SET_BY_SUITE, " ".join(sorted(spec.suite.env)))] if spec and "env" in facts else []
    return {name: _text(value) for name, value in named}


def is_known(name: str, facts: FlatFacts) -> bool:
    groups = [group for group in _COMPLETE if name.startswith(group)]
    return name in facts or any(other.startswith(group) for group in groups for other in facts)


def differences(before: FlatFacts, after: FlatFacts) -> tuple[Difference, ...]:
    """Of what both know, the likeliest causes first."""
    names = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    added_or_dropped = _set_by_one(before, after)
    names = {
        name
        for name in names - {PINS, _SET_BY_SUITE}
        if name in added_or_dropped or (is_known(name, before) and is_known(name, after))
    }
    if "revision" in names and same_commit(before["revision"] or "", after["revision"] or ""):
        names.discard("revision")
    if "revision" in names:
        names.discard("source")
    ordered = sorted(names, key=lambda name: ([not name.startswith(first) for first in _FIRST], name))
    return tuple(Difference(name, before.get(name), after.get(name)) for name in ordered)


def _set_by_one(before: FlatFacts, after: FlatFacts) -> set[str]:
    one, other = before.get(_SET_BY_SUITE), after.get(_SET_BY_SUITE)
    return set() if one is None or other is None else {f"env.{name}" for name in {*one.split()} ^ {*other.split()}}


def _of_probe(facts: Facts) -> Iterator[tuple[str, object]]:
    yield from ((name, value) for name, value in facts.items() if name in _PLAIN)
    if "gpus" in facts:
        yield "gpus", len(facts["gpus"])
    for gpu in facts.get("gpus", [])[:1]:
        yield from ((f"gpu.{name}", value) for name, value in gpu.items() if name not in ("uuid", "attributes"))
        yield from ((f"gpu.{name}", value) for name, value in gpu.get("attributes", {}).items())
    for name, library in facts.get("libraries", {}).items():
        yield f"libraries.{name}", None if library is None else library.get("version") or "present"
        if library and library.get("found_via"):
            yield f"libraries.{name}.found_via", library["found_via"]
    yield from ((f"binaries.{name}", "present" if found else None) for name, found in facts.get("binaries", {}).items())
    yield from ((PACKAGES + name, version) for name, version in facts.get("packages", {}).items())
    if "pins" in facts:
        yield PINS, " ".join(facts["pins"])
    yield from ((f"env.{name}", value) for name, value in facts.get("env", {}).items())


def _of_lock(lock: Lock, facts: Facts) -> Iterator[tuple[str, object]]:
    if "packages" not in facts:
        yield from ((PACKAGES + name, version) for name, version in lock.packages.items())
    yield from ((f"conda.{name}", version) for name, version in (lock.toolkit_tree | lock.conda).items())
    if lock.base_image:
        yield "base_image", lock.base_image
    if lock.source:
        yield "source", lock.source.digest[:_DIGEST_SHOWN]
    if lock.source and lock.source.revision:
        yield "revision", lock.source.revision


def _of_import(origin: Origin) -> Iterator[tuple[str, object]]:
    if origin.commit:
        yield "revision", origin.commit
        yield "uncommitted_changes", origin.dirty


def _text(value: object) -> str | None:
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)
