"""Creates and revokes named tokens, and keeps the sessions that browsers begin with a token."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from orchestrator.config.files import suggest
from orchestrator.model.access import Role, Token
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.names import checked_name
from orchestrator.service.farm import Farm
from orchestrator.store import tokens

SESSION_LASTS = timedelta(days=14)
SHARED_NAME = "FARM_TOKEN"
SHARED = Token(0, SHARED_NAME, frozenset(Role), datetime.min.replace(tzinfo=UTC))
"""Stands for the token in the server's environment, which isn't stored."""


def create_token(farm: Farm, name: str, roles: Iterable[str]) -> tuple[Token, str]:
    """Also returns its secret, which can't be had again."""
    name, chosen = checked_name("--create", name).strip(), _roles(roles)
    secret = f"farm_{secrets.token_urlsafe(32)}"
    if name == SHARED_NAME:
        raise BadInput(f"--create {name}: that name stands for the server's own token; choose another")
    with farm.database.write() as connection:
        if any(token.name == name for token in tokens.list_tokens(connection)):
            raise BadInput(f"--create {name}: a token has that name; revoke it first, or choose another")
        return tokens.add_token(connection, name, chosen, _digest(secret)), secret


def list_tokens(farm: Farm) -> list[Token]:
    with farm.database.read() as connection:
        return tokens.list_tokens(connection)


def revoke_token(farm: Farm, name: str) -> None:
    with farm.database.write() as connection:
        names = [token.name for token in tokens.list_tokens(connection)]
        if name not in names:
            hint = suggest(name, names) if names else "there are none in this FARM_HOME"
            raise NotFound(f"--revoke: no token {name!r:.80}; {hint}")
        tokens.remove_token(connection, name)


def find_token(farm: Farm, secret: bytes, shared: str | None) -> Token | None:
    """`shared` is the server's FARM_TOKEN."""
    if shared and hmac.compare_digest(secret, _encoded(shared)):
        return SHARED
    with farm.database.read() as connection:
        return tokens.token_with(connection, hashlib.sha256(secret).digest())


def begin_session(farm: Farm, token: Token, shared: str | None) -> str:
    """Returns the session's secret."""
    secret, expires_at = secrets.token_urlsafe(32), datetime.now(UTC) + SESSION_LASTS
    with farm.database.write() as connection:
        if token is SHARED:
            tokens.add_session(connection, _shared_digest(secret, shared), None, expires_at)
        elif token in tokens.list_tokens(connection):  # unless it was revoked a moment ago
            tokens.add_session(connection, _digest(secret), token.id, expires_at)
    return secret


def token_of_session(farm: Farm, secret: str, shared: str | None) -> Token | None:
    with farm.database.read() as connection:
        if shared and tokens.has_session(connection, _shared_digest(secret, shared)):
            return SHARED
        return tokens.token_of_session(connection, _digest(secret))


def end_session(farm: Farm, secret: str, shared: str | None) -> None:
    with farm.database.write() as connection:
        tokens.remove_session(connection, _digest(secret))
        tokens.remove_session(connection, _shared_digest(secret, shared))


def cookie_key(farm: Farm) -> str:
    with farm.database.read() as connection:
        return tokens.cookie_key(connection)


def _roles(given: Iterable[str]) -> frozenset[Role]:
    words = [word.strip().lower() for words in given for word in words.split(",") if word.strip()]
    if not words:
        raise BadInput(f"--role is required; give one or more of {', '.join(Role)}")
    for word in words:
        if word not in list(Role):
            raise BadInput(f"--role {word:.80}: no such role; {suggest(word, Role)}")
    return frozenset(map(Role, words))


def _digest(secret: str) -> bytes:
    """A secret has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(_encoded(secret)).digest()


def _shared_digest(secret: str, shared: str | None) -> bytes:
    """Keyed by FARM_TOKEN, so that the session isn't found once that has changed."""
    return hmac.digest(_encoded(shared or ""), _encoded(secret), "sha256")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
