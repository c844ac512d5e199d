"""One run of the mixed suite per way of running pytest, shared by the tests."""

import pytest

from tests.support.reports import MIXED, run_pytest


@pytest.fixture(scope="session")
def serial_run(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("serial"), MIXED, "-v", "-rA", "--color=yes")


@pytest.fixture(scope="session")
def xdist_run(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("xdist"), MIXED, "-vv", "-rxXs", "-n2", "-o", "junit_family=xunit1")
