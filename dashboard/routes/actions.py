"""What people do from a page. Each action has a form's route and a JSON twin, and records who, when and why."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar, get_type_hints

from fastapi import APIRouter, Depends, Request, Response
from pydantic import ConfigDict, Field, ValidationError
from starlette.datastructures import FormData

from dashboard.access import Site, TheFarm, site_of
from dashboard.auth import Actor, Needs
from dashboard.errors import status_of
from dashboard.rendering import link, render
from dashboard.sessions import own_address, redirect
from orchestrator.model.access import Role
from orchestrator.model.activity import Action, Activity, Author
from orchestrator.model.changes import AttachmentKind
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.findings import settlements
from orchestrator.service.findings.activity import Placed, author_of
from orchestrator.service.findings.changes import attach_placed
from orchestrator.service.lookup import find_run
from orchestrator.service.runs.execution import cancel_job, cancel_run
from orchestrator.service.views.documents.server import ActionDocument
from orchestrator.service.views.parts import Query
from orchestrator.service.views.scope import Scope
from orchestrator.service.views.triage import chosen_findings

Does = TypeVar("Does", bound=Callable[..., list[Activity]])
Id = Annotated[int, Field(ge=1, lt=2**63)]
router = APIRouter(tags=["Actions"])
# A form gives these as words, in any number of fields.
_LISTS = ("keys", "activities")


class Reasoned(Query):
    model_config = ConfigDict(extra="forbid")

    why: str = ""
    """Required to accept or waive."""
    by: str | None = None
    """Who acts. It counts only with FARM_TOKEN."""


class OnFindings(Reasoned, Scope):
    keys: list[str] = []  # noqa: RUF012
    """Of problems or findings. As `KEY:STAMP`, it is refused if its tests have changed since that stamp was read."""


class Waiving(OnFindings):
    expires: str = ""
    """The last day on which it holds, or a number of days such as 30d."""
    owner: str | None = None


class Assigning(OnFindings):
    assignee: str | None = None
    """Null takes it away."""


class Linking(OnFindings):
    issue: str | None = None
    """A URL. Null takes it away."""


class Undoing(Reasoned):
    activities: list[Id]


class Cancelling(Reasoned):
    job: Id | None = None
    run: str | None = None
    """In place of a job, for all of a run's jobs."""


class Sweeping(Reasoned):
    sweep: str


async def _form(request: Request) -> FormData:
    return await request.form()


def action(name: Action, role: Role) -> Callable[[Does], Does]:
    """Both routes call the same function, whose parameter `asked` says which fields they take."""

    def register(do: Does) -> Does:
        model: Any = get_type_hints(do)["asked"]
        allowed: Any = Annotated[Actor, Depends(Needs(role))]

        def perform(request: Request, actor: Actor, asked: Reasoned) -> list[Activity]:
            try:
                return do(site_of(request), author_of(actor.recorded_as(asked.by), asked.why.strip()), asked)
            except BadInput as error:
                # The service names a field as its command's option.
                raise type(error)(str(error).removeprefix("--")) from error

        def by_json(request: Request, actor: allowed, _: TheFarm, asked: model) -> ActionDocument:
            return {"format": FORMAT_VERSION, "activity": perform(request, actor, asked)}

        def by_form(
            request: Request, actor: allowed, _: TheFarm, form: Annotated[FormData, Depends(_form)]
        ) -> Response:
            given, back = _fields(form, model), own_address(str(form.get("back", "")))
            try:
                done = perform(request, actor, _validated(given, model))
            except FarmError as error:
                # The form again, so that nothing has to be typed twice.
                page = render(request, "refused.html", action=name, given=given, back=back, detail=str(error))
                page.status_code = status_of(error)
                return page
            return redirect(request, link(f"/runs/{done[0].run}") if done and done[0].run else back, _told(done))

        about = f"{do.__doc__} Needs the role {role}."
        router.add_api_route(f"/api/actions/{name}", by_json, methods=["POST"], name=do.__name__, description=about)
        router.add_api_route(f"/actions/{name}", by_form, methods=["POST"], include_in_schema=False)
        return do

    return register


@action(Action.ACCEPT, Role.TRIAGE)
def accept(site: Site, author: Author, asked: OnFindings) -> list[Activity]:
    """Record that these changes were meant."""
    return settlements.accept_groups(site.farm, _chosen(site, asked), author)


@action(Action.WAIVE, Role.TRIAGE)
def waive(site: Site, author: Author, asked: Waiving) -> list[Activity]:
    """Waive exactly these findings' tests, in the database."""
    return settlements.waive_groups(site.farm, _chosen(site, asked), author, asked.expires, asked.owner)


@action(Action.UNDO, Role.TRIAGE)
def undo(site: Site, author: Author, asked: Undoing) -> list[Activity]:
    """Take back acceptances and waivers, by the ids that /api/activity gives."""
    return settlements.undo(site.farm, asked.activities, author)


@action(Action.ASSIGN, Role.TRIAGE)
def assign(site: Site, author: Author, asked: Assigning) -> list[Activity]:
    """Say who will see to these findings."""
    return [attach_placed(site.farm, _all_chosen(site, asked), AttachmentKind.ASSIGNEE, asked.assignee, author)]


@action(Action.LINK, Role.TRIAGE)
def link_an_issue(site: Site, author: Author, asked: Linking) -> list[Activity]:
    """Link these findings to their issue."""
    return [attach_placed(site.farm, _all_chosen(site, asked), AttachmentKind.ISSUE, asked.issue, author)]


@action(Action.RERUN, Role.RUN)
def rerun(site: Site, author: Author, asked: OnFindings) -> list[Activity]:
    """Run these findings' tests again in the background, on today's source and packages."""
    return [site.launcher.rerun(_all_chosen(site, asked), author)]


@action(Action.BISECT, Role.RUN)
def bisect(site: Site, author: Author, asked: OnFindings) -> list[Activity]:
    """Search for one problem's culprit in the background."""
    placed, *others = _chosen(site, asked)
    if others:
        raise BadInput("keys: bisect one problem at a time")
    return [site.launcher.bisect(placed, author)]


@action(Action.CANCEL, Role.RUN)
def cancel(site: Site, author: Author, asked: Cancelling) -> list[Activity]:
    """Stop one job, or a whole run, and keep what has finished."""
    if asked.job and not asked.run:
        done = cancel_job(site.farm, asked.job, author)
    elif asked.run and not asked.job:
        done = cancel_run(site.farm, find_run(site.farm, asked.run), author)
    else:
        raise BadInput("give either job or run")
    return [done] if done else []


@action(Action.SWEEP, Role.RUN)
def start_a_sweep(site: Site, author: Author, asked: Sweeping) -> list[Activity]:
    """Fire a sweep now, in the background."""
    return [site.launcher.sweep(asked.sweep, author)]


def _chosen(site: Site, asked: OnFindings) -> list[list[Placed]]:
    return chosen_findings(site.farm, asked.keys, asked)


def _all_chosen(site: Site, asked: OnFindings) -> list[Placed]:
    return [it for placed in _chosen(site, asked) for it in placed]


def _fields(form: FormData, model: type[Reasoned]) -> dict[str, str]:
    """Only its own, since one form can serve several actions."""
    texts = {name: [it for it in form.getlist(name) if isinstance(it, str)] for name in model.model_fields}
    return {name: " ".join(values).replace("\r\n", "\n").strip() for name, values in texts.items() if values}


def _validated(given: dict[str, str], model: type[Reasoned]) -> Reasoned:
    try:
        return model.model_validate({name: text.split() if name in _LISTS else text for name, text in given.items()})
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{first['loc'][0]}: {first['msg']}") from error


def _told(done: Sequence[Activity]) -> str:
    if not done:
        return "Nothing was changed: it had ended, or was stopping already."
    if len(done) == 1:
        return f"You {done[0].summary}."
    verb = {Action.ACCEPT: "accepted", Action.WAIVE: "waived"}.get(done[0].action, "reopened")
    return f"You {verb} {len(done):,} problems."
