"""Delivers the outbox through Apprise. No URL is ever printed, logged or stored."""

import hashlib
import logging
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from filelock import FileLock

from orchestrator.config.sweeps import Notify
from orchestrator.model.errors import Unavailable
from orchestrator.service.farm import Farm
from orchestrator.store import sweeps
from orchestrator.store.database import Connection
from orchestrator.store.sweeps import Message, Waiting

if TYPE_CHECKING:
    from apprise import Apprise

_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True, repr=False)
class _Receiver:
    name: str
    template: str

    @property
    def mark(self) -> str:
        """Survives a reordering of the URLs, and is too short to give away a password in one."""
        return hashlib.sha256(self.template.encode()).hexdigest()[:6]


def post(connection: Connection, notify: Notify, message: Message) -> None:
    """In the transaction that records the event, so that a kill loses neither or both."""
    if notify.urls:
        sweeps.add_message(connection, message)


def undelivered(farm: Farm) -> list[Waiting]:
    with farm.database.read() as connection:
        return sweeps.waiting_messages(connection)


def deliver(farm: Farm) -> list[str]:
    """Tries each waiting message once at each receiver that lacks it, and says what failed."""
    receivers = _receivers(farm.config.settings.notify)
    if not receivers or not undelivered(farm):
        return []
    with FileLock(farm.config.home.root / "outbox.lock"):
        failures = [failure for message in undelivered(farm) for failure in _deliver(farm, message, receivers)]
    return list(dict.fromkeys(failures))


def unusable_receivers(notify: Notify) -> list[str]:
    """What would fail at the end of the night, found without sending anything."""
    complaints = []
    for receiver in _receivers(notify):
        try:
            _client(receiver)
        except Unavailable as error:
            complaints.append(str(error))
    return complaints


def _receivers(notify: Notify) -> list[_Receiver]:
    return [_Receiver(f"notify.urls[{n}]", url.get_secret_value()) for n, url in enumerate(notify.urls, 1)]


def _deliver(farm: Farm, message: Waiting, receivers: list[_Receiver]) -> list[str]:
    delivered_to, failures = list(message.delivered_to), []
    for receiver in receivers:
        if receiver.mark in delivered_to:
            continue
        try:
            _send(receiver, message)
            delivered_to.append(receiver.mark)
        except Unavailable as error:
            failures.append(str(error))
        with farm.database.write() as connection:
            sweeps.record_try(connection, message.id, delivered_to, "; ".join(failures))
    if not failures:
        with farm.database.write() as connection:
            sweeps.remove_message(connection, message.id)
    return failures


def _send(receiver: _Receiver, message: Message) -> None:
    client = _client(receiver)
    # Declared as text, so that Apprise escapes it for receivers that render HTML or Markdown.
    if not client.notify(message.body, message.title, notify_type=message.tone, body_format="text"):
        service = client[0].service_name
        raise Unavailable(f"{receiver.name} ({service}) didn't take the message; `apprise -vv -b test URL` shows why")


def _client(receiver: _Receiver) -> "Apprise":
    # Apprise is slow to import, and most farms notify nobody.
    from apprise import Apprise

    # Its complaints quote parts of the URL.
    logging.getLogger("apprise").propagate = False
    for name in _VARIABLE.findall(receiver.template):
        if not os.environ.get(name):
            raise Unavailable(f"{receiver.name} needs the variable {name}, which isn't set")
    client = Apprise()
    if not client.add([_VARIABLE.sub(lambda found: os.environ[found[1]], receiver.template).strip()]):
        raise Unavailable(f"{receiver.name} isn't a URL that Apprise knows; `apprise --details` lists their forms")
    return client
