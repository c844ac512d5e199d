"""Keeps Numba's own deprecations from being errors."""

import pytest

CLASSES = ("numba.core.errors.NumbaDeprecationWarning", "numba.cuda.core.errors.NumbaDeprecationWarning")


def pytest_sessionstart(session: pytest.Session) -> None:
    """Named in pytest.ini, they would have xdist's controller import Numba before it starts any worker."""
    for name in CLASSES:
        session.config.addinivalue_line("filterwarnings", f"default::{name}")
