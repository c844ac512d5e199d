"""Concludes a firing: works out what the sweep's readers haven't been told, and posts it."""

from collections.abc import Sequence

from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.context import Farm
from orchestrator.service.notifying import post
from orchestrator.service.sweep_messages import News, news_message
from orchestrator.store import jobs, runs, sweeps
from orchestrator.store.sweeps import Firing


def announce(farm: Farm, sweep: Sweep, firing: Firing, remarks: Sequence[str] = ()) -> None:
    notify = farm.config.settings.notify
    with farm.database.write() as connection:
        run = runs.get_run(connection, firing.run_id) if firing.run_id else None
        news = News(run, jobs.jobs_of(connection, run.id) if run else [], error=firing.error, remarks=remarks)
        if message := news_message(sweep, news, notify.dashboard_url):
            post(connection, notify, message)
        sweeps.update_firing(connection, firing.id, concluded=True, owner=None)
