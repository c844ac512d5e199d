"""A browser signs in with a token, and signs out."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from dashboard.access import site_of
from dashboard.auth import Anyone
from dashboard.rendering import sign_in_page
from dashboard.sessions import SECRET, redirect
from orchestrator.service.admin.tokens import begin_session, end_session, find_token

router = APIRouter(include_in_schema=False)
Field = Annotated[str, Form()]


@router.get("/sign-in")
def ask_for_a_token(request: Request, back: str = "/") -> Response:
    return sign_in_page(request, back)


@router.post("/sign-in")
def sign_in(request: Request, _: Anyone, token: Field = "", back: Field = "/") -> Response:
    site = site_of(request)
    found = find_token(site.farm, token.strip().encode(errors="replace"), site.access.token)
    if not found:
        response = sign_in_page(request, back, "This server doesn't know that token. It may have been revoked.")
        response.status_code = 401
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    _forget(request)
    request.session[SECRET] = begin_session(site.farm, found, site.access.token)
    return redirect(request, back)


@router.post("/sign-out")
def sign_out(request: Request, _: Anyone) -> Response:
    _forget(request)
    return redirect(request, "/", "You are signed out.")


def _forget(request: Request) -> None:
    """On the server too, so that a copy of the cookie is worth nothing."""
    site = site_of(request)
    if secret := request.session.get(SECRET):
        end_session(site.farm, secret, site.access.token)
    request.session.clear()
