"""What a server does about the runs that it finds when it starts."""

from orchestrator.model.records import RunKind
from orchestrator.service.remote.launcher import Launcher
from orchestrator.service.runs.execution import detached_runs
from tests.support.farm import eventually
from tests.support.hosts_scripted import ScriptedHost


def test_it_takes_up_a_run_on_a_cluster_and_leaves_a_sweep_to_the_scheduler(scripted):
    (cluster,) = scripted.use(ScriptedHost("cluster", "H100", cluster=True))
    cluster.held = {"*"}
    threads = scripted.start("run", "one"), scripted.start("sweep", "two", kind=RunKind.SWEEP)
    eventually(lambda: len(cluster.started) == 2)
    scripted.shutting_down.set()
    for thread in threads:
        thread.result(120)

    cluster.held = set()
    with Launcher(scripted.open()):
        eventually(lambda: scripted.find("run").owner is None)
    assert (scripted.jobs("run")[0]["counts"], sorted(cluster.started)) == ({"passed": 2}, ["one", "two"])
    assert [run.label for run in detached_runs(scripted.open())] == ["sweep"]
