import pytest

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.service.farm import open_farm
from orchestrator.service.investigations.challenge import stale_skips
from tests.support.interpreter import PYTHON

TESTS = """
    import os, pytest

    def has_feature():
        try:
            return os.getpid() > 0
        except Exception:
            return False

    @pytest.mark.skipif(not has_feature(), reason="feature not available")
    def test_probed(): pass
"""


@pytest.mark.long
def test_a_sweep_explains_its_new_skips_and_challenges_them(farm):
    farm.write_suite(TESTS)
    farm.run_sample()
    farm.write_suite(TESTS.replace("getpid", "get_pid"))
    sweep = f"name = 'weekly'\ncron = '@weekly'\nsuites = ['sample.toml']\npython = '{PYTHON}'\nenv = 'local'"
    farm.write("farm.toml", f"[[sweep]]\n{sweep}\nchallenge = true\nbisect_minutes = 0")

    assert "AttributeError at tests/test_sample.py:5" in farm.command("sweep", "weekly", expect=1).stdout
    (latest,) = stale_skips(open_farm(Config(Settings(), farm.folder, Home(farm.home))))
    assert [(skip.file, skip.line) for skip in latest.stale] == [("tests/test_sample.py", 9)]
