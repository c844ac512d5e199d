"""How the server is reached, and the dependencies through which routes reach the farm."""

import ipaddress
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Path, Request
from starlette.datastructures import Headers

from orchestrator.config.proxy import Proxy
from orchestrator.service.farm import Farm, recover
from orchestrator.service.remote.launcher import Launcher

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")


@dataclass(frozen=True)
class Access:
    token: str | None = None
    """FARM_TOKEN."""
    on_loopback: bool = True
    allowed_hosts: frozenset[str] = frozenset()
    """The names under which a proxy or a published port offers the server."""
    public_host: str | None = None
    """The name in the links that notifications carry."""
    proxy: Proxy | None = None

    def answers_to(self, headers: Headers) -> bool:
        """Another site can point its own name at this machine, but can't make a browser send any other."""
        if not self.on_loopback and not self.allowed_hosts:
            return True
        name = host_name(headers.get("host", "localhost"))
        return _is_localhost(name) or _is_address(name) or name in (self.public_host, *self.allowed_hosts)

    def is_local(self, headers: Headers) -> bool:
        """The request comes from this machine's own user. Any sign of a proxy counts as being off loopback."""
        proxied = self.proxy or self.allowed_hosts or any(header in headers for header in _PROXY_HEADERS)
        return self.on_loopback and not proxied and is_loopback(host_name(headers.get("host", "localhost")))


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


TheFarm = Annotated[Farm, Depends(_farm)]
RunName = Annotated[str, Path(description="An id or a label.")]
Number = Annotated[int, Path(ge=1, lt=2**63)]
