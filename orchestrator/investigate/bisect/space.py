"""What differs between a finding's job and its baseline's, and the job for any mixture of the two."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from orchestrator.config.settings import Config
from orchestrator.environments.cache import digest, file_digest
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.resolve.conda import solve_conda
from orchestrator.environments.resolve.locks import keyed
from orchestrator.environments.resolve.wheels import pin_lines, published_pins, releases_between, resolve_wheels
from orchestrator.environments.sources.checkouts import majors_of, needs_version, source_for
from orchestrator.environments.sources.history import History, history_of
from orchestrator.environments.sources.snapshots import SOURCE_PLACEHOLDER, Files, freeze, list_files
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import redact
from orchestrator.investigate.bisect.search import BASELINE, CURRENT, SOURCE, Change, Kind, Revisions, listed
from orchestrator.model.errors import Unavailable
from orchestrator.model.investigations import Point
from orchestrator.model.job import COMMIT_LENGTH, JobSpec, Lock, Source

_PACKAGES, _VARIABLES = "packages.", "env."
_CONDA_LISTS = ("conda", "toolkit_tree")
_SYSTEM, _INTERPRETER = "system", "interpreter"
_SYSTEM_FIELDS = ("system", "base_image", "base_image_id", "runfile")
_SETTINGS = {
    **{
        f"suite.pytest.{key}": f"pytest.{key} in the suite file"
        for key in ("args", "workers", "timeout", "pythonpath", "wrapper", "split_collection", "independent", "lazy_gc")
    },
    **{f"suite.{key}": f"{key} in the suite file" for key in ("install.setup", "leave_out", "cuda_home", "pass_env")},
    "pytest_args": "the run's arguments for pytest",
    _INTERPRETER: "the interpreter of --python",
}
"""What a job takes from its spec as it runs, by its path there. The rest has gone into its lock."""
_MAX_VALUE_LENGTH = 100


class End(NamedTuple):
    spec: JobSpec
    lock: Lock


class _Package(NamedTuple):
    version: str | None
    path: Path | None = None
    """Of a local one. A relative one lies in the source, and is built from that of each step."""

    @property
    def title(self) -> str | None:
        if not self.path:
            return self.version
        build = (
            f"local build {digest(self.path)[:8]}" if self.path.is_absolute() else Path(SOURCE_PLACEHOLDER, self.path)
        )
        return f"{self.version} ({build})" if self.version else str(build)


@dataclass
class JobSpace:
    """Fetches, freezes and resolves only when it is asked, and each thing once."""

    good: End
    bad: End
    config: Config
    say: Callable[[str], None]
    inherited: tuple[Point, Point] = ({}, {})
    """The variables that each end took from its caller, as far as both recorded them. They vary like the suite's."""
    _releases: dict[Change, Sequence[str] | Unavailable] = field(default_factory=dict)
    _sources: dict[str, Source] = field(default_factory=dict)

    @cached_property
    def changes(self) -> list[Change]:
        changes = [*self._changed_settings(), *self._changed_variables(), *self._changed_packages()]
        before, after = (end.lock.source and end.lock.source.digest for end in (self.good, self.bad))
        return [*changes, Change(SOURCE, Kind.SOURCE, SOURCE)] if before != after and not self._tagged else changes

    def releases(self, change: Change) -> Sequence[str]:
        is_published = all(change.name not in end.lock.local for end in (self.good, self.bad))
        if not (change.axis.startswith(_PACKAGES) and is_published and change.good and change.bad):
            return ()
        if change not in self._releases:
            self.say(f"listing the releases of {change.name} between {change.good} and {change.bad}")
            try:
                found = releases_between(change.name, change.good, change.bad, self._target, self._indexes)
                self._releases[change] = found
            except Unavailable as error:
                self._releases[change] = error
        if isinstance(answer := self._releases[change], Unavailable):
            raise answer
        return answer

    def revisions(self) -> Revisions:
        if isinstance(self._way, Unavailable):
            raise self._way
        return self._way

    def job_at(self, point: Point) -> End:
        """Raises `Unavailable` where there can be none."""
        lock = self._lock_at(point)
        return End(self._spec_at(point, lock.source), lock)

    def _lock_at(self, point: Point) -> Lock:
        if python := self.bad.spec.interpreter:
            end = self.bad if _INTERPRETER in point or self.good.spec.interpreter == python else self.good
            return end.lock.model_copy(update={"source": self._source_at(point, {})})
        packages = self._packages_at(point)
        versions = {name: it.version for name, it in packages.items() if it.version}
        source = self._source_at(point, versions)
        system = (self.bad if _SYSTEM in point else self.good).lock
        toolkit = self.good.lock.toolkit_wheels | self.bad.lock.toolkit_wheels
        local = {name: source.folder / it.path if source else it.path for name, it in packages.items() if it.path}
        if missing := [name for name, path in local.items() if not path.exists()]:
            raise Unavailable(f"the files from which {listed(missing)} is installed aren't there")
        parts = {
            "packages": versions,
            "toolkit_wheels": {name: versions[name] for name in toolkit if name in versions},
            "local": local,
            "extras": {
                name: it for name, it in (self.good.lock.extras | self.bad.lock.extras).items() if name in local
            },
            "source": source,
            "notes": (),
            **{name: self._conda_at(point, name) for name in _CONDA_LISTS},
        }
        return keyed(system.model_copy(update=parts), self._target)

    def packages_in(self, lock: Lock) -> Point:
        return {} if self.bad.spec.interpreter else {_PACKAGES + name: it for name, it in published_pins(lock).items()}

    def title_of(self, point: Point) -> str:
        if not point:
            return "the baseline"
        if point == {change.axis: change.bad for change in self.changes}:
            return "the finding's job"
        names = {change.axis: change.name for change in self.changes}

        def named(axis: str, value: str | None) -> str:
            name = names.get(axis, axis.removeprefix(_PACKAGES))
            if axis == SOURCE:
                return "the new source" if value == CURRENT else f"commit {str(value)[:COMMIT_LENGTH]}"
            if axis in _SETTINGS or axis == _SYSTEM:
                return f"the change to {name}"
            return f"no {name}" if value is None else f"{name}={redact(value)}"

        return f"the baseline with {listed([named(*it) for it in sorted(point.items(), reverse=True)])}"

    @cached_property
    def _target(self) -> Target:
        return Target.of(self.bad.spec.environment)

    @cached_property
    def _indexes(self) -> Indexes:
        return Indexes.of(self.config)

    @cached_property
    def _tagged(self) -> str | None:
        """The package that has changed and whose release tag the tests follow, so that both move together."""
        table = self.bad.spec.suite.source
        if self.bad.spec.interpreter or not (table and needs_version(self.good.spec) and needs_version(self.bad.spec)):
            return None
        name = canonicalize_name(table.package or "")
        return name if self.good.lock.packages.get(name) != self.bad.lock.packages.get(name) else None

    def _changed_settings(self) -> Iterator[Change]:
        good, bad = (end.spec.model_dump(mode="json") for end in (self.good, self.bad))
        for axis, name in _SETTINGS.items():
            before, after = (repr(_inside(spec, axis))[:_MAX_VALUE_LENGTH] for spec in (good, bad))
            if _inside(good, axis) != _inside(bad, axis):
                yield Change(axis, Kind.SETTING, name, note=f", from {before} to {after}")
        if fields := [it for it in _SYSTEM_FIELDS if getattr(self.good.lock, it) != getattr(self.bad.lock, it)]:
            yield Change(_SYSTEM, Kind.SETTING, "the image", note=f": its {listed(fields).replace('_', ' ')}")

    def _changed_variables(self) -> Iterator[Change]:
        return _changes(Kind.VARIABLE, _VARIABLES, *self._variables)

    @property
    def _variables(self) -> tuple[Point, Point]:
        before, after = self.inherited
        return {**before, **self.good.spec.suite.env}, {**after, **self.bad.spec.suite.env}

    def _changed_packages(self) -> Iterator[Change]:
        if self.bad.spec.interpreter:
            return
        before, after = ({name: it.title for name, it in _packages(end.lock).items()} for end in (self.good, self.bad))
        for change in _changes(Kind.PACKAGE, _PACKAGES, before, after):
            note = "The suite's tests follow its release, so they changed with it."
            yield replace(change, note=note) if change.name == self._tagged else change
        for name in _CONDA_LISTS:
            for change in _changes(
                Kind.PACKAGE, f"{name}.", getattr(self.good.lock, name), getattr(self.bad.lock, name)
            ):
                yield replace(change, note="It is a conda package, and builds between the two weren't tried.")

    def _spec_at(self, point: Point, source: Source | None) -> JobSpec:
        """The finding's job tells where it runs."""
        spec, good = self.bad.spec.model_dump(), self.good.spec.model_dump()
        for axis in _SETTINGS.keys() - point.keys():
            above, _, key = axis.rpartition(".")
            _inside(spec, above)[key] = _inside(good, axis)
        table = self.bad.spec.suite.source
        # The suite file may have followed its tests to another folder.
        if source == self.good.lock.source or (source and table and not (source.folder / table.subdir).is_dir()):
            spec["suite"]["source"] = good["suite"]["source"]
        spec["suite"]["env"] = _set(self._variables[0], point, _VARIABLES)
        unset = [name for name in self.inherited[0] if name not in spec["suite"]["env"]]
        return JobSpec.model_validate(spec | {"refresh": False, "unset": unset})

    def _packages_at(self, point: Point) -> dict[str, _Package]:
        """What the point sets, and the rest as at the baseline where the packages' requirements allow that."""
        before, after = _packages(self.good.lock), _packages(self.bad.lock)
        given = {axis.removeprefix(_PACKAGES): it for axis, it in point.items() if axis.startswith(_PACKAGES)}
        wanted = {name: it for name, it in before.items() if name not in given} | {
            name: after[name] if name in after and after[name].title == it else _Package(it)
            for name, it in given.items()
            if it is not None
        }
        if wanted in (before, after):
            return wanted
        published = [name for name, it in wanted.items() if not it.path]
        requirements = [f"{name}=={given[name]}" if name in given else name for name in published]
        earlier = published_pins(self.bad.lock) | published_pins(self.good.lock)
        resolved = resolve_wheels(requirements, self._target, self._indexes, keep=pin_lines(earlier))
        # What neither end has, though something there asks for it, was left out on purpose.
        unwanted = {name for name, it in given.items() if it is None}
        unwanted |= set(map(canonicalize_name, self.bad.spec.without_packages)) - before.keys()
        local = {name: it for name, it in wanted.items() if it.path}
        return {name: _Package(it) for name, it in resolved.items() if name not in unwanted} | local

    def _conda_at(self, point: Point, name: str) -> dict[str, str]:
        before, after = getattr(self.good.lock, name), getattr(self.bad.lock, name)
        pins = _set(before, point, f"{name}.")
        if pins not in (before, after):
            # Installing doesn't check that they fit together.
            solve_conda([line.replace("==", "=") for line in pin_lines(pins)], self._target.platform, self._indexes)
        return pins

    def _source_at(self, point: Point, versions: Mapping[str, str]) -> Source | None:
        value = point.get(SOURCE) or BASELINE
        if name := self._tagged:
            ends = {self.good.lock.packages.get(name): BASELINE, self.bad.lock.packages.get(name): CURRENT}
            if versions.get(name) not in ends:
                spec = self.bad.spec.model_copy(update={"refresh": False})
                return source_for(spec, versions, self.config.home, self.say)
            value = ends[versions.get(name)]
        if value not in (BASELINE, CURRENT):
            return self._at_commit(value)
        source = (self.good if value == BASELINE else self.bad).lock.source
        if not source or source.folder.is_dir():
            return source
        if not source.revision:
            raise Unavailable("its tests are no longer in the farm's cache, and aren't from git")
        self._history.fetch([source.revision], self.say)
        return self._checked_out(source.revision)

    @cached_property
    def _history(self) -> History:
        if history := history_of(self.bad.spec.suite, self.bad.lock.source, self.config.home):
            return history
        raise Unavailable("it isn't from git, or its checkout is gone")

    def _checked_out(self, revision: str) -> Source:
        spec, table = self.bad.spec, self.bad.spec.suite.source
        version = self.bad.lock.packages.get(canonicalize_name((table and table.package) or ""))
        try:
            return self._history.source_at(revision, spec.suite, majors_of(spec, version))
        except Unavailable:
            if self.good.spec.suite.source == table:
                raise
        return self._history.source_at(revision, self.good.spec.suite, majors_of(spec, version))

    def _at_commit(self, revision: str) -> Source:
        if revision not in self._sources:
            source, home = self._checked_out(revision), self.config.home
            if self._untracked:
                folder = freeze(_merged(self._untracked, list_files(source.folder, home)), home)
                source = source.model_copy(update={"folder": folder, "digest": folder.name})
            self._sources[revision] = source
        return self._sources[revision]

    @cached_property
    def _untracked(self) -> Files:
        """What the baseline ran with and no commit holds, such as built files and submodules. Every step gets it."""
        source = self.good.lock.source
        if not (source and source.revision and source.folder.is_dir() and self._history.has(source.revision)):
            return {}
        try:
            tracked = list_files(self._checked_out(source.revision).folder, self.config.home)
        except Unavailable:
            return {}
        return {name: it for name, it in list_files(source.folder, self.config.home).items() if name not in tracked}

    @cached_property
    def _way(self) -> Revisions | Unavailable:
        try:
            return self._revisions()
        except Unavailable as error:
            return error

    def _revisions(self) -> Revisions:
        good, bad = self.good.lock.source, self.bad.lock.source
        if not (good and bad and good.revision and bad.revision):
            files = f"; {self._differing(good, bad)}" if good and bad else ""
            raise Unavailable(f"it isn't from git at both ends{files}")
        history = self._history
        history.fetch([bad.revision], self.say)
        with suppress(Unavailable):
            history.fetch([good.revision], self.say)
        base = self._base(good, bad.revision)
        ends, before_base, after_tip = {}, "", ""
        if self._is_just(bad, bad.revision):
            ends[bad.revision] = CURRENT
        else:
            files = self._differing(self._at_commit(bad.revision), bad)
            after_tip = f"The cause is in uncommitted changes, or in files that git doesn't track: {files}."
        if base != good.revision:
            before_base = (
                f"The history was rewritten, or the source went back or to another branch: it lacks the baseline's"
                f" commit {good.revision[:COMMIT_LENGTH]}, and the newest that both have, {base[:COMMIT_LENGTH]},"
                " shows the finding already."
            )
        elif self._is_just(good, base):
            ends[base] = BASELINE
        else:
            files = self._differing(good, self._at_commit(base))
            before_base = f"The baseline ran with uncommitted changes, and its commit alone shows the finding: {files}."
        return Revisions(history, base, bad.revision, ends, before_base, after_tip)

    def _base(self, good: Source, tip: str) -> str:
        """Where the baseline's commit is gone, the job's record of its ancestors may still lead to one that isn't."""
        history, revision = self._history, str(good.revision)
        if history.has(revision) and (fork := history.fork_of(revision, tip)):
            return fork
        for ancestor in good.checkout.commits if good.checkout else ():
            if history.is_ancestor(ancestor, tip):
                return history.commit(ancestor).id
        why = "the checkout is shallow; `git fetch --unshallow` there" if history.is_shallow() else "it was rewritten"
        raise Unavailable(f"its history doesn't lead back to {revision[:COMMIT_LENGTH]}, because {why}")

    def _is_just(self, source: Source, revision: str) -> bool:
        return not source.folder.is_dir() or self._at_commit(revision).digest == source.digest

    def _differing(self, one: Source, other: Source) -> str:
        if not (one.folder.is_dir() and other.folder.is_dir()):
            return "its files are no longer in the cache"
        first, second = (
            {name: it.is_dir() or file_digest(it) for name, it in list_files(source.folder, self.config.home).items()}
            for source in (one, other)
        )
        names = sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name))
        return f"{listed(names) or 'the modes of files'} changed"


def _packages(lock: Lock) -> dict[str, _Package]:
    def place(path: Path | None) -> Path | None:
        root = lock.source.folder.resolve() if lock.source else None
        return path.resolve().relative_to(root) if path and root and path.resolve().is_relative_to(root) else path

    names = sorted(lock.packages.keys() | lock.local.keys())
    return {name: _Package(lock.packages.get(name), place(lock.local.get(name))) for name in names}


def _changes(
    kind: Kind, prefix: str, before: Mapping[str, str | None], after: Mapping[str, str | None]
) -> Iterator[Change]:
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield Change(prefix + name, kind, name, before.get(name), after.get(name))


def _set(values: Mapping[str, str | None], point: Point, prefix: str) -> dict[str, str]:
    given = {axis.removeprefix(prefix): it for axis, it in point.items() if axis.startswith(prefix)}
    return {name: it for name, it in {**values, **given}.items() if it is not None}


def _inside(dump: Any, path: str) -> Any:
    for key in filter(None, path.split(".")):
        dump = dump[key]
    return dump


def _merged(untracked: Files, tracked: Files) -> Files:
    """The commit wins where a name is a file on one side and a folder on the other."""
    folders = {str(parent) for name in tracked for parent in Path(name).parents}
    files = {name for name, path in tracked.items() if not path.is_dir()}
    kept = {
        name: path
        for name, path in untracked.items()
        if name not in folders and files.isdisjoint(map(str, Path(name).parents))
    }
    filled = {str(parent) for name in kept for parent in Path(name).parents}
    return kept | {name: path for name, path in tracked.items() if name.rstrip("/") not in filled}
