"""The [proxy] table: a proxy that signs people in, and the roles of those whom it names."""

import ipaddress
from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.config.choices import Words
from orchestrator.model.access import Role
from orchestrator.model.names import matches
from orchestrator.model.value import Value


def _networks(addresses: tuple[str, ...]) -> tuple[str, ...]:
    if not addresses:
        raise ValueError('give the address from which the proxy connects, such as "127.0.0.1"')
    for address in addresses:
        try:
            network = ipaddress.ip_network(address)
        except ValueError:
            raise ValueError(f'{address!r:.80} is no IP address or network, such as "10.0.0.0/28"') from None
        if network.prefixlen == 0:
            raise ValueError(f"{address} would let anyone name any user; give the proxy's own address")
    return addresses


def _header_name(name: str) -> str:
    if not (name.isascii() and name.replace("-", "").replace("_", "").isalnum()):
        raise ValueError(f'{name!r:.80} is no name of a header, such as "X-Forwarded-User"')
    return name


class Proxy(Value):
    address: Annotated[Words, AfterValidator(_networks)]
    user_header: Annotated[str, AfterValidator(_header_name)]
    roles: dict[Role, Words] = Field(default_factory=dict)
    """The users who have each. Only `*` is special."""

    def connects_from(self, peer: str) -> bool:
        try:
            address = ipaddress.ip_address(peer)
        except ValueError:
            return False
        return any(address in ipaddress.ip_network(network) for network in self.address)

    def roles_of(self, user: str) -> frozenset[Role]:
        return frozenset(role for role, users in self.roles.items() if any(matches(it, user) for it in users))
