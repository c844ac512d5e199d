"""The hosts and the queue, from the database alone: so they show other processes' runs, and no host is asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from orchestrator.model.hosts import Gpu, Host, HostRecord, Wait
from orchestrator.model.job import ACTIVE, JobSpec, Status
from orchestrator.model.records import AttemptRecord, Job, Run, RunKind
from orchestrator.plan.forecast import UNKNOWN, Running, Waiting, can_take, forecast, seconds_left
from orchestrator.plan.load import Hold, Load
from orchestrator.service.admin.hosts import Health, recorded_health
from orchestrator.service.farm import Farm
from orchestrator.service.views.parts import JobBrief, RunBrief, View, job_briefs
from orchestrator.store import attempts, hosts, jobs, runs, shards
from orchestrator.store.database import Connection


@dataclass(frozen=True)
class LiveAttempt:
    job: JobBrief
    attempt: int
    since: datetime
    collected: int | None
    """How many tests its whole job has."""
    lost: bool
    """It was given up, and keeps its GPUs until the host confirms that it is dead."""
    ends_at: datetime | None
    """Of its whole job; null where that is unknown."""


@dataclass(frozen=True)
class GpuUse:
    gpu: Gpu
    holder: LiveAttempt | None
    partner: LiveAttempt | None
    """The attempt that shares it with `holder`."""


@dataclass(frozen=True)
class HostUse:
    name: str
    backend: str
    health: Health
    """As recorded, so never `down`."""
    detail: str
    platform: str | None
    cores: int | None
    cores_in_use: int
    driver: str | None
    is_cluster: bool
    gpus: list[GpuUse]
    """None of a cluster's, which shares them out itself."""
    others: list[LiveAttempt]
    """Those that hold none of `gpus`."""


@dataclass(frozen=True)
class QueuedJob:
    job: JobBrief
    why: str
    ends_at: datetime | None


@dataclass(frozen=True)
class ActiveRun:
    run: RunBrief
    running: int
    queued: int
    ended: int
    ends_at: datetime | None
    why_unknown: str | None


@dataclass(frozen=True)
class HostsView(View):
    runs: list[ActiveRun]
    hosts: list[HostUse]
    unseen: list[str]
    """Hosts of farm.toml that no run and no `farm hosts` has reached yet."""
    queue: list[QueuedJob]
    """Roughly in the order of their turns."""


@dataclass(frozen=True)
class _Active:
    run: Run
    job: Job
    spec: JobSpec
    live: list[AttemptRecord]
    waiting: int
    """How many of its shards."""
    is_locked: bool
    usual: float | None
    """The seconds that the attempts of its last full job took together."""
    spent: float

    @property
    def share(self) -> float:
        """Of the time that is left, for each part."""
        parts = max(len(self.live) + self.waiting, 1)
        return UNKNOWN if self.usual is None else seconds_left(self.usual, self.spent) / parts


def hosts_view(farm: Farm) -> HostsView:
    now = datetime.now(UTC)
    with farm.database.read() as connection:
        records, line = hosts.list_hosts(connection), hosts.waiting_line(connection)
        owned = {run.id: (run, jobs.jobs_of(connection, run.id)) for run in runs.owned_runs(connection)}
        every = (_active(connection, run, job, now) for run, its in owned.values() for job in its)
        active = sorted(filter(None, every), key=lambda it: (it.run.kind is RunKind.SWEEP, it.run.id, -it.share))
        holders = attempts.lease_holders(connection)
        shown = {it.job.id: it.job for it in active} | {
            it.job_id: jobs.get_job(connection, it.job_id) for it in holders
        }
        briefs = {brief.id: brief for brief in job_briefs(connection, list(shown.values()))}
    in_service = [it.survey for it in records if it.survey and recorded_health(it)[0] is Health.READY]
    ends = _ends(in_service, active, holders)

    def at(seconds: float) -> datetime | None:
        return now + timedelta(seconds=seconds) if seconds < UNKNOWN else None

    def live(it: AttemptRecord) -> LiveAttempt:
        end = None if it.ended_at else at(ends.get(it.job_id, UNKNOWN))
        return LiveAttempt(
            briefs[it.job_id], it.number, it.started_at, shown[it.job_id].collected, bool(it.ended_at), end
        )

    def summary(run: Run, its_jobs: Sequence[Job]) -> ActiveRun:
        own = [it for it in active if it.run.id == run.id]
        end = at(max((ends.get(it.job.id, 0) for it in own), default=0))
        running = sum(bool(it.live) for it in own)
        counts = running, len(own) - running, len(its_jobs) - len(own)
        return ActiveRun(RunBrief.of(run), *counts, end, None if end else _why_unknown(own))

    opened = [attempt for it in active for attempt in it.live]
    by_gpu = {gpu: [live(it) for it in holders if gpu in it.gpus] for attempt in holders for gpu in attempt.gpus}
    known = {(it.backend, it.name): it for it in records}
    known = {(it.backend, it.host): HostRecord(it.backend, it.host) for it in opened} | known
    return HostsView(
        runs=[summary(*owned[run_id]) for run_id in sorted(owned)],
        hosts=[
            _use(record, by_gpu, [(it, live(it)) for it in opened if (it.backend, it.host) == place])
            for place, record in known.items()
        ],
        unseen=[table.name for table in farm.config.settings.host if table.name not in {name for _, name in known}],
        queue=[
            QueuedJob(briefs[it.job.id], _why_waiting(it, records, line, holders), at(ends[it.job.id]))
            for it in active
            if it.waiting
        ],
    )


def _active(connection: Connection, run: Run, job: Job, now: datetime) -> _Active | None:
    spec = jobs.spec_of(connection, job.id) if job.status in ACTIVE else None
    if spec is None:
        return None
    own = attempts.attempts_of(connection, job.id)
    # A narrowed job may take any part of the whole suite's time.
    last = None if job.partial else jobs.last_full_job(connection, job.series_id)
    usual = (_seconds(attempts.attempts_of(connection, last.id), now) or last.seconds or None) if last else None
    live = [it for it in own if it.ended_at is None]
    queued = sum(shard.status is Status.QUEUED for shard in shards.shards_of(connection, job.id))
    waiting = max(queued, job.status is Status.QUEUED)
    return _Active(run, job, spec, live, waiting, bool(jobs.lock_of(connection, job.id)), usual, _seconds(own, now))


def _seconds(its_attempts: Sequence[AttemptRecord], now: datetime) -> float:
    return sum(((it.ended_at or now) - it.started_at).total_seconds() for it in its_attempts)


def _ends(in_service: Sequence[Host], active: Sequence[_Active], holders: Sequence[AttemptRecord]) -> dict[int, float]:
    def running(it: AttemptRecord, seconds: float) -> Running:
        return Running(it.job_id, (it.backend, it.host), Hold(tuple(it.gpus), it.cores, it.share), seconds)

    clusters = {host.backend for host in in_service if host.is_cluster}
    started = [
        # Until it has collected, an attempt on a cluster may still be in that cluster's queue.
        running(attempt, UNKNOWN if attempt.backend in clusters and not it.job.collected else it.share)
        for it in active
        for attempt in it.live
    ]
    # A lost attempt holds its GPUs, but not its job, which may be on another host by now.
    lost = [Running(0, (it.backend, it.host), Hold(tuple(it.gpus)), UNKNOWN) for it in holders if it.ended_at]
    waiting = [Waiting(it.job.id, it.spec, it.share) for it in active for _ in range(it.waiting)]
    return forecast(in_service, started + lost, waiting)


def _why_unknown(own: Sequence[_Active]) -> str:
    for it in own:
        name = f"{it.job.suite} in {it.job.environment.name}"
        if it.usual is None:
            return f"{name} is narrowed" if it.job.partial else f"{name} has no complete job to go by"
        if it.share == UNKNOWN:
            return f"{name} is taking much longer than last time"
    return "a job waits for a host, a cluster's queue or a job of unknown length"


def _why_waiting(
    it: _Active, records: Sequence[HostRecord], line: Sequence[Wait], holders: Sequence[AttemptRecord]
) -> str:
    if it.run.cancel_requested:
        return "Its run was told to stop"
    able = [record for record in records if record.survey and can_take(record.survey, it.spec)]
    if able and all(recorded_health(record)[0] is not Health.READY for record in able):
        return "No host in service can take it: " + ", ".join(f"{r.name} is {recorded_health(r)[0]}" for r in able)
    surveys = {record.name: record.survey for record in able if record.survey}
    if places := {wait.host: wait for wait in line if wait.job_id == it.job.id and wait.host in surveys}:
        return "; ".join(_why_not_on(surveys[name], wait, line, holders) for name, wait in places.items())
    if not it.is_locked:
        return "Its environment is being built, or waits its turn to be"
    if failing := [record for record in able if record.failures]:
        return f"Waiting for a host; {failing[0].name} last failed with: {failing[0].last_failure}"
    return f"Waiting for room on {' or '.join(record.name for record in able) or 'a host'}"


def _why_not_on(host: Host, wait: Wait, line: Sequence[Wait], holders: Sequence[AttemptRecord]) -> str:
    needs = f"Needs {'a GPU' if wait.count == 1 else f'{wait.count} GPUs'} on {host.name}"
    load = Load(tuple(Hold.of(attempt, host) for attempt in holders))
    if len(load.open_gpus(wait.gpus, wait.share)) < wait.count:
        return f"{needs}, with {len(load.gpus.intersection(wait.gpus))} of {len(wait.gpus)} in use"
    if len(load.behind(line, wait, host).open_gpus(wait.gpus, wait.share)) < wait.count:
        return f"{needs}, where another job is ahead in the line"
    return f"Waiting for cores on {host.name}"


def _use(
    record: HostRecord, by_gpu: dict[str, list[LiveAttempt]], own: list[tuple[AttemptRecord, LiveAttempt]]
) -> HostUse:
    survey, (health, detail) = record.survey, recorded_health(record)
    gpus = survey.gpus if survey and not survey.is_cluster else ()
    failed = f"Its last failure: {record.last_failure}" if record.failures else ""
    return HostUse(
        name=record.name,
        backend=record.backend,
        health=health,
        detail=detail or failed,
        platform=survey.platform if survey else None,
        cores=survey.cores if survey else None,
        cores_in_use=sum(attempt.cores for attempt, _ in own),
        driver=survey.driver if survey else None,
        is_cluster=bool(survey and survey.is_cluster),
        gpus=[GpuUse(gpu, *[*by_gpu.get(gpu.uuid, ()), None, None][:2]) for gpu in gpus],
        others=[live for attempt, live in own if not {gpu.uuid for gpu in gpus}.intersection(attempt.gpus)],
    )
