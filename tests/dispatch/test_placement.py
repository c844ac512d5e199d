"""What placement decided holds when jobs are handed out."""

from orchestrator.model.suite import Suite
from tests.support.hosts_scripted import ScriptedHost


def test_jobs_stay_on_the_hosts_of_their_driver(scripted):
    scripted.use(ScriptedHost("a", "L4", driver="580.65.06"), ScriptedHost("b", "L4", driver="610.43.02"))
    jobs = scripted.run("both", "one", "two", driver="all")
    assert (
        sorted((job["driver"], job["attempts"][0]["host"]) for job in jobs) == [("580", "a")] * 2 + [("610", "b")] * 2
    )


def test_an_exclusive_gpu_gets_one_worker_though_the_suite_asks_for_more(scripted):
    shared, exclusive = scripted.use(ScriptedHost("a", "L4"), ScriptedHost("b", "T4", exclusive=True))
    scripted.run("both", Suite(name="wide", pytest={"workers": 12}), gpu="L4,T4")
    assert (shared.workers, exclusive.workers) == ([12], [1])
