"""What is spoken for on a host, whose turn it is, and which jobs may run side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from orchestrator.model.hosts import SEATS, Host, Share, Wait
from orchestrator.model.job import JobSpec
from orchestrator.model.records import AttemptRecord
from orchestrator.plan.placement import cores_needed, fitting_gpus, share_of

HOST_MIB_PER_WORKER = 1024


@dataclass(frozen=True)
class Hold:
    """What one attempt has of a host, or what is kept for one that waits."""

    gpus: tuple[str, ...] = ()
    cores: int = 0
    share: Share | None = None

    @classmethod
    def of(cls, attempt: AttemptRecord, host: Host) -> "Hold":
        # Nobody knows what a lost attempt is doing to its GPUs.
        if attempt.ended_at:
            return cls(tuple(attempt.gpus))
        return cls(tuple(attempt.gpus), attempt.cores * _is_on(host, attempt.host, attempt.gpus), attempt.share)


@dataclass(frozen=True)
class Load:
    holds: tuple[Hold, ...] = ()
    """Of all runs."""
    own_cores: int = 0
    """Those of this run's attempts."""
    passed: tuple[Wait, ...] = ()
    """The jobs ahead in the line that sharing could hold up: they lack GPUs, or share nothing."""

    @property
    def gpus(self) -> set[str]:
        return {gpu for hold in self.holds for gpu in hold.gpus}

    def behind(self, line: Sequence[Wait], own: Wait, host: Host) -> "Load":
        """Once those ahead of `own` have taken what they can. `line` is oldest first, but sweeps stand behind."""
        load = self
        for wait in sorted([*line, own], key=lambda wait: wait.sweep):
            if (wait.job_id, wait.shard, wait.host) == (own.job_id, own.shard, own.host):
                break
            load = load.keeping(wait, host)
        return load

    def keeping(self, wait: Wait, host: Host) -> "Load":
        gpus, is_here = self.open_gpus(wait.gpus, wait.share)[: wait.count], _is_on(host, wait.host, wait.gpus)
        cores = wait.share.cores if wait.share and is_here and len(gpus) == wait.count else 0
        passed = (*self.passed, wait) if is_here and not cores else self.passed
        return Load((*self.holds, Hold(gpus, cores, wait.share)), self.own_cores, passed)

    def open_gpus(self, gpus: Sequence[str], share: Share | None) -> tuple[str, ...]:
        """Those on which a job could start, the idle ones first."""
        taken = self.gpus
        idle = [gpu for gpu in gpus if gpu not in taken]
        return (*idle, *(gpu for gpu in gpus if gpu in taken and self._has_seat(gpu, share)))

    def place(self, spec: JobSpec, host: Host) -> Hold | None:
        """None where the job would have to wait."""
        cores, share = cores_needed(spec, host), share_of(spec, host)
        if host.is_cluster:
            return Hold((), cores)
        gpus = self.open_gpus([gpu.uuid for gpu in fitting_gpus(spec, host)], share)[: spec.gpus]
        hold = Hold(gpus, cores, share)
        return hold if len(gpus) == spec.gpus and self._has_cores(hold, host) else None

    def joins(self, hold: Hold) -> bool:
        return not self.gpus.isdisjoint(hold.gpus)

    def with_job(self, spec: JobSpec, host: Host) -> "Load | None":
        """None where the job would have to wait."""
        if host.is_cluster:
            return self
        hold = self.place(spec, host)
        return self.with_hold(hold) if hold else None

    def with_hold(self, hold: Hold) -> "Load":
        return replace(self, holds=(*self.holds, hold), own_cores=self.own_cores + hold.cores)

    def _has_seat(self, gpu: str, share: Share | None) -> bool:
        seated = [hold.share for hold in self.holds if gpu in hold.gpus]
        # A job may pass only those that can join it as soon as the job that they wait for has ended.
        passed = [wait.share for wait in self.passed if gpu in wait.gpus]
        return len(seated) < SEATS and all(_go_together(share, other) for other in [*seated, *passed])

    def _has_cores(self, hold: Hold, host: Host) -> bool:
        working = [hold, *(it for it in self.holds if it.cores)]
        cores = sum(it.cores for it in working)
        if all(it.share for it in working) and all(wait.share for wait in self.passed):
            by_memory = host.memory_mib // HOST_MIB_PER_WORKER if host.memory_mib else cores
            return cores <= max(host.cores, min(host.cores * SEATS, by_memory))
        # Beside a job that shares nothing, each counts in full.
        return (cores if self.joins(hold) else self.own_cores + hold.cores) <= host.cores


def wait_of(job_id: int, spec: JobSpec, host: Host, shard: int = 1, *, sweep: bool = False) -> Wait:
    gpus = [gpu.uuid for gpu in fitting_gpus(spec, host)]
    return Wait(job_id, sweep, gpus, spec.gpus, shard, host.name, share_of(spec, host))


def _go_together(one: Share | None, other: Share | None) -> bool:
    """Never two of one suite: they would wait for the same thing, and a test that is greedy would meet itself."""
    return bool(one and other and not one.is_kin_of(other) and one.gpu_part + other.gpu_part <= 1)


def _is_on(host: Host, name: str, gpus: Iterable[str]) -> bool:
    """Two backends may know one machine by different names."""
    return name == host.name or not {gpu.uuid for gpu in host.gpus}.isdisjoint(gpus)
