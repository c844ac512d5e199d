"""Fetches a suite's tests from git, at the revision of the installed version."""

import re
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from packaging.utils import canonicalize_name

from orchestrator.config.folders import Home
from orchestrator.environments.cache import digest, exclusive, write_whole
from orchestrator.environments.sources.git import NoAnswer, git, release_of
from orchestrator.environments.sources.package_folders import check_test_target, find_folder
from orchestrator.environments.sources.snapshots import freeze, freeze_for_job, list_files
from orchestrator.environments.tools import redact
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import JobSpec, Source
from orchestrator.model.suite import SourceTable

_ANSWER_SECONDS = 20
_FETCH_SECONDS = 900
_SILENCE_SECONDS = 60

_silent_until: dict[str, float] = {}
"""By URL. Behind a firewall that drops packets, only a run's first job waits for an answer."""


class RemoteRef(NamedTuple):
    name: str
    """In full, so that git can't take another ref of that name."""
    commit: str


def needs_version(spec: JobSpec) -> bool:
    table = spec.suite.source
    return bool(spec.source is None and table and table.git and "{version}" in (table.ref or ""))


def source_for(spec: JobSpec, packages: Mapping[str, str], home: Home, say: Callable[[str], None]) -> Source | None:
    if source := _source(spec, packages, home, say):
        check_test_target(source.folder, spec.suite, spec.pytest_args)
    return source


def _source(spec: JobSpec, packages: Mapping[str, str], home: Home, say: Callable[[str], None]) -> Source | None:
    table = spec.suite.source
    if spec.source or not table or not table.git:
        return spec.source
    version = packages.get(canonicalize_name(table.package or ""))
    try:
        ref = _ref(table, version)
        fetched = _checkout(table.git, ref, home, say, release=needs_version(spec), refresh=spec.refresh)
    except Unavailable as error:
        hint = f"give a local checkout with --source {spec.suite.name}=PATH"
        raise Unavailable(f"no tests from {redact(table.git)}: {error}; {hint}") from error
    try:
        found = find_folder(fetched.folder, spec.suite, majors_of(spec, version))
    except Unavailable as error:
        raise Unavailable(f"{ref} of {redact(table.git)} {error}") from error
    frozen = fetched.folder
    if table.support or PurePath(found.path) != PurePath(table.subdir):
        frozen = freeze_for_job(fetched.folder, found, table, home)
    release = version if needs_version(spec) else table.package and release_of(fetched.folder, found, table, None)
    return Source(folder=frozen, digest=frozen.name, revision=fetched.revision, release=release)


def majors_of(spec: JobSpec, version: str | None) -> list[str]:
    """The CUDA majors that a job may be for. The bindings' `version` starts with theirs, and outranks the toolkit."""
    return [major for major in (version and version.partition(".")[0], spec.environment.cuda_major) if major]


def _ref(table: SourceTable, version: str | None) -> str:
    ref = table.ref or "HEAD"
    if "{version}" not in ref:
        return ref
    if version is None:
        raise Unavailable(f"{table.package} isn't installed, so the revision of its tests is unknown")
    return table.releases.get(version) or ref.replace("{version}", version)


def _checkout(url: str, ref: str, home: Home, say: Callable[[str], None], *, release: bool, refresh: bool) -> Source:
    """A release's tag is taken to stay where it is, so that a cached one needs no network. A branch is asked anew."""
    record = home.cache / "checkouts" / f"{digest(url, ref)}.json"
    with exclusive(record):
        known = Source.model_validate_json(record.read_bytes()) if record.exists() else None
        if known and not known.folder.is_dir():
            known = None
        if known and (known.revision == ref or (release and not refresh)):
            return known
        remote = advertised(url, ref, record.parent, release=release)
        if not (known and known.revision == remote.commit):
            say(f"fetching {ref} from {redact(url)}")
            known = _fetch(url, remote.name, record.parent, home)
            write_whole(record, known.model_dump_json())
        return known


def advertised(url: str, ref: str, folder: Path, *, release: bool = False) -> RemoteRef:
    """Of a branch and a tag of one name, a release is the tag, and any other ref the branch.

    Also the quick test of whether the remote can be reached at all.
    """
    if time.monotonic() < _silent_until.get(url, 0):
        raise Unavailable(f"git got no answer in {_ANSWER_SECONDS} s")
    try:
        listing = git(folder, "ls-remote", "--", url, ref, f"{ref}^{{}}", seconds=_ANSWER_SECONDS)
    except NoAnswer:
        _silent_until[url] = time.monotonic() + _SILENCE_SECONDS
        raise
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return RemoteRef(ref, ref)
    # The listing has every ref whose name ends like this one.
    commits = {name: commit for commit, _, name in (line.partition("\t") for line in listing.splitlines())}
    kinds = ("refs/tags/", "refs/heads/") if release else ("refs/heads/", "refs/tags/")
    for name in (prefix + ref for prefix in ("", "refs/", *kinds, "refs/remotes/")):
        if name in commits:
            return RemoteRef(name, commits.get(f"{name}^{{}}", commits[name]))
    raise Unavailable(f"it has no branch or tag {ref} (source.ref)")


def _fetch(url: str, ref: str, folder: Path, home: Home) -> Source:
    with tempfile.TemporaryDirectory(dir=folder, prefix=".fetching-") as scratch:
        clone = Path(scratch)
        git(clone, "init", "--quiet")
        git(clone, "fetch", "--quiet", "--depth=1", "--", url, ref, seconds=_FETCH_SECONDS)
        git(clone, "checkout", "--quiet", "FETCH_HEAD", seconds=_FETCH_SECONDS)
        frozen = freeze(list_files(clone, home), home)
        return Source(folder=frozen, digest=frozen.name, revision=git(clone, "rev-parse", "HEAD"))
