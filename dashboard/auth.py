"""Who is asking, what they may do, and how a route says which role it needs."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from dashboard.access import Site, site_of
from dashboard.sessions import SECRET, check_form
from orchestrator.config.proxy import Proxy
from orchestrator.model.access import Role, Token
from orchestrator.model.names import MAX_NAME_LENGTH
from orchestrator.service.admin.tokens import SHARED, find_token, list_tokens, token_of_session

_DOING = {
    Role.LOGS: "Reading logs, raw reports and tracebacks",
    Role.TRIAGE: "Uploading results or settling findings",
    Role.RUN: "Starting or cancelling jobs",
}
# Only for /openapi.json: the guard has read the header before a route is chosen.
_BEARER = HTTPBearer(description="FARM_TOKEN, or a token from `farm tokens`", auto_error=False)


class Credential(Enum):
    BEARER = auto()
    SESSION = auto()
    PROXY = auto()


@dataclass(frozen=True)
class Actor:
    name: str | None = None
    roles: frozenset[Role] = frozenset()
    credential: Credential | None = None
    is_shared: bool = False
    """It is FARM_TOKEN, which could be anyone's."""

    @classmethod
    def holding(cls, token: Token, credential: Credential) -> "Actor":
        return cls(token.name, token.roles, credential, token is SHARED)

    @property
    def has_session(self) -> bool:
        return self.credential is Credential.SESSION

    def recorded_as(self, claimed: str | None = None) -> str:
        """The `by` of a change. Only a holder of FARM_TOKEN may say who they are."""
        assert self.name, "nobody changes anything without a name"
        return claimed if self.is_shared and claimed is not None else self.name


def allowed(actor: Actor, action: Role) -> bool:
    return action in actor.roles


def identify(request: Request) -> Actor:
    """The first credential that holds counts, since a proxy may pass on a bearer token of its own."""
    site = site_of(request)
    actor = _by_bearer(site, request) or _by_session(site, request) or _by_proxy(site.access.proxy, request) or Actor()
    return replace(actor, roles=actor.roles | {Role.LOGS}) if site.access.is_local(request.headers) else actor


def _by_bearer(site: Site, request: Request) -> Actor | None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    token = find_token(site.farm, given.encode("latin-1").strip(), site.access.token)
    return Actor.holding(token, Credential.BEARER) if token else None


def _by_session(site: Site, request: Request) -> Actor | None:
    secret = request.session.get(SECRET)
    token = token_of_session(site.farm, secret, site.access.token) if secret else None
    return Actor.holding(token, Credential.SESSION) if token else None


def _by_proxy(proxy: Proxy | None, request: Request) -> Actor | None:
    if not (proxy and request.client and proxy.connects_from(request.client.host)):
        return None
    # Of two headers one is the client's own, and nothing says which.
    given = request.headers.getlist(proxy.user_header)
    name = given[0].encode("latin-1").decode(errors="replace").strip() if len(given) == 1 else ""
    if not name or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        return None
    return Actor(name, proxy.roles_of(name), Credential.PROXY)


def actor_of(request: Request) -> Actor:
    actor: Actor = request.scope.get("actor", Actor())
    return actor


def has_tokens(site: Site) -> bool:
    return bool(site.access.token or list_tokens(site.farm))


class Refused(HTTPException):
    """For want of a role. A browser gets the sign-in page with it."""

    def __init__(self, status: int, detail: str, role: Role) -> None:
        super().__init__(status, detail, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        self.role, self.doing = role, _DOING[role]


def require(request: Request, role: Role) -> Actor:
    actor, site = actor_of(request), site_of(request)
    if allowed(actor, role):
        return actor
    needs = f"{_DOING[role]} needs the role {role}"
    if actor.name:
        raise Refused(403, f"{needs}, which {actor.name} doesn't have", role)
    if not (site.access.proxy or has_tokens(site)):
        fix = f"make one with `farm tokens --create NAME --role {role}`, or start it with FARM_TOKEN set"
        raise Refused(403, f"{needs}, and this server has no token; {fix}", role)
    fix = "send `Authorization: Bearer TOKEN`, with a token that has it or with this server's FARM_TOKEN"
    raise Refused(401, f"{needs}; {fix}", role)


@dataclass(frozen=True)
class Needs:
    """A route's dependency, which gives it the actor. The guard finds it too, and refuses before the body is read."""

    role: Role | None
    """None for signing in and out, which anyone may."""

    async def __call__(
        self, request: Request, _: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
    ) -> Actor:
        actor = await run_in_threadpool(require, request, self.role) if self.role else actor_of(request)
        if request.method != "GET" and _could_be_forged(request, actor):
            await check_form(request, actor.name)
        return actor


def _could_be_forged(request: Request, actor: Actor) -> bool:
    """A browser adds cookies by itself, also the proxy's, to what another site makes it send."""
    if actor.credential is Credential.PROXY and "origin" not in request.headers:
        # A program behind the proxy: a browser would name an origin, and no form can send JSON.
        return request.headers.get("content-type", "").partition(";")[0].strip() != "application/json"
    return actor.credential is not Credential.BEARER


def _shows_raw(request: Request) -> bool:
    return allowed(actor_of(request), Role.LOGS)


MayReadLogs = Annotated[Actor, Depends(Needs(Role.LOGS))]
MayTriage = Annotated[Actor, Depends(Needs(Role.TRIAGE))]
MayRun = Annotated[Actor, Depends(Needs(Role.RUN))]
Anyone = Annotated[Actor, Depends(Needs(None))]
ShowsRaw = Annotated[bool, Depends(_shows_raw)]
