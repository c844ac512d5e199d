"""Assembles the application, and serves it until the process is told to stop."""

import errno
import os
import signal
import socket
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from dashboard.access import Site
from dashboard.errors import ERRORS, handle_errors
from dashboard.guard import Guard
from dashboard.routes import actions, monitoring, pages, runs, signin, writes
from dashboard.sessions import Cookies
from orchestrator.model.errors import BadInput
from orchestrator.service.admin.tokens import cookie_key

SHUTDOWN_SECONDS = 3
"""How long open requests may take once the server is stopping."""


def create_app(site: Site) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="cuda-farm",
        version=version("cuda-farm"),
        docs_url=None,
        redoc_url=None,
        responses=ERRORS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.site, app.state.cookie_key = site, cookie_key(site.farm)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    handle_errors(app)
    reading = pages.router, runs.router, runs.job_router
    for router in (*reading, writes.router, actions.router, monitoring.router, signin.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(Guard, app.routes)
    app.add_middleware(Cookies, app.state.cookie_key)
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        # IPv4 first, since that is what most clients try for `localhost`.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as error:
        raise BadInput(f"--host {host}: no such address; try 127.0.0.1, or 0.0.0.0 for every interface") from error
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise BadInput(f"--port {port}: already in use on {host}; choose another, or 0 for any free one") from error
        raise BadInput(f"--host {host} --port {port}: can't listen there: {os.strerror(error.errno or 0)}") from error
    # Connections inherit it, and asyncio doesn't set it on them. A body would wait 40 ms for its headers' receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def stoppable_server(app: ASGIApp) -> uvicorn.Server:
    """Uvicorn raises a signal again once it has stopped, which would end the process before its runs are stored."""
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        # It would put an address from a header in place of the peer's, by which a proxy is known.
        proxy_headers=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    return server
