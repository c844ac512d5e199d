"""The public name of the farm's pytest plugin: `pytest -p pytest_cuda_farm`. It is never loaded by itself."""

from orchestrator.payload.reporting import pytest_addoption, pytest_sessionstart

__all__ = ["pytest_addoption", "pytest_sessionstart"]
