"""Each sample marks the lines that must be flagged with `# <- rule`; every other line must stay quiet."""

import re
import textwrap

import pytest

from orchestrator.investigate.lint import lint_paths

SKIPS = """
import contextlib, unittest
import pytest as pt
from pytest import skip as bail
from unittest import SkipTest

def give_up(error):
    bail(str(error))

def give_up_if_known(error):
    if "busy" not in str(error):
        raise error
    bail("busy")

def test_forms(self):
    try: build()
    except Exception: pt.skip("x")  # <- broad-skip
    try: build()
    except: bail("x")  # <- broad-skip
    try: build()
    except (OSError, BaseException): self.skipTest("x")  # <- broad-skip
    try: build()
    except* Exception: raise SkipTest  # <- broad-skip
    try: build()
    except Exception as error: raise unittest.SkipTest("x") from error  # <- broad-skip
    try: build()
    except Exception as error: give_up(error)  # <- broad-skip
    try: build()
    except Exception: raise pt.skip("x")  # <- broad-skip
    try: build()
    except Exception: pt.xfail("x")  # <- broad-skip
    try: build()
    except Exception:  # <- broad-skip
        bail("x")
        raise

def compiled():
    with contextlib.suppress(Exception):  # <- broad-skip
        return build()
    bail("x")

def test_narrow():
    try: build()
    except (OSError, ImportError): bail("x")
    try: build()
    except Exception as error:
        if "unsupported" in str(error):
            bail("x")
        raise
    try: build()
    except Exception as error:
        with pt.raises(RuntimeError): raise error
        bail("x")
    try: build()
    except Exception as error: give_up_if_known(error)
    try: build()
    except Exception: reader.skip(4)
    try: close()
    except Exception: pass
    bail("later")
"""
PROBES = """
import pytest
from contextlib import suppress

try: import cupy
except Exception: cupy = None  # <- broad-probe
try: start(); EXCUSE = None
except Exception as error: EXCUSE = str(error)  # <- broad-probe
pytestmark = pytest.mark.skipif(EXCUSE is not None, reason="x")
def is_hopper(device_id):
    try: return capability(device_id) >= 9
    except Exception: return False  # <- broad-probe
try: start(); HAVE_GPU = True
except Exception: HAVE_GPU = False  # <- broad-probe
NVML_AVAILABLE = False
with suppress(Exception):  # <- broad-probe
    start()
    NVML_AVAILABLE = True
try: import torch
except ImportError: torch = None

def supports_ipc(device):
    try: return device.ipc
    except Exception: return False  # <- broad-probe

def hasDriver():
    for name in NAMES:
        try: load(name)
        except Exception: continue  # <- broad-probe
        else: return True
    return False

def can_link():
    try: return link()
    except Exception: log("no")  # <- broad-probe

def is_ready():
    try: good = start()
    except Exception: good = False  # <- broad-probe
    return good

def version():
    try: return query()
    except Exception: return None  # <- broad-probe

OLD = version() is None

@pytest.mark.skipif(OLD, reason="old")
def test_new(): pass

def has_narrow():
    try: return query()
    except Exception as error:
        if error.code != 801: raise
        return False

def has_cleanup():
    try: close()
    except Exception: pass
    return False

def parse(text):
    try: return int(text)
    except Exception: return None

def remove(path):
    try: path.unlink(); return True
    except Exception: return False

def test_has_feature():
    try: result = run()
    except Exception: result = None
    assert result
"""
XFAILS = """
import pytest
from pytest import mark
xfail = pytest.mark.xfail
pytestmark = [mark.xfail]  # <- loose-xfail

@pytest.mark.xfail  # <- loose-xfail
@xfail(reason="x")  # <- loose-xfail
@xfail(True, strict=False, raises=Exception)  # <- loose-xfail
@mark.parametrize("n", [pytest.param(1, marks=mark.xfail(reason="x"))])  # <- loose-xfail
def test_loose(n): pass

@xfail(ON_ARM, reason="x")
@xfail(condition=ON_ARM, reason="x")
@xfail(raises=KeyError)
@xfail(strict=True)
@xfail(**OPTIONS)
def test_narrow(request):
    if ON_ARM:
        request.applymarker(xfail(reason="x"))
"""
IMPORTS = """
import pytest
from pytest import importorskip
importorskip("yaml")  # <- declared-importorskip
pytest.importorskip("cuda.pathfinder")  # <- declared-importorskip
pytest.importorskip(modname="Cython.Build")  # <- declared-importorskip
pytest.importorskip("cupy")  # <- declared-importorskip
pytest.importorskip("yaml", minversion="7")
pytest.importorskip("cuda.bindings")
pytest.importorskip("cffi")
pytest.importorskip("torch")
pytest.importorskip(NAME)
"""
SUPPRESSED = """
import pytest
try: build()
except Exception:  # farm: ignore[loose-xfail, broad-skip] the loader raises anything
    pytest.skip("x")
try: build()
except Exception:  # farm: ignore[loose-xfail]  # <- broad-skip
    pytest.skip("x")
pytestmark = pytest.mark.xfail(
    reason="x",
)  # farm: ignore
other = pytest.mark.xfail(reason="# farm: ignore")  # <- loose-xfail
"""
PYPROJECT = """
[project]
dependencies = ["PyYAML>=6", "cuda-pathfinder", "cffi; python_version < '3.15'"]
optional-dependencies = { torch = ["torch"], test = ["cupy-cuda13x"] }
[dependency-groups]
test = [{ include-group = "build" }]
build = ["cython", { include-group = "test" }]
"""


def flagged(folder, source):
    (folder / "tests").mkdir()
    (folder / "tests/test_sample.py").write_text(textwrap.dedent(source))
    report = lint_paths([folder])
    assert not report.problems
    return [(finding.line, finding.rule) for finding in report.findings]


@pytest.mark.parametrize("source", [SKIPS, PROBES, XFAILS, IMPORTS, SUPPRESSED], ids=range(5))
def test_marked_lines_are_flagged(tmp_path, source):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    marks = [(number, re.search(r"# <- (\S+)", line)) for number, line in enumerate(source.splitlines(), 1)]
    assert flagged(tmp_path, source) == [(number, mark[1]) for number, mark in marks if mark]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\nxfail_strict = True"),
        ("tox.ini", "[pytest]\naddopts = -o xfail_strict=true"),
        ("setup.cfg", "[tool:pytest]\nxfail_strict = 1"),
        ("pytest.toml", "[pytest]\nstrict = true"),
        ("pyproject.toml", "[tool.pytest.ini_options]\nxfail_strict = true"),
        ("pyproject.toml", "[tool.pytest]\nstrict_xfail = true"),
    ],
)
def test_strict_project_leaves_only_marks_that_opt_out(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    source = "import pytest\n@pytest.mark.xfail\n@pytest.mark.xfail(strict=False)\ndef test(): pass"
    assert flagged(tmp_path, source) == [(3, "loose-xfail")]


def test_an_own_extra_that_the_tests_include_is_declared(tmp_path):
    extras = 'test = ["pool[plots]"]\nplots = ["matplotlib", "pool[test]"]\ngpu = ["cupy"]'
    (tmp_path / "pyproject.toml").write_text(f'[project]\nname = "Pool"\n[project.optional-dependencies]\n{extras}')
    source = "import pytest\npytest.importorskip('matplotlib')\npytest.importorskip('cupy')"
    assert flagged(tmp_path, source) == [(2, "declared-importorskip")]
