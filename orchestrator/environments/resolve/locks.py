"""Resolves a job to its lock."""

import contextlib
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.utils import canonicalize_name

from orchestrator.config.folders import Home
from orchestrator.environments.cache import digest, exclusive, write_whole
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.interpreter import check_xdist
from orchestrator.environments.resolve.conda import solve_conda
from orchestrator.environments.resolve.installer import BINDINGS, build_against, builds_on_bindings
from orchestrator.environments.resolve.requirements import Wishes, wishes_of
from orchestrator.environments.resolve.wheels import pin_lines, resolve_wheels
from orchestrator.environments.sources.checkouts import needs_version, source_for
from orchestrator.environments.toolkit.recipes import Target, recipes_digest
from orchestrator.model.environment import Mode
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import JobSpec, Lock, Source

FRESH_SECONDS = 12 * 3600
"""Short of a day, so that a nightly `farm run` never meets yesterday's resolution."""

Pins = dict[str, str]

# The words of uv, rattler and the conda worker for what an index lacks, as opposed to an index out of reach.
_UNSOLVABLE = re.compile("No solution found|Cannot solve|the channel has no")


def keyed(lock: Lock, target: Target) -> Lock:
    """The tests aren't part of the key: an edit to them needs no new environment."""
    parts = lock.model_dump(exclude={"key", "source", "notes", "base_image"})
    return lock.model_copy(update={"key": digest(target, recipes_digest(), parts)})


def renewed(lock: Lock, target: Target) -> Lock:
    """What an earlier farm built for a stored lock still serves, unless it may lack the folder for CUDA_HOME."""
    return keyed(lock, target) if target.gathers_wheels else lock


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
        toolkit = self._toolkit_wheels() if mode == Mode.WHEEL else {}
        wishes = wishes_of(spec, self.target, source, [*tested, *pin_lines(toolkit)])
        packages = self._packages(wishes)
        check_xdist(packages, "the environment", "loosen the pin in --with or [install] packages")
        python = [self.target.python_conda]
        conda = self._toolkit_conda(*python, *spec.suite.install.conda) if mode == Mode.CONDA else self._conda(python)
        tree = self._toolkit_tree() if mode in (Mode.SYSTEM, Mode.CUSTOM) and not own_toolkit else {}
        lock = Lock(
            key="",
            packages=self._without(packages),
            toolkit_wheels=self._without(toolkit),
            local={name: package.path for name, package in wishes.local.items() if name not in self._unwanted},
            extras=wishes.extras,
            conda=self._without(conda),
            toolkit_tree=self._without(tree),
            source=source,
            notes=tuple(self._notes(packages | conda | tree, wishes)),
        )
        notes = [*lock.notes, *self._build_notes(lock)]
        if own_toolkit and mode == Mode.SYSTEM and (release := self.target.release):
            notes.append(f"the toolkit is the site's own: its minor is checked, but not that it is release {release}")
        return keyed(lock.model_copy(update={"notes": tuple(notes)}), self.target)

    def lock_like(self, other: JobSpec, lock: Lock) -> Lock:
        """The job's own lock, as close to the `other` job's as their requirements allow.

        Where they ask for the same, no index is asked. The base image and the toolkit are the other's.
        """
        spec, source = self.spec, self.spec.source or lock.source
        own, others = (wishes_of(*it, ()) for it in ((spec, self.target, source), (other, self.target, lock.source)))
        packages = {name: it for name, it in lock.packages.items() if not _tells_version(others, name)}
        if own.requirements != others.requirements:
            held = {name: it for name, it in packages.items() if name == self._tested or name in lock.toolkit_wheels}
            own = wishes_of(spec, self.target, source, pin_lines(held))
            packages = self._packages_like(own, wishes_of(other, self.target, lock.source, pin_lines(held)), packages)
        versions = {name: package.version for name, package in own.local.items() if package.version}
        system = {*lock.system} - {*other.suite.install.system} | {*spec.suite.install.system}
        update = {
            "source": source,
            "packages": self._without(packages | versions),
            "local": {name: package.path for name, package in own.local.items() if name not in self._unwanted},
            "extras": own.extras,
            "system": tuple(sorted(system)) if lock.base_image else (),
        }
        if self.target.mode == Mode.CONDA and set(spec.suite.install.conda) != set(other.suite.install.conda):
            update["conda"] = self._conda_like(other, lock.conda)
        return keyed(lock.model_copy(update=update), self.target)

    def _packages_like(self, own: Wishes, others: Wishes, locked: Pins) -> Pins:
        """Both are resolved at one moment, so what differs is down to their requirements and not to a new release."""
        fresh = replace(self, spec=self.spec.model_copy(update={"refresh": True}))
        ours, theirs = fresh._packages(own), fresh._packages(others)
        kept = ours | {name: it for name, it in locked.items() if name in ours and ours[name] == theirs.get(name)}
        if kept == ours:
            return ours
        bindings = [BINDINGS] if BINDINGS in ours and BINDINGS not in own.local else []
        return resolve_wheels([*own.requirements, *bindings], self.target, self.indexes, keep=pin_lines(kept))

    def _conda_like(self, other: JobSpec, locked: Pins) -> Pins:
        python, wanted = self.target.python_conda, self.spec.suite.install.conda
        fresh = replace(self, spec=self.spec.model_copy(update={"refresh": True}))
        ours, theirs = (fresh._toolkit_conda(python, *specs) for specs in (wanted, other.suite.install.conda))
        kept = ours | {name: it for name, it in locked.items() if name in ours and ours[name] == theirs.get(name)}
        return self._without(self._conda([f"{name}={pin}" for name, pin in kept.items()]) if kept != ours else ours)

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
        packages = self._wheels(wishes.requirements) | local
        built_on_them = any(builds_on_bindings(package.path) for package in wishes.local.values())
        if built_on_them and self.target.cuda and BINDINGS not in {*packages, *wishes.local}:
            return self._wheels([*wishes.requirements, f"{BINDINGS}=={self.target.cuda_major}.*"]) | local
        return packages

    def _toolkit_wheels(self) -> Pins:
        """A release allows later versions of some parts, so its own are the oldest that it allows."""
        with self._naming_the_toolkit("NVIDIA's wheels"):
            return self._wheels(self.target.toolkit_wheels, oldest=bool(self.target.release))

    def _toolkit_conda(self, *others: str) -> Pins:
        """conda-forge's own lists of a release's parts would install the whole toolkit, so the wheels tell them."""
        wheels = self._toolkit_wheels() if self.target.release else {}
        try:
            return self._conda([*self.target.toolkit_conda(wheels), *others])
        except Unavailable as error:
            if not _UNSOLVABLE.search(str(error)):
                raise
        essential = self.target.toolkit_conda(wheels, optional=False)
        # Alone first, so that the toolkit isn't blamed for the others.
        with self._naming_the_toolkit("conda's packages"):
            self._conda(essential)
        return self._conda([*essential, *others])

    @contextlib.contextmanager
    def _naming_the_toolkit(self, origin: str) -> Iterator[None]:
        target = self.target
        try:
            yield
        except Unavailable as error:
            if not _UNSOLVABLE.search(str(error)):
                raise
            fix = f"--cu {target.cuda} takes any release of that minor" if target.release else "try another --cu"
            if target.mode in (Mode.SYSTEM, Mode.CUSTOM):
                fix += ", or name your own under [build.toolkit]"
            wanted = f"CUDA {target.release or target.cuda} for {target.platform}"
            raise Unavailable(f"{origin} hold no whole {wanted} ({fix}): {error}") from error

    def _toolkit_tree(self) -> Pins:
        """Without conda's own C and C++ runtimes, which a system toolkit takes from the system."""
        pins = self._toolkit_conda()
        return {name: pin for name, pin in pins.items() if name.startswith(("cuda-", "libnv", "cccl"))}

    def _wheels(self, requirements: Sequence[str], *, oldest: bool = False) -> Pins:
        question = (requirements, self.target.platform, self.target.python, oldest)
        resolve = partial(resolve_wheels, requirements, self.target, self.indexes, oldest=oldest)
        return self._recent("Python", question, resolve)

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
        lacking = [name for name in self.target.conda_optional if name not in installed]
        if lacking and "cuda-nvrtc" in installed:
            yield f"left out {', '.join(lacking)}: the channel has none that fit CUDA {self.target.cuda}"
        for wheel, version in self.target.stand_in_wheels.items():
            if installed.get(wheel) == version:
                yield f"installed {wheel} {version}: NVIDIA's earlier wheels of it lack headers"
        for absent in sorted(self._unwanted - {*map(canonicalize_name, installed), *wishes.local}):
            yield f"--without {absent} changed nothing: the environment doesn't hold it"

    def _build_notes(self, lock: Lock) -> Iterator[str]:
        for name in lock.local:
            against = build_against(name, lock, self.target)
            if against and against.minor != self.target.cuda:
                yield (
                    f"built {name} against the headers of CUDA {against.minor}, from which its {BINDINGS} were made;"
                    f" it runs on CUDA {self.target.release or self.target.cuda}"
                )


def _tells_version(wishes: Wishes, name: str) -> bool:
    return name in wishes.local and wishes.local[name].version is not None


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
