"""Talks to another farm's server: sends it a run, and fetches its baselines."""

import os
import ssl
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import httpx
from pydantic import BaseModel, Field, ValidationError

from orchestrator.audit.rules import RELEASED_RULES
from orchestrator.dispatch.durations import summary
from orchestrator.model.baselines import Baseline, as_slots
from orchestrator.model.errors import BadInput, FarmError, NotFound, Unavailable
from orchestrator.model.job import ACTIVE
from orchestrator.model.names import checked_label, checked_name
from orchestrator.model.records import Job, Run
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.farm import Farm
from orchestrator.service.findings.baselines import branch_baseline
from orchestrator.service.remote.bundle import MAX_TEST_SECONDS, write_bundle
from orchestrator.store import jobs, lineage, results, shards

Answer = TypeVar("Answer", bound=BaseModel)
_TIMEOUT = httpx.Timeout(600, connect=15)
_NEVER_BY_PROXY = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))


class BaselineAnswer(BaseModel):
    format: int
    baseline: Baseline | None
    """Null where the branch has no history of the suite in that environment."""
    durations: dict[str, Annotated[float, Field(ge=0, le=MAX_TEST_SECONDS)]] = {}
    """Seconds in its last full job: of each slow test, and under a file's id of all that file's others."""


@dataclass(frozen=True)
class SlottedBaseline(Baseline):
    """With each past as an array of 14 slots, and without what later rules added."""

    pasts: dict[str, list[Any]]  # type: ignore[assignment]


class SlottedAnswer(BaseModel):
    """For clients that don't ask for names. Those of the first release can read nothing else."""

    format: int
    baseline: SlottedBaseline | None


class PushAnswer(BaseModel):
    format: int
    id: int
    """Of the run on the server."""
    label: str | None
    branch: str
    changed: bool


def baseline_answer(
    farm: Farm, suite: str, environment: str, branch: str, *, named: bool, commits: Sequence[str] = ()
) -> BaselineAnswer | SlottedAnswer:
    """No history is an answer, so that a client can't take a wrong address for it."""
    try:
        baseline = branch_baseline(farm, suite, environment, branch, commits if named else ())
    except NotFound:
        return BaselineAnswer(format=FORMAT_VERSION, baseline=None)
    if named:
        return BaselineAnswer(format=FORMAT_VERSION, baseline=baseline, durations=_durations(farm, suite, environment))
    older: dict[str, Any] = {
        "pasts": {test: as_slots(past, RELEASED_RULES) for test, past in baseline.pasts.items()},
        "acceptances": tuple(each for each in baseline.acceptances if each.rule in RELEASED_RULES),
        "findings": (),
    }
    return SlottedAnswer(format=FORMAT_VERSION, baseline=SlottedBaseline(**vars(baseline) | older))


def _durations(farm: Farm, suite: str, environment: str) -> dict[str, float]:
    with farm.database.read() as connection:
        full = (jobs.last_full_job(connection, it) for it in lineage.series_named(connection, suite, environment))
        last = next(filter(None, full), None)
        listed = summary(results.durations_of(connection, last.id)) if last else {}
    # A report that was made under a frozen clock can hold any time.
    return {name: seconds for name, seconds in listed.items() if 0 <= seconds <= MAX_TEST_SECONDS}


class Remote:
    def __init__(self, url: str) -> None:
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or parsed.query:
            raise BadInput(
                "give the server's plain address, such as https://farm.example.com; its token goes in FARM_TOKEN"
            )
        self.url = str(parsed.copy_with(fragment=None)).rstrip("/")
        self._token = os.environ.get("FARM_TOKEN", "").strip()
        if not self._token.isprintable():
            raise BadInput("FARM_TOKEN holds a character that no header can carry; set it again")

    def push(self, farm: Farm, run: Run, *, label: str | None, branch: str | None) -> PushAnswer:
        checked_label(label)
        if branch is not None:
            checked_name("--branch", branch)
        if not self._token:
            raise BadInput("pushing needs the server's token; set FARM_TOKEN to it")
        with tempfile.TemporaryFile() as bundle:
            write_bundle(farm, run, bundle, label=label, branch=branch)
            bundle.seek(0)
            return self._ask(
                "POST", "/api/pushes", PushAnswer, files={"parcel": ("run.zip", bundle, "application/zip")}
            )

    def baselines(self, farm: Farm, its_jobs: Sequence[Job]) -> list[Baseline]:
        """What the server's main knows of these jobs' suites and environments, on another driver if not on theirs."""
        with farm.database.read() as connection:
            commits = [jobs.checkout_of(connection, job.id).commits for job in its_jobs]
        return [it.baseline for it in map(self._answer_for, its_jobs, commits) if it and it.baseline]

    def lend_durations(self, farm: Farm, say: Callable[[str], None], run: Run) -> None:
        """To the run's jobs that have no history here, before they start. A run can do without them."""
        with farm.database.read() as connection:
            queued = [job for job in jobs.jobs_of(connection, run.id) if job.status in ACTIVE]
            new = [job for job in queued if not jobs.last_full_job(connection, job.series_id)]
        try:
            for job in new:
                if (answer := self._answer_for(job, ())) and answer.durations:
                    with farm.database.write() as connection:
                        shards.keep_durations(connection, job.id, answer.durations)
                else:
                    say(f"{self.url} has no durations of {job.suite} in {job.environment.name}")
        except FarmError as error:
            say(f"Going on without the server's durations. {error}")

    def _answer_for(self, job: Job, commits: Sequence[str]) -> BaselineAnswer | None:
        wanted = {"suite": job.suite, "named": "true", "commits": ",".join(commits)}
        asked = (wanted | {"env": name} for name in job.environment.names)
        answers = (self._ask("GET", "/api/baseline", BaselineAnswer, params=params) for params in asked)
        return next((answer for answer in answers if answer.baseline), None)

    def _ask(self, method: str, path: str, shape: type[Answer], **content: Any) -> Answer:
        headers = {b"Authorization": f"Bearer {self._token}".encode()} if self._token else {}
        try:
            # The system's trust store, where a team keeps its private CA.
            with httpx.Client(timeout=_TIMEOUT, mounts=_NEVER_BY_PROXY, verify=ssl.create_default_context()) as client:
                response = client.request(method, self.url + path, headers=headers, **content)
        except httpx.HTTPError as error:
            raise Unavailable(f"{self.url}: {error or type(error).__name__}; is `farm serve` running there?") from error
        if not response.is_success:
            raise (Unavailable if response.is_server_error else BadInput)(f"{self.url}: {_complaint(response)}")
        try:
            answer = shape.model_validate_json(response.content)
        except ValidationError as error:
            raise BadInput(
                f"{self.url}: doesn't answer as this version of cuda-farm does; check the address"
            ) from error
        if getattr(answer, "format", 0) > FORMAT_VERSION:
            raise BadInput(f"{self.url}: its format is newer than {FORMAT_VERSION}; upgrade cuda-farm")
        return answer


def _complaint(response: httpx.Response) -> str:
    if response.is_redirect:
        return f"redirects to {response.headers.get('location', 'another address'):.200}; give the final address"
    try:
        return str(response.json()["detail"])[:1000]
    except (ValueError, KeyError, TypeError):
        return f"answered {response.status_code} {response.reason_phrase}; check the address"
