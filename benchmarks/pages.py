"""What to ask of every GET route, so that two histories of different lengths give answers of the same size."""

from collections.abc import Mapping
from urllib.parse import urlencode

from benchmarks.nights import ENVIRONMENTS, Week
from benchmarks.suites import SUITE
from orchestrator.model.findings import Finding
from orchestrator.service.farm import Farm
from orchestrator.service.lookup import files_of

Asked = dict[str, Mapping[str, object]]
"""Parameters of the path and the query, by what is special about them."""

_PLAIN: Asked = {"": {}}
_WITH_A_TWIN = (
    *("/findings", "/findings/{key}", "/tests", "/history", "/compare", "/grid/environments", "/grid/runs"),
    *("/skips", "/coverage", "/toolkits", "/trends", "/jobs/{job}", "/lost", "/waivers", "/activity"),
)


def addresses(farm: Farm, first: Week, last: Week) -> dict[tuple[str, str], str]:
    """By route and case."""
    routes = _routes(farm, first, last)
    routes |= {f"/api{route}": routes[route] for route in _WITH_A_TWIN}
    return {(route, case): _address(route, given) for route, asked in routes.items() for case, given in asked.items()}


def _routes(farm: Farm, first: Week, last: Week) -> dict[str, Asked]:
    old, new, env = first.night.run.id, last.night.run.id, ENVIRONMENTS[-1]
    job = last.night.jobs[-1].job
    ((file, _),) = files_of(farm, job)
    skip, never_runs = (_finding(last, rule) for rule in ("new-skip", "never-runs"))
    deleted = _finding(first, "vanished")
    branches: Asked = _PLAIN | {
        "a branch": {"branch": last.pull_request.run.branch},
        "an old branch": {"branch": first.pull_request.run.branch},
    }
    lines = branches | {"one environment": {"suite": SUITE, "env": env, "retired": True}}
    scopes = lines | {"an old run": {"run": old}}
    searches = scopes | {"a search": {"q": "memory"}, "a search in vain": {"q": "nowhere"}}
    runs: Asked = {"": {"run": new}, "an old run": {"run": old}, "by label": {"run": first.pull_request.run.label}}
    test = {"suite": SUITE, "id": skip.tests[0]}
    return {
        **dict.fromkeys(("/", "/api/overview", "/metrics", "/badge.svg", "/trends"), lines),
        **dict.fromkeys(("/healthz", "/docs", "/openapi.json", "/sign-in", "/hosts", "/api/hosts"), _PLAIN),
        "/findings": searches | {"filtered": {"severity": "high", "rule": "new-skip", "waived": False}},
        "/findings/{key}": {
            "": {"key": skip.key},
            "an old run": {"key": _finding(first, "never-runs").key, "run": old},
        },
        "/api/findings/{key}/report": {"": {"key": skip.key}},
        "/tests": searches | {"failures": {"outcome": "failing"}, "a reason": {"reason": skip.reason}},
        "/history": {case: {**test, **given} for case, given in lines.items()}
        | {
            "a test that never passed": test | {"id": never_runs.tests[0]},
            "a test deleted long ago": test | {"id": deleted.tests[0], "job": first.night.jobs[0].job.id},
        },
        "/compare": {
            "": {},
            "a branch": {"after": last.pull_request.run.id},
            "old runs": {"before": first.pull_request.run.id, "after": old},
            "environments": {"before_env": ENVIRONMENTS[0], "after_env": env},
        },
        "/grid/environments": searches | {"differences": {"differences": True}},
        "/grid/runs": lines | {"older runs": {"runs": 5, "older": 3, "differences": True}},
        "/skips": searches,
        "/lost": searches,
        "/waivers": branches,
        "/activity": _PLAIN,
        "/coverage": scopes,
        "/toolkits": scopes,
        "/runs": branches,
        "/runs/{run}": runs,
        "/jobs/{job}": {"": {"job": job.id}, "an old job": {"job": first.night.jobs[-1].job.id}},
        "/api/runs": {case: {**given, "limit": 10} for case, given in branches.items()},
        "/api/runs/{run}": runs | {"with tests": {"run": new, "tests": True}},
        "/api/runs/{run}/findings": runs | {"against": {"run": new, "against": last.pull_request.run.id}},
        "/api/baseline": {case: {"suite": SUITE, "env": env, **given} for case, given in branches.items()},
        "/api/jobs/{job}/log": {"": {"job": job.id}},
        "/api/jobs/{job}/files/{file}": {"": {"job": job.id, "file": file.id}},
    }


def _finding(week: Week, rule: str) -> Finding:
    return next(finding for finding in week.night.findings if finding.rule == rule)


def _address(route: str, given: Mapping[str, object]) -> str:
    query = urlencode({name: value for name, value in given.items() if f"{{{name}}}" not in route})
    return f"{route.format_map(given)}?{query}"
