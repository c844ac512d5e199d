"""Finds what is being tested, in git and in the variables of GitHub Actions and GitLab CI, and writes it down."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..journal import DefinitionsRecord, HistoryRecord, OriginRecord, RecordWriter
from .definitions import read_definitions
from .git import ask, head_of, is_dirty, parents_of, read_checkout, read_log

GITLAB = "gitlab"
MAX_FILES = 50_000
MAX_CODEOWNERS_BYTES = 3 * 2**20
"""GitHub's own limit."""

_HOST = r"(?P<host>[a-z0-9][a-z0-9.-]*)"
_PATH = r"(?P<path>[\w.~%+/-]+?)(?:\.git)?/*(?:[?#].*)?"
_REMOTES = (
    re.compile(rf"(?P<scheme>https?)://(?:.*@)?{_HOST}(?P<port>:\d+)?/{_PATH}", re.IGNORECASE),
    re.compile(rf"(?:ssh|git|git\+ssh)://(?:.*@)?{_HOST}(?::\d+)?/{_PATH}", re.IGNORECASE),
    re.compile(rf"(?:[^/@]*@)?{_HOST}:/?(?!/){_PATH}", re.IGNORECASE),
)
_ON_GITHUB = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS")
_ON_GITLAB = ("CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS")


def append_source(file: str, start: str, source: str, *, installed: bool) -> None:
    """`start` is pytest's rootdir, and `installed` says that the tests may lie elsewhere. The quickest comes first."""
    records, folder, root = RecordWriter(Path(file)), Path(start), Path(source)
    in_git = origin_in_git(folder, root)
    origin = with_ci(in_git, os.environ, parents_of(root, "HEAD") if in_git.commit else ())
    records.write(origin)
    if in_git.commit:
        records.write(read_checkout(folder))
        top = Path(ask(root, "rev-parse", "--show-toplevel") or root)
        records.write(HistoryRecord(read_log(root, "HEAD"), read_codeowners(top, origin.forge)))
    if (in_git.commit or not installed) and (found := read_definitions(folder, root, MAX_FILES)):
        records.write(DefinitionsRecord(found))


def origin_in_git(folder: Path, root: Path) -> OriginRecord:
    """`folder` is the one in which pytest runs, in the source at `root`."""
    if not (commit := head_of(root)):
        return OriginRecord(folder=folder.relative_to(root).as_posix())
    repository = web_address(ask(root, "ls-remote", "--get-url") or "")
    prefix = (ask(folder, "rev-parse", "--show-prefix") or ".").rstrip("/")
    return OriginRecord(commit, is_dirty(root), repository=repository, forge=forge_of(repository), folder=prefix)


def with_ci(found: OriginRecord, variables: Mapping[str, str], parents: tuple[str, ...]) -> OriginRecord:
    """Git knows best what was tested: a job may check out another commit than its own, or another repository."""
    ci = _github(variables) or _gitlab(variables)
    if ci is None:
        return found
    if found.commit in (None, ci.commit):
        # Under pull_request_target the job's commit is the base branch's, and merges nothing.
        is_merge = ci.head in parents[1:] if found.commit else ci.head != ci.commit
        return replace(ci, head=ci.head if is_merge else None, dirty=found.dirty, folder=found.folder)
    forge = ci.forge if found.repository == ci.repository else found.forge
    return replace(found, url=ci.url, forge=forge, head=ci.head if ci.head in parents[1:] else None)


def web_address(remote: str) -> str | None:
    """A repository's page, from the URL that git uses for it. It is made anew, so no user or password gets in."""
    found = next(filter(None, (form.fullmatch(remote) for form in _REMOTES)), None)
    parts = found.groupdict() if found else {}
    # Without a scheme, a name without a dot is a drive or an alias in the user's SSH settings.
    if not parts or not (parts.get("scheme") or "." in parts["host"]):
        return None
    return f"{parts.get('scheme', 'https').lower()}://{parts['host'].lower()}{parts.get('port') or ''}/{parts['path']}"


def forge_of(repository: str | None) -> str | None:
    host = repository.split("/")[2] if repository else ""
    return next((name for name in ("github", GITLAB, "bitbucket") if name in host), None)


def read_codeowners(top: Path, forge: str | None) -> tuple[str, str] | None:
    """The place and the text of the file that the forge would use."""
    for place in (*_ON_GITLAB, *_ON_GITHUB) if forge == GITLAB else (*_ON_GITHUB, *_ON_GITLAB):
        path = top / place
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= MAX_CODEOWNERS_BYTES:
            return place, path.read_text(encoding="utf-8-sig", errors="replace")
    return None


def _github(variables: Mapping[str, str]) -> OriginRecord | None:
    if not variables.get("GITHUB_ACTIONS"):
        return None
    repository = web_address(f"{variables.get('GITHUB_SERVER_URL')}/{variables.get('GITHUB_REPOSITORY', '')}")
    run, attempt = variables.get("GITHUB_RUN_ID"), variables.get("GITHUB_RUN_ATTEMPT")
    # Without the attempt, the link would lead to whichever is the latest.
    url = f"{repository}/actions/runs/{run}{f'/attempts/{attempt}' if attempt else ''}" if repository and run else None
    head = None
    if variables.get("GITHUB_REF", "").startswith("refs/pull/"):
        head = _pull_request_head(variables.get("GITHUB_EVENT_PATH", ""))
    return OriginRecord(variables.get("GITHUB_SHA"), head=head, repository=repository, forge="github", url=url)


def _pull_request_head(event_file: str) -> str | None:
    try:
        return str(json.loads(Path(event_file).read_bytes())["pull_request"]["head"]["sha"])
    except (OSError, ValueError, LookupError, TypeError):
        return None  # a container may have the variable without the file


def _gitlab(variables: Mapping[str, str]) -> OriginRecord | None:
    if not variables.get("GITLAB_CI"):
        return None
    return OriginRecord(
        variables.get("CI_COMMIT_SHA"),
        head=variables.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or None,  # only for merged results
        repository=web_address(variables.get("CI_PROJECT_URL", "")),
        forge=GITLAB,
        url=variables.get("CI_JOB_URL"),
    )
