"""Solves or installs conda packages with py-rattler: one JSON request on standard input, one answer on output.

A process of its own takes the proxy and the CA from its variables, and gives back the memory that an index takes.
"""

import asyncio
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import rattler

# What the oldest supported system offers, so that a lock doesn't depend on the machine that made it.
_LINUX = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}
_SYSTEMS = {"linux": _LINUX, "win": {"__win": "10"}, "osx": {"__unix": "0", "__osx": "11"}}


async def _solve(request: dict[str, Any], gateway: rattler.Gateway) -> dict[str, str]:
    system = _SYSTEMS[request["platform"].partition("-")[0]]
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in system.items()
    ]
    platforms = [rattler.Subdir(request["platform"]), rattler.Subdir("noarch")]
    channels = [request["channel"]]
    # The solver's own account of a missing version runs to many lines, and doesn't say what there is instead.
    specs = [rattler.MatchSpec(spec) for spec in request["specs"]]
    names = [re.split(r"[\s=<>!~\[]", spec.rpartition("::")[2])[0].lower() for spec in request["specs"]]
    listing = await gateway.query(channels, platforms, names, recursive=False)
    for name, spec in zip(names, specs, strict=True):
        offered = [record for records in listing for record in records if record.name.normalized == name]
        if offered and not any(map(spec.matches, offered)):
            versions = dict.fromkeys(str(version) for version in sorted(record.version for record in offered))
            raise LookupError(f"the channel has no {spec}; its newest are {', '.join(list(versions)[-12:])}")
    records = await rattler.solve(channels, specs, gateway, platforms, virtual_packages=virtual)
    return {record.name.normalized: _pin(record) for record in records}


async def _install(request: dict[str, Any], gateway: rattler.Gateway, client: rattler.Client) -> dict[str, str]:
    pins: dict[str, str] = request["pins"]
    listing = await gateway.query([request["channel"]], [request["platform"], "noarch"], list(pins), recursive=False)
    offered = {(record.name.normalized, _pin(record)): record for records in listing for record in records}
    if gone := [f"{name}={pin}" for name, pin in pins.items() if (name, pin) not in offered]:
        raise LookupError(f"the channel no longer has {', '.join(gone)}")
    await rattler.install(
        [offered[pin] for pin in pins.items()],
        request["prefix"],
        cache_dir=Path(request["cache"], "packages"),
        platform=rattler.Subdir(request["platform"]),
        show_progress=False,
        client=client,
        alternative_target_prefix=request["destination"],
    )
    # rattler records where each package came from, and a mirror's address may hold a password.
    for path in Path(request["prefix"], "conda-meta").glob("*.json"):
        record = json.loads(path.read_bytes())
        record |= {"url": f"file:///{record['fn']}", "channel": "conda-forge"}
        path.write_text(json.dumps(record), encoding="utf-8")
    return pins


def _pin(record: rattler.RepoDataRecord) -> str:
    return f"{record.version}={record.build}"


def main() -> None:
    request = json.load(sys.stdin)
    request["platform"] = request["platform"] or str(rattler.Subdir.current())
    status = 0
    try:
        client = rattler.Client.default_client()
        gateway = rattler.Gateway(cache_dir=Path(request["cache"], "index"), client=client)
        work = _install(request, gateway, client) if "pins" in request else _solve(request, gateway)
        print(json.dumps(asyncio.run(work)), flush=True)
    except Exception as error:  # rattler's errors have no base class of their own.
        print(error, file=sys.stderr, flush=True)
        status = 1
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(status)


if __name__ == "__main__":
    main()
