"""The hosts that farm.toml describes, each behind its backend."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from orchestrator.backends.protocol import Backend, open_hosts
from orchestrator.backends.registry import BACKENDS
from orchestrator.config.settings import Config
from orchestrator.model.errors import HostLost
from orchestrator.model.hosts import Host
from orchestrator.plan.matrix import Pool

T = TypeVar("T")
SURVEY_HOLDS_SECONDS = 30
"""Long enough to spare a run a second look after planning, short enough for a server that lives for months."""


def in_background(work: Callable[[], T]) -> Future[T]:
    """An executor would make Ctrl-C wait for a build of several minutes, or for a host that hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Fleet:
    """Keeps one backend object and one survey for each host."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._backends: dict[str, dict[str, Backend]] = {}
        self._surveys: dict[tuple[str, str], tuple[float, Host]] = {}
        self._pools: dict[tuple[str, frozenset[str]], Pool] | None = None

    def hosts_of(self, backend: str) -> dict[str, Backend]:
        if backend not in self._backends:
            # Where two threads get here at once, both must go on with the same objects.
            self._backends.setdefault(backend, open_hosts(backend, self._config))
        return self._backends[backend]

    def backend(self, backend: str, host: str) -> Backend:
        if host not in self.hosts_of(backend):
            raise HostLost(f"host {host} isn't in farm.toml; name the file that has it with --config")
        return self.hosts_of(backend)[host]

    def survey(self, backend: str, host: str, *, afresh: bool = False) -> Host:
        taken, survey = self._surveys.get((backend, host), (0, None))
        if afresh or not survey or time.monotonic() > taken + SURVEY_HOLDS_SECONDS:
            self._surveys.pop((backend, host), None)
            survey = self._completed(backend, self.backend(backend, host).survey())
            self._surveys[backend, host] = time.monotonic(), survey
        return survey

    @contextmanager
    def one_look(self) -> Iterator[None]:
        """Within it a silent host is waited for once, and not for each row of a sweep."""
        outer, self._pools = self._pools, {} if self._pools is None else self._pools
        try:
            yield
        finally:
            self._pools = outer

    def pool(self, backend: str, only: Collection[str] = ()) -> Pool:
        pools, key = {} if self._pools is None else self._pools, (backend, frozenset(only))
        if key not in pools:
            pools[key] = self._survey_pool(backend, only)
        return pools[key]

    def _completed(self, backend: str, survey: Host) -> Host:
        """With what the registry and farm.toml say of the host."""
        is_cluster = BACKENDS[backend].is_cluster
        tables = [table for table in self._config.settings.host if table.name == survey.name and not is_cluster]
        given = [label for table in tables for label in table.labels]
        share = all(table.share for table in tables)
        labels = tuple(dict.fromkeys([*survey.labels, *given]))
        return survey.model_copy(update={"labels": labels, "share": share, "is_cluster": is_cluster})

    def _survey_pool(self, backend: str, only: Collection[str]) -> Pool:
        names = [name for name in self.hosts_of(backend) if not only or name in only]
        surveys = {name: in_background(partial(self.survey, backend, name)) for name in names}
        hosts, down = [], {}
        for name, survey in surveys.items():
            try:
                hosts.append(survey.result())
            except HostLost as error:
                down[name] = str(error)
        return Pool(backend, hosts, down)
