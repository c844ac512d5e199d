"""The built-in suites against small checkouts in each layout that cuda-python has had."""

import shutil

import pytest

from orchestrator.config.suites import Changes, load_suite
from orchestrator.environments.resolve.requirements import PAYLOAD_PACKAGES, wishes_of
from orchestrator.environments.sources.arguments import arguments_for_job
from orchestrator.environments.sources.checkouts import source_for
from orchestrator.environments.sources.snapshots import left_out_paths, snapshot
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.errors import BadInput, Unavailable
from tests.support.docker_engine import quiet, spec_for

GROUP = '[dependency-groups]\ntest = ["pytest==9.1.0", "cuda-python-test-helpers"]'
LOOSE_GROUP = '[dependency-groups]\ntest = ["pytest>=6"]'
EXTRA = '[project.optional-dependencies]\nall = ["nvidia-cuda-nvrtc-cu12"]\ntest = ["pytest>=6", "pyglet"]'


def bindings(folder, tables=GROUP):
    head = '[build-system]\nrequires = ["Cython>=3.2", "pyclibrary"]\n[project]\nname = "cuda-bindings"\n'
    return {
        f"{folder}/pyproject.toml": head + tables,
        f"{folder}/tests/test_a.py": f"import Cython  # {folder}",
        "cuda_python_test_helpers/pyproject.toml": '[project]\nname = "cuda-python-test-helpers"',
    }


SPLIT = bindings("cuda_bindings_12", EXTRA) | bindings("cuda_bindings_13")


def origin(source):
    """The checkout's folder that the job finds at the suite's subdir."""
    return (source.folder / "cuda_bindings/tests/test_a.py").read_text().partition("# ")[2]


@pytest.fixture
def suite(tmp_path):
    return load_suite("cuda_bindings", tmp_path)


@pytest.fixture
def resolve(repository, home, tmp_path):
    def resolve(cuda, version, **keys):
        changes = Changes({"cuda_bindings": {"source": {"git": "repository", **keys}}}, tmp_path / "farm.toml")
        spec = spec_for(cuda=cuda).model_copy(update={"suite": load_suite("cuda_bindings", tmp_path, changes)})
        source = source_for(spec, {"cuda-bindings": version} if version else {}, home, quiet)
        wishes = wishes_of(spec, Target.of(spec.environment), source, ())
        return origin(source), set(wishes.requirements) - set(PAYLOAD_PACKAGES)

    return resolve


def test_each_release_gets_its_own_folder_and_dependencies(repository, resolve):
    repository.commit(bindings("cuda_bindings", LOOSE_GROUP))
    repository.git("tag", "v13.3.0")
    repository.commit(bindings("cuda_bindings"))
    repository.git("tag", "v13.3.2")
    shutil.rmtree(repository.folder / "cuda_bindings")
    repository.commit(SPLIT)
    repository.git("tag", "v12.9.11")
    repository.git("tag", "v13.5.1")
    repository.commit(
        bindings("cuda_bindings_13", LOOSE_GROUP) | {"cuda_bindings_13/docs/source/release/13.6.0-notes.rst": ""}
    )

    assert resolve("13", "13.3.0") == ("cuda_bindings", {"pytest>=6", "pytest<9.1", "Cython>=3.2"})
    assert resolve("13", "13.3.2") == ("cuda_bindings", {"pytest==9.1.0", "Cython>=3.2"})
    assert resolve("13", "13.5.1") == ("cuda_bindings_13", {"pytest==9.1.0", "Cython>=3.2"})
    assert resolve("12", "12.9.11") == ("cuda_bindings_12", {"pytest>=6", "pytest<9.1", "pyglet", "Cython>=3.2"})
    assert resolve("13", "12.9.11")[0] == resolve("12", None, ref="main")[0] == "cuda_bindings_12"
    assert resolve("13", None, ref="main") == ("cuda_bindings_13", {"pytest>=6", "Cython>=3.2"})


@pytest.mark.parametrize(
    ("files", "for_12", "for_13"),
    [
        (bindings("cuda_bindings"), "cuda_bindings", "cuda_bindings"),
        (bindings("cuda_bindings") | bindings("cuda_bindings_12"), "cuda_bindings_12", "cuda_bindings"),
        (SPLIT | {"cuda_bindings/tests/test_left_behind.py": ""}, "cuda_bindings_12", "cuda_bindings_13"),
        (bindings("src/old", EXTRA) | bindings("src/cu13"), "src/old", "src/cu13"),
        (bindings("cuda_bindings") | bindings("legacy/cuda_bindings_12"), "legacy/cuda_bindings_12", "cuda_bindings"),
    ],
)
def test_a_checkout_is_given_by_its_root_or_a_package_folder(repository, home, suite, files, for_12, for_13):
    repository.commit(files)
    for major, folder in (("12", for_12), ("13", for_13)):
        source = snapshot(repository.folder, suite, home, [major])
        assert origin(source) == folder
        assert [file.name for file in source.folder.glob("cuda_bindings/tests/*")] == ["test_a.py"]
        assert snapshot(repository.folder / for_13, suite, home, [major]) == source
        assert snapshot(repository.folder / folder, suite, home) == source


def test_a_package_folder_that_stands_alone_brings_no_neighbours(repository, home, suite):
    repository.commit(bindings("mine"))
    shutil.rmtree(repository.folder / ".git")
    source = snapshot(repository.folder / "mine", suite, home, ["13"])
    assert origin(source) == "mine"
    assert not (source.folder / "cuda_python_test_helpers").exists()


def test_each_major_has_its_own_line_of_releases(repository, home, suite):
    repository.commit(SPLIT)
    repository.git("tag", "v13.5.1")
    repository.commit({"README": ""})
    repository.git("tag", "v12.9.11")
    assert [snapshot(repository.folder, suite, home, [major]).release for major in ("12", "13")] == [
        "12.9.11",
        "13.5.1",
    ]


def test_a_typed_path_names_the_same_tests_in_each_major(repository, suite):
    repository.commit(SPLIT)
    for major in ("12", "13"):
        typed = ["cuda_bindings_13/tests/test_a.py::test_x"]
        assert arguments_for_job(typed, repository.folder, suite, repository.folder, [major]) == (
            "tests/test_a.py::test_x",
        )


def test_a_move_that_cannot_be_followed_names_what_is_there_and_the_key(repository, resolve, home, suite):
    repository.commit(
        {"driver/pyproject.toml": f'[project]\nname = "cuda-driver"\n{GROUP}', "driver/tests/test_a.py": ""}
    )
    words = r"names cuda-bindings for CUDA 13.*driver \(cuda-driver\).*subdir under \[suite.cuda_b"
    with pytest.raises(Unavailable, match=words):
        resolve("13", None, ref="main")
    repository.commit(bindings("cuda_bindings_13"))
    with pytest.raises(BadInput, match=r"for CUDA 12.*it has cuda_bindings_13\."):
        snapshot(repository.folder, suite, home, ["12"])


@pytest.mark.parametrize(
    ("name", "kept", "left_out"),
    [
        (
            "cuda_bindings",
            "test_cuda.py test_examples.py legacy_api/test_legacy_cuda.py nvvm/test_nvvm.py",
            "nvml/test_gpu.py legacy_api/nvml/test_a.py test_cufile.py legacy_api/test_legacy_cufile.py "
            "cython/test_cython.py example_tests/test_samples.py",
        ),
        (
            "cuda_core",
            "test_device.py example_tests/test_basic_examples.py example_tests/test_run_samples.py",
            "system/test_nvml_context.py test_system_device.py test_checkpoint.py example_tests/test_samples.py",
        ),
    ],
)
@pytest.mark.parametrize(
    ("subdir", "tests"), [("a", "a/tests"), ("a", "a/test"), ("a", "a_13/tests"), ("a_13/tests", "a_13/tests")]
)
def test_tests_that_touch_settings_are_left_out_wherever_they_lie(tmp_path, name, kept, left_out, subdir, tests):
    (tmp_path / subdir).mkdir(parents=True)
    for file in f"{kept} {left_out}".split():
        (tmp_path / tests / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / tests / file).touch()
    suite = load_suite(name, tmp_path, Changes({name: {"source": {"subdir": subdir}}}, tmp_path / "farm.toml"))
    barred = [(tmp_path / subdir / path).resolve() for path in left_out_paths(suite, tmp_path)]
    running = [file for file in tmp_path.rglob("*.py") if not any(map(file.is_relative_to, barred))]
    assert sorted(running) == sorted(tmp_path / tests / file for file in kept.split())


def test_a_folder_of_another_major_is_refused(repository, resolve):
    repository.commit(SPLIT)
    with pytest.raises(Unavailable, match=r'for CUDA 13 in .*job is for CUDA 12.*"cuda_bindings_{major}/tests"'):
        resolve("12", None, ref="main", subdir="cuda_bindings_13/tests")


def test_renamed_tests_are_named_with_the_keys_to_set(repository, resolve):
    repository.commit({name.replace("/tests/", "/test/"): text for name, text in bindings("cuda_bindings").items()})
    words = (
        "no path 'tests' in cuda_bindings.*lie in cuda_bindings/test. .*cuda_bindings.pytest.args or .*source.subdir"
    )
    with pytest.raises(Unavailable, match=words):
        resolve("13", None, ref="main")


def test_numba_cuda_fails_on_deprecations_but_numba_s_own(farm):
    shutil.copytree(load_suite("numba_cuda", farm.folder).source.path, farm.folder / "sample")
    for package in ("numba/core", "numba/cuda/core"):
        farm.write(f"sample/{package}/errors.py", "class NumbaDeprecationWarning(DeprecationWarning): pass")
    # In place of pytest-benchmark.
    farm.write(
        "sample/conftest.py", "def pytest_addoption(parser): parser.addoption('--benchmark-disable', action='count')"
    )
    tests = """
        import warnings, numba.core.errors, numba.cuda.core.errors

        def test_numba(): warnings.warn("old", numba.core.errors.NumbaDeprecationWarning)
        def test_cuda(): warnings.warn("old", numba.cuda.core.errors.NumbaDeprecationWarning)
        def test_other(): warnings.warn("old", DeprecationWarning)
    """
    farm.write_suite(tests, 'workers = 2\npythonpath = ["."]')
    farm.run_sample(expect=1)
    assert farm.outcomes() == {"test_numba": "passed", "test_cuda": "passed", "test_other": "failed"}
