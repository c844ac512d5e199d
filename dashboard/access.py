"""Who may do what: the token and the host names, and the dependencies through which routes reach the farm."""

import hmac
import ipaddress
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Path, Request
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from orchestrator.service.farm import Farm, recover
from orchestrator.service.remote.launcher import Launcher

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")


@dataclass(frozen=True)
class Access:
    token: str | None = None
    on_loopback: bool = True
    allowed_hosts: frozenset[str] = frozenset()
    """The names under which a proxy or a published port offers the server."""
    public_host: str | None = None
    """The name in the links that notifications carry."""

    def has_token(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if not self.token or scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode(errors="surrogateescape"))

    def answers_to(self, headers: Headers) -> bool:
        """Another site can point its own name at this machine, but can't make a browser send any other."""
        if not self.on_loopback and not self.allowed_hosts:
            return True
        name = host_name(headers.get("host", "localhost"))
        is_known = _is_localhost(name) or _is_address(name) or name in (self.public_host, *self.allowed_hosts)
        return is_known or self.has_token(headers)

    def shows_raw(self, headers: Headers) -> bool:
        """Reports, logs and tracebacks can hold secrets. Any sign of a proxy counts as being off loopback."""
        proxied = self.allowed_hosts or any(header in headers for header in _PROXY_HEADERS)
        is_local = self.on_loopback and not proxied and is_loopback(host_name(headers.get("host", "localhost")))
        return is_local or self.has_token(headers)


def host_name(host: str) -> str:
    """Of a URL or a Host header. Empty where it has none."""
    try:
        return (urlsplit(host if "://" in host else f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def is_loopback(name: str) -> bool:
    return _is_localhost(name) or (_is_address(name) and ipaddress.ip_address(name).is_loopback)


def _is_localhost(name: str) -> bool:
    return name == "localhost" or name.endswith(".localhost")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def needs_token(access: Access, what: str) -> HTTPException:
    if not access.token:
        return HTTPException(403, f"{what} needs a token, and this server has none; start it with FARM_TOKEN set")
    detail = f"{what} needs the header `Authorization: Bearer TOKEN`, with this server's FARM_TOKEN"
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


@dataclass(frozen=True)
class Site:
    farm: Farm
    access: Access
    launcher: Launcher
    is_demo: bool = False


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _farm(request: Request) -> Farm:
    farm = site_of(request).farm
    recover(farm)
    return farm


def _shows_raw(request: Request) -> bool:
    return site_of(request).access.shows_raw(request.headers)


TheFarm = Annotated[Farm, Depends(_farm)]
ShowsRaw = Annotated[bool, Depends(_shows_raw)]
RunName = Annotated[str, Path(description="An id or a label.")]
Number = Annotated[int, Path(ge=1, lt=2**63)]
