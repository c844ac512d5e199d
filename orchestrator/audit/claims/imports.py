"""Reads the reasons that tools write about imports: pytest's `importorskip`, and lists of missing packages."""

import re

from orchestrator.audit.claims.bounds import parse_version
from orchestrator.audit.claims.kinds.packages import package, package_version
from orchestrator.audit.claims.logic import Claim, any_of, irrefutable, negate

_FAILED = re.compile(r"could not import '(?P<name>[\w.]+)'(?::(?P<error>.*))?", re.DOTALL)
_NO_MODULE = re.compile(r"No module named '(?P<name>[\w.]+)'")
_NATIVE_ERROR = re.compile(r"shared object|DLL load|\.so\b|driver", re.IGNORECASE)
_TOO_OLD = re.compile(r"module '(?P<name>[\w.]+)' has __version__ (?P<found>\S+), required is: '(?P<minimum>[^']+)'")
_LISTED = re.compile(
    r"(?:.* )?missing (?:required |optional )?(?:package|module|dependenc)\w*(?: requirements?)?: "
    r"(?P<names>[\w.-]+(?:, [\w.-]+)*)",
    re.IGNORECASE,
)


def read_import(reason: str) -> Claim | None:
    if failed := _FAILED.fullmatch(reason):
        return _failed_import(failed["name"], failed["error"] or "")
    if (old := _TOO_OLD.fullmatch(reason)) and (minimum := parse_version(old["minimum"])):
        claim = negate(package_version(old["name"], ">=", minimum).required)
        # pytest also skips where a module has no version, and ranks a pre-release below its release.
        return claim if re.fullmatch(r"'[\d.]+(?:\+\w+)?'", old["found"]) else irrefutable(claim)
    if listed := _LISTED.fullmatch(reason):
        return any_of(negate(package(name)) for name in listed["names"].split(", "))
    return None


def _failed_import(name: str, error: str) -> Claim:
    absent = negate(package(name))
    if (missing := _NO_MODULE.search(error)) and missing["name"].partition(".")[0] != name.partition(".")[0]:
        return negate(package(missing["name"]))
    # An installed package may rightly fail to load where a driver or a system library is missing.
    return irrefutable(absent) if _NATIVE_ERROR.search(error) else absent
