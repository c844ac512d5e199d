"""One test through time, under every id that it has had."""

from collections.abc import Sequence

from orchestrator.audit.ids import collector_hiding, collectors_over
from orchestrator.dispatch.context import Farm
from orchestrator.model.comparisons import History, Sighting
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.findings import RunRef
from orchestrator.model.results import Result
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.audit_documents import job_reference, run_reference
from orchestrator.service.documents import Document
from orchestrator.service.refreshing import audit_changes, refresh_audits
from orchestrator.store import outcomes, runs

DEFAULT_RUNS = 20
MAX_MATCHES_NAMED = 5
MAX_PART_LENGTH = 10_000


def find_test(farm: Farm, part: str, suite: str | None = None) -> tuple[str, str]:
    """The suite and id of the one test that has this id, this name, or this text in its id."""
    refresh_audits(farm)
    with farm.database.read() as connection:
        searchable = part.isprintable() and len(part) <= MAX_PART_LENGTH
        containing = outcomes.tests_matching(connection, part, suite) if searchable else []
        if not containing:
            raise NotFound(f"no test id holds {part!r:.200}; `farm show --tests` lists a run's tests")
        found = [match for match in containing if match[1].endswith(f"::{part}")] or containing
        first_suite, first_id = found[0]
        aliases = outcomes.aliases_of(connection, first_suite, first_id)
    if all(its_suite == first_suite and test in aliases for its_suite, test in found):
        return first_suite, first_id
    named = ", ".join(f"{test} ({its_suite})" for its_suite, test in found[:MAX_MATCHES_NAMED])
    raise BadInput(f"{len(found):,} tests match {part!r:.200}; give more of the id, or --suite. The first: {named}")


def history_of(
    farm: Farm,
    suite: str,
    test: str,
    *,
    environment: str | None = None,
    branch: str | None = None,
    limit: int = DEFAULT_RUNS,
) -> History:
    """In the last `limit` runs of its suite."""
    audit_changes(farm)
    with farm.database.read() as connection:
        ids = outcomes.aliases_of(connection, suite, test)
        if not ids:
            raise NotFound(f"no test {test!r:.200} in {suite!r:.200}")
        wanted = outcomes.interned(connection, suite, {*ids, *(over for each in ids for over in collectors_over(each))})
        recent = outcomes.recent_jobs(connection, suite, environment=environment, branch=branch, runs=limit)
        its_runs = runs.runs_by_id(connection, [job.run_id for job in recent])
        found = outcomes.results_among(connection, [job.id for job in recent], wanted)
    return History(suite, ids, [Sighting(its_runs[job.run_id], job, _result(ids, found[job.id])) for job in recent])


def history_document(history: History) -> Document:
    results = [
        {
            "run": run_reference(RunRef.of(seen.run)) | {"branch": seen.run.branch},
            **job_reference(seen.job),
            "id": seen.result and seen.result.id,
            "outcome": seen.result and seen.result.outcome,
            "reason": seen.result and seen.result.reason,
            "duration": seen.result and seen.result.duration,
        }
        for seen in history.sightings
    ]
    return {"format": FORMAT_VERSION, "suite": history.suite, "ids": history.ids, "results": results}


def _result(ids: Sequence[str], found: Sequence[Result]) -> Result | None:
    collectors = {result.id: result for result in found if result.collector}
    own = (result for test in ids for result in found if result.id == test)
    hiding = (collector for test in ids if (collector := collector_hiding(test, collectors)))
    return next(own, None) or next(hiding, None)
