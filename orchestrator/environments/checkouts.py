"""Fetches a suite's tests from git, at the revision of the installed version."""

import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from orchestrator.config.home import Home
from orchestrator.environments.cache import digest, exclusive, write_whole
from orchestrator.environments.frozen import freeze, list_files
from orchestrator.environments.git import git
from orchestrator.environments.redaction import redact
from orchestrator.environments.sources import support_files
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import JobSpec
from orchestrator.model.lock import Source
from orchestrator.model.suite import SourceTable

_ANSWER_SECONDS = 20
_FETCH_SECONDS = 900


def needs_version(spec: JobSpec) -> bool:
    table = spec.suite.source
    return bool(spec.source is None and table and table.git and "{version}" in (table.ref or ""))


def source_for(spec: JobSpec, packages: Mapping[str, str], home: Home, say: Callable[[str], None]) -> Source | None:
    table = spec.suite.source
    if spec.source or not table or not table.git:
        return spec.source
    try:
        return _checkout(table, _ref(table, packages), home, say, fixed=needs_version(spec) and not spec.refresh)
    except Unavailable as error:
        hint = f"give a local checkout with --source {spec.suite.name}=PATH"
        raise Unavailable(f"no tests from {redact(table.git)}: {error}; {hint}") from error


def _ref(table: SourceTable, packages: Mapping[str, str]) -> str:
    ref = table.ref or "HEAD"
    if "{version}" not in ref or not table.package:
        return ref
    version = packages.get(canonicalize_name(table.package))
    if version is None:
        raise Unavailable(f"{table.package} isn't installed, so the revision of its tests is unknown")
    return table.releases.get(version) or ref.replace("{version}", version)


def _checkout(table: SourceTable, ref: str, home: Home, say: Callable[[str], None], *, fixed: bool) -> Source:
    """A release's tag is taken to stay where it is, so that a cached one needs no network. A branch is asked anew."""
    url = table.git or ""
    record = home.cache / "checkouts" / f"{digest(url, ref)}.json"
    with exclusive(record):
        known = Source.model_validate_json(record.read_bytes()) if record.exists() else None
        if known and not known.folder.is_dir():
            known = None
        if not (known and (fixed or known.revision == ref)):
            commits = advertised(url, ref, record.parent)
            if not (known and known.revision in commits):
                say(f"fetching {ref} from {redact(url)}")
                known = _fetch(url, ref, record.parent, home)
                write_whole(record, known.model_dump_json())
    if not (known.folder / table.subdir).is_dir():
        raise Unavailable(f"{ref} has no folder {table.subdir}")
    if not table.support:
        return known
    frozen = freeze(list_files(known.folder, home) | support_files(table, home), home)
    return Source(folder=frozen, digest=frozen.name, revision=known.revision)


def advertised(url: str, ref: str, folder: Path) -> list[str]:
    """Also the quick test of whether the remote can be reached at all."""
    listing = git(folder, "ls-remote", "--", url, ref, f"{ref}^{{}}", seconds=_ANSWER_SECONDS)
    if not listing and not re.fullmatch(r"[0-9a-f]{40}", ref):
        raise Unavailable(f"it has no branch or tag {ref}")
    return [line.split()[0] for line in listing.splitlines()]


def _fetch(url: str, ref: str, folder: Path, home: Home) -> Source:
    with tempfile.TemporaryDirectory(dir=folder, prefix=".fetching-") as scratch:
        clone = Path(scratch)
        git(clone, "init", "--quiet")
        git(clone, "fetch", "--quiet", "--depth=1", "--", url, ref, seconds=_FETCH_SECONDS)
        git(clone, "checkout", "--quiet", "FETCH_HEAD", seconds=_FETCH_SECONDS)
        frozen = freeze(list_files(clone, home), home)
        return Source(folder=frozen, digest=frozen.name, revision=git(clone, "rev-parse", "HEAD"))
