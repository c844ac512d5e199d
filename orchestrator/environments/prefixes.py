"""Builds environments as folders, one for each lock."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from orchestrator.config.settings import Config
from orchestrator.environments.cache import digest, make_once
from orchestrator.environments.indexes import Indexes, inherited, variables_without_toolkit
from orchestrator.environments.resolve.conda import install_conda
from orchestrator.environments.resolve.installer import Installer
from orchestrator.environments.resolve.locks import Resolver, check_frozen, renewed
from orchestrator.environments.resolve.wheels import UV_OPTIONS
from orchestrator.environments.toolkit.layout import Layout, conda_python
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import Command, run_tool
from orchestrator.model.environment import Mode
from orchestrator.model.job import JobSpec, Lock

_FOR_BUILDS = ("HOME", "USERPROFILE", "NETRC", "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "INCLUDE", "LIB")
# As with pip, a package's file that doesn't compile is no error.
_COMPILE = "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2, workers=0)"


def prepare_prefix(spec: JobSpec, lock: Lock | None, config: Config, root: Path, say: Callable[[str], None]) -> Lock:
    """The prefix is `root / lock.key`. In system mode it holds no toolkit: the machine brings its own."""
    target, indexes = Target.of(spec.environment), Indexes.of(config)
    if lock is None:
        lock = Resolver(spec, target, indexes, config.home, say).lock(own_toolkit=True)
        if system := ", ".join(spec.suite.install.system):
            note = f"[install] system applies to containers only; this machine must have {system}"
            lock = lock.model_copy(update={"notes": (*lock.notes, note)})
    check_frozen(lock)
    lock = renewed(lock, target)
    prefix = root / lock.key
    make_once(prefix, lambda: _build(lock, Layout(target, prefix), indexes, say))
    return lock


def _build(lock: Lock, layout: Layout, indexes: Indexes, say: Callable[[str], None]) -> None:
    target, prefix = layout.target, Path(layout.prefix)
    say(f"building a {target.mode} prefix for CUDA {target.cuda}" if target.cuda else "building a prefix without CUDA")
    if target.mode == Mode.CONDA:
        _install_compiled(lock, target, prefix, indexes)
    else:
        shared = prefix.with_name(f"python-{digest(lock.conda, target.platform)}")
        make_once(shared, lambda: _install_compiled(lock, target, shared, indexes))
        words = [*UV_OPTIONS, "venv", "--no-project", "--python", str(conda_python(target, shared)), str(prefix)]
        _run(Command("make a virtual environment", [find_uv_bin(), *words]), layout, indexes)
    installer = Installer(lock, layout, find_uv_bin())
    for command in installer.published():
        _run(command, layout, indexes)
    # A build writes into its source folder, and the frozen one must stay as it is.
    with tempfile.TemporaryDirectory(dir=prefix, ignore_cleanup_errors=True) as scratch:
        for name, frozen in lock.local.items():
            copy = Path(scratch, installer.place_of(name))
            copy.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if frozen.is_dir() else shutil.copy)(frozen, copy)
        if lock.local:
            say(f"installing {', '.join(lock.local)}")
        for command in installer.local(Path(scratch).absolute()):
            _run(command, layout, indexes)


def _install_compiled(lock: Lock, target: Target, prefix: Path, indexes: Indexes) -> None:
    """The bytecode in conda's packages doesn't match the times of the installed files, so jobs would compile again."""
    install_conda(lock.conda, target.platform, prefix, indexes)
    library = str(Layout(target, prefix).site_packages.parent)
    words = [str(conda_python(target, prefix)), "-I", "-c", _COMPILE, library]
    run_tool("compile conda's packages", words, variables_without_toolkit())


def _run(command: Command, layout: Layout, indexes: Indexes) -> None:
    inside = layout.variables(variables_without_toolkit() | inherited(_FOR_BUILDS), cuda_home=True)
    run_tool(command.task, command.words, {**indexes.local_variables(inside), **command.variables})
