"""Resolves a job to its lock."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from orchestrator.config.home import Home
from orchestrator.environments.cache import digest, exclusive, write_whole
from orchestrator.environments.checkouts import needs_version, source_for
from orchestrator.environments.conda import solve_conda
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.recipes import Target, recipes_digest
from orchestrator.environments.requirements import Wishes, wishes_of
from orchestrator.environments.wheels import pin_lines, resolve_wheels
from orchestrator.model.environment import Mode
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import JobSpec
from orchestrator.model.lock import Lock, Source

FRESH_SECONDS = 12 * 3600
"""Short of a day, so that a nightly `farm run` never meets yesterday's resolution."""

Pins = dict[str, str]


def keyed(lock: Lock, target: Target) -> Lock:
    """The tests aren't part of the key: an edit to them needs no new environment."""
    parts = lock.model_dump(exclude={"key", "source", "notes", "base_image"})
    return lock.model_copy(update={"key": digest(target, recipes_digest(), parts)})


@dataclass(frozen=True)
class Resolver:
    spec: JobSpec
    target: Target
    indexes: Indexes
    home: Home
    say: Callable[[str], None]

    def lock(self, *, own_toolkit: bool = False) -> Lock:
        """With `own_toolkit`, a system or custom toolkit comes from the user's image, runfile or cluster."""
        mode, spec = self.target.mode, self.spec
        # The source comes first: where it can't be had, nothing else is worth waiting for.
        source, tested = self._source()
        toolkit = self._wheels(self.target.toolkit_wheels) if mode == Mode.WHEEL else {}
        wishes = wishes_of(spec, self.target, source, [*tested, *pin_lines(toolkit)])
        packages = self._packages(wishes)
        extra = [*self.target.toolkit_conda, *spec.suite.install.conda] if mode == Mode.CONDA else []
        conda = self._conda([f"python {self.target.python}.*", *extra])
        tree = self._toolkit_tree() if mode in (Mode.SYSTEM, Mode.CUSTOM) and not own_toolkit else {}
        lock = Lock(
            key="",
            packages=self._without(packages),
            toolkit_wheels=self._without(toolkit),
            local={name: package.path for name, package in wishes.local.items() if name not in self._unwanted},
            conda=self._without(conda),
            toolkit_tree=self._without(tree),
            source=source,
            notes=tuple(self._notes(packages | conda | tree, wishes)),
        )
        return keyed(lock, self.target)

    @property
    def _tested(self) -> str | None:
        """The package whose version the tests must match."""
        table = self.spec.suite.source
        return canonicalize_name(table.package) if table and table.git and table.package else None

    @property
    def _unwanted(self) -> set[str]:
        return set(map(canonicalize_name, self.spec.without_packages))

    def _without(self, pins: Pins) -> Pins:
        return {name: version for name, version in pins.items() if canonicalize_name(name) not in self._unwanted}

    def _source(self) -> tuple[Source | None, list[str]]:
        """With the pin that keeps the package at the version of its tests."""
        if needs_version(self.spec):
            packages = self._packages(wishes_of(self.spec, self.target, None, ()))
            source = source_for(self.spec, packages, self.home, self.say)
            return source, [f"{self._tested}=={packages[self._tested or '']}"]
        source = source_for(self.spec, {}, self.home, self.say)
        # Not `==`: the release may be unpublished as yet, or of the other CUDA major.
        return source, [f"{self._tested}<={source.release}"] if source and source.release else []

    def _packages(self, wishes: Wishes) -> Pins:
        local = {name: package.version for name, package in wishes.local.items() if package.version}
        return self._wheels(wishes.requirements) | local

    def _toolkit_tree(self) -> Pins:
        """Without conda's own C and C++ runtimes, which a system toolkit takes from the system."""
        pins = self._conda(self.target.toolkit_conda)
        return {name: pin for name, pin in pins.items() if name.startswith(("cuda-", "libnv", "cccl"))}

    def _wheels(self, requirements: Sequence[str]) -> Pins:
        question = (requirements, self.target.platform, self.target.python)
        return self._recent("Python", question, lambda: resolve_wheels(requirements, self.target, self.indexes))

    def _conda(self, specs: Sequence[str]) -> Pins:
        platform = self.target.platform
        return self._recent("conda", (specs, platform), lambda: solve_conda(specs, platform, self.indexes))

    def _recent(self, kind: str, question: object, resolve: Callable[[], Pins]) -> Pins:
        record = self.home.cache / "resolutions" / f"{digest(kind, question, self.indexes.identity)}.json"
        asked = time.time()
        with exclusive(record):
            # An answer that came while this job waited its turn is fresh by any measure.
            oldest = asked if self.spec.refresh else asked - FRESH_SECONDS
            if record.exists() and record.stat().st_mtime >= oldest:
                return dict(json.loads(record.read_bytes()))
            self.say(f"resolving {kind} packages")
            pins = resolve()
            write_whole(record, json.dumps(pins))
            return pins

    def _notes(self, installed: Mapping[str, str], wishes: Wishes) -> Iterator[str]:
        source, name = self.spec.source, self._tested
        if source and name and name in installed and name not in wishes.local:
            yield _version_note(f"{name} {installed[name]}", installed[name], source.release)
        if self.spec.suite.install.conda and self.target.mode != Mode.CONDA:
            yield f"[install] conda applies to conda mode only: {', '.join(self.spec.suite.install.conda)} left out"
        for absent in sorted(self._unwanted - {*map(canonicalize_name, installed), *wishes.local}):
            yield f"--without {absent} changed nothing: the environment doesn't hold it"


def _version_note(package: str, version: str, release: str | None) -> str:
    if release == version:
        return f"installed the published {package} to match the checkout; --with installs another"
    if release:
        return f"installed the published {package}, but the checkout's tests are for {release}"
    return f"installed the published {package}; the checkout doesn't tell its version, so pin it with --with"


def check_frozen(lock: Lock) -> None:
    folders = [*lock.local.values(), *([lock.source.folder] if lock.source else [])]
    if gone := [folder for folder in folders if not folder.exists()]:
        raise Unavailable(f"{gone[0]} is no longer in the cache, so this lock can't be rebuilt; start a new run")
