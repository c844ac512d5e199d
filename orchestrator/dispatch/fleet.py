"""The hosts that farm.toml describes, each behind its backend."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from orchestrator.backends.engines import ENGINES
from orchestrator.backends.protocol import Backend
from orchestrator.config.settings import Config
from orchestrator.model.errors import HostLost
from orchestrator.model.host import Host
from orchestrator.plan.matrix import Pool


class Fleet:
    """Keeps one backend object and one survey for each host."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._backends: dict[str, dict[str, Backend]] = {}
        self._surveys: dict[tuple[str, str], Host] = {}

    def hosts_of(self, backend: str) -> dict[str, Backend]:
        if backend not in self._backends:
            self._backends[backend] = ENGINES[backend].hosts(self._config)
        return self._backends[backend]

    def backend(self, backend: str, host: str) -> Backend:
        if host not in self.hosts_of(backend):
            raise HostLost(f"host {host} is no longer in farm.toml")
        return self.hosts_of(backend)[host]

    def survey(self, backend: str, host: str, *, afresh: bool = False) -> Host:
        if afresh or (backend, host) not in self._surveys:
            self._surveys[backend, host] = self.backend(backend, host).survey()
        return self._surveys[backend, host]

    def pool(self, backend: str, only: Collection[str] = ()) -> Pool:
        names = [name for name in self.hosts_of(backend) if not only or name in only]
        with ThreadPoolExecutor() as threads:
            surveys = {name: threads.submit(self.survey, backend, name) for name in names}
        hosts, down = [], {}
        for name, survey in surveys.items():
            try:
                hosts.append(survey.result())
            except HostLost as error:
                down[name] = str(error)
        return Pool(backend, hosts, down)
