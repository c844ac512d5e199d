"""farm.toml's changes to the built-in suites."""

import pytest

from orchestrator.config.settings import load_config
from orchestrator.config.suites import load_suite
from orchestrator.model.errors import BadInput


@pytest.fixture
def changed(tmp_path):
    def changed(text, name="cuda_core"):
        (tmp_path / "farm.toml").write_text(text)
        return load_suite(name, tmp_path / "elsewhere", load_config(tmp_path / "farm.toml").suite_changes)

    return changed


def test_tables_merge_and_values_replace(changed, tmp_path):
    own = changed("")
    (tmp_path / "mirror").mkdir()
    suite = changed("""
        [suite.cuda_core]
        source = { ref = "main", git = "mirror" }
        env.MINE = "1"
        pytest.args = ["...", "-x"]
        install.groups = ["other"]
        variants.old-numpy.packages = ["numpy<2"]
    """)
    assert suite.source == own.source.model_copy(update={"ref": "main", "git": str(tmp_path / "mirror")})
    assert suite.env == own.env | {"MINE": "1"}
    assert suite.pytest == own.pytest.model_copy(update={"args": (*own.pytest.args, "-x")})
    assert (suite.install.groups, suite.install.packages) == (("other",), own.install.packages)
    assert set(suite.variants) == {"old-numpy", *own.variants}


def test_one_more_guard_keeps_the_others(changed):
    own = changed("").leave_out
    assert changed('[[suite.cuda_core.leave_out]]\npath = "a"\nwhy = "b"').leave_out[1:] == own
    assert changed("suite.cuda_core.leave_out = []").leave_out == own
    own = changed("", "numba_cuda").skips.never_lift
    assert changed('suite.numba_cuda.skips.never_lift = ["a"]', "numba_cuda").skips.never_lift == ("a", *own)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[suite.cuda-core]", "suite.cuda-core: no built-in suite has this name; did you mean cuda_core"),
        ("suite.pathfinder.pytest.worker = 1", "unknown key suite.pathfinder.pytest.worker; did you mean workers"),
        ("suite.cuda_core.workers = 1", "it belongs in the table suite.cuda_core.pytest"),
        ("suite.cuda_core.pytest.gpus = 1", "it belongs in the table suite.cuda_core"),
        ('suite.cuda_core.pytest.args = "-x"', "suite.cuda_core.pytest.args: should be a list"),
        ('[[suite.cuda_core.leave_out]]\npath = "a"', "suite.cuda_core.leave_out[1].why is required"),
        ('suite.cuda_core.source = "main"', "suite.cuda_core.source: should be a table"),
        ('suite.cuda_core.source.path = "."', "--source cuda_core=PATH"),
        ('suite.cuda_core.install.releases."1.0" = []', "should be a range of versions"),
        ('suite.cuda_core.name = "other"', "suite.cuda_core.name"),
        ("suite.cuda_core = 1", "suite.cuda_core: should be a table"),
        ('[[suite]]\nname = "cuda_core"', "suite: should be a table"),
    ],
)
def test_a_fault_names_the_file_and_the_key(changed, text, words):
    with pytest.raises(BadInput, match=r"farm\.toml: ") as refusal:
        changed(text)
    assert words in str(refusal.value)
