"""Makes one job of its shards: one status, one result for each test and one set of facts.

Shards are what is queued, attempted and ended. A job's status and detail follow from theirs.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Unpack

from orchestrator.environments.toolkit.verification import broken_promises
from orchestrator.ingest.journal import Journal
from orchestrator.model.facts import Facts
from orchestrator.model.job import ACTIVE, JobSpec, Status
from orchestrator.model.records import AttemptRecord, Job, Shard, overall_status
from orchestrator.model.results import Outcome, Result
from orchestrator.store import jobs, results, shards
from orchestrator.store.database import Connection
from pytest_cuda_farm.journal import outweighs

_EXAMPLES = 3


def queue_job(connection: Connection, job_id: int, spec: JobSpec) -> None:
    """Whichever of its shards have tests left."""
    shards.queue_shards(connection, job_id, spec.shards)
    _follow_shards(connection, job_id)


def change_shard(connection: Connection, job_id: int, number: int, **changes: Unpack[shards.ShardChanges]) -> None:
    shards.update_shard(connection, job_id, number, **changes)
    _follow_shards(connection, job_id)


def _follow_shards(connection: Connection, job_id: int) -> None:
    parts = shards.shards_of(connection, job_id)
    status, detail = overall_status(parts), joined_detail(parts)
    if len(parts) > 1:
        _recount(connection, jobs.get_job(connection, job_id), status)
    if len(parts) > 1 and status not in ACTIVE:
        unrun = results.results_of(connection, job_id, outcome=Outcome.NOT_RUN) if status is Status.COMPLETE else []
        if problems := disagreements(parts, shards.collections_of(connection, job_id), [it.id for it in unrun]):
            status = Status.INCOMPLETE if status is Status.COMPLETE else status
            detail = "; ".join(filter(None, [*problems, detail]))
    jobs.update_job(connection, job_id, status=status, detail=detail)
    if status is Status.COMPLETE:
        shards.delete_shards(connection, job_id)


def _recount(connection: Connection, job: Job, status: Status) -> None:
    """While it runs, its counts are its progress, in which tests that wait for their shard have no part."""
    if status is Status.RUNNING:
        jobs.update_job(connection, job.id, counts={it: n for it, n in job.counts.items() if it is not Outcome.NOT_RUN})
    elif job.counts or job.collected:
        results.put_results(connection, job, [])


def joined_detail(parts: Sequence[Shard]) -> str:
    """Names the shards only where they don't all say the same."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for shard in parts:
        numbers[shard.detail].append(shard.number)
    if len(numbers) == 1:
        return parts[0].detail
    return "; ".join(f"{_named(some)} of {len(parts)}: {detail}" for detail, some in numbers.items() if detail)


def disagreements(parts: Sequence[Shard], collections: Mapping[int, set[str]], unrun: Sequence[str]) -> list[str]:
    """Why the shards don't add up to one job. `collections` are those of the complete ones."""
    problems, ran_on = [], defaultdict[str, list[int]](list)
    for shard in parts:
        for machine in shard.machines:
            ran_on[machine].append(shard.number)
    if len(ran_on) > 1:
        where = ", ".join(f"{machine} ({_named(numbers).lower()})" for machine, numbers in ran_on.items())
        problems.append(f"The shards ran on different GPUs or drivers: {where}. Run it anew on like hosts")
    if collections and (odd := set().union(*collections.values()) - set.intersection(*collections.values())):
        lacking = [number for number, tests in collections.items() if min(odd) not in tests]
        missed = f", which left {len(unrun):,} tests unrun" if unrun else ""
        problems.append(
            f"The shards collected different tests, {len(odd):,} in all{missed}. "
            f"{_named(lacking)} didn't find {min(odd):.200}. Mend that and run it anew"
        )
    elif unrun:
        problems.append(f"No shard ran {len(unrun):,} of the collected tests: {', '.join(unrun[:_EXAMPLES]):.600}")
    return problems


def _named(numbers: Sequence[int]) -> str:
    return f"Shard{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def add_to_job(connection: Connection, job: Job, spec: JobSpec, record: AttemptRecord, journal: Journal) -> None:
    """An attempt's results and facts."""
    done = results.settled_ids(connection, job.id, record.shard)
    fresh = new_results(journal, results.outcomes_of(connection, job.id), set(done))
    results.put_results(connection, job, fresh, record.number)
    if spec.shards > 1:
        # The live counts also have what other shards haven't stored yet.
        counts = Counter(jobs.get_job(connection, job.id).counts) | Counter(job.counts)
        jobs.update_job(connection, job.id, counts=dict(counts))
    if journal.facts:
        facts = journal.facts if spec.shards == 1 else _joined_facts(connection, spec, record, journal)
        jobs.update_job(connection, job.id, facts=facts)


def new_results(journal: Journal, stored: Mapping[str, Outcome], done: set[str]) -> list[Result]:
    """`done` are the outcomes of the shard's own earlier attempts, which stand.

    Every shard reports a module that is skipped or broken, and the weightiest outcome holds. Other shards' tests are
    `not-run` until they report them, so that none can drop out.
    """
    reported = {test: Result(test, Outcome.NOT_RUN) for test in sorted(journal.collection - stored.keys())}
    reported |= {result.id: result for result in journal.account.results if result.id not in done}
    return [
        result
        for test, result in reported.items()
        if stored.get(test, Outcome.NOT_RUN) is Outcome.NOT_RUN or outweighs(result.outcome, stored[test])
    ]


def _joined_facts(connection: Connection, spec: JobSpec, record: AttemptRecord, journal: Journal) -> Facts:
    """Those of the fullest probe. One that disproves the environment wins, as its skips mustn't become history."""
    machines = shards.shards_of(connection, record.job_id)[record.shard - 1].machines
    has_outcomes = any(result.outcome is not Outcome.NOT_RUN for result in journal.account.results)
    if has_outcomes and 0 < spec.gpus <= len(journal.facts.get("gpus", ())):
        machines = list(dict.fromkeys([*machines, machine_of(journal.facts)]))
    shards.update_shard(connection, record.job_id, record.shard, facts=journal.facts, machines=machines)
    every = shards.facts_of(connection, record.job_id).values()
    return max(every, key=lambda facts: (len(facts), bool(broken_promises(spec, facts))))


def machine_of(facts: Facts) -> str:
    names = Counter(gpu.get("name") or "unknown GPU" for gpu in facts.get("gpus", ()))
    gpus = " and ".join(f"{count}x {name}" for name, count in sorted(names.items()))
    return f"{gpus} with driver {facts.get('driver') or 'unknown'}"
