"""Who may do what: the token, the host names that the server answers to, and who sees raw output."""

import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers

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
