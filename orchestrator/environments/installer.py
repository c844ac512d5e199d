"""The commands that install a lock's Python packages. They run inside the environment, be it a prefix or an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from orchestrator.environments.bindings import BINDINGS, Against, build_against
from orchestrator.environments.layout import Layout
from orchestrator.environments.local_packages import read_package
from orchestrator.environments.tools import Command
from orchestrator.environments.wheels import UV_OPTIONS, pin_lines, published_pins
from orchestrator.model.lock import Lock

# Makes one toolkit of the wheels in a folder and of further toolkits. The first to have a file gives it.
# Files are linked one by one, since headers reach each other through `..`. Windows lets few users make links.
_GATHER = """
import os, pathlib, shutil, sys
home, wheels, *others = map(pathlib.Path, sys.argv[1:])
link = shutil.copyfile if os.name == "nt" else os.symlink
for part in [*sorted(wheels.glob("nvidia/*")), *others]:
    for folder, _, names in os.walk(part.absolute(), followlinks=True):
        for file in (pathlib.Path(folder, name) for name in names if not name.startswith("__init__.")):
            place = home / file.relative_to(part.absolute())
            if file.exists() and not place.exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                link(file, place)
"""
_WRITE = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_text(sys.argv[2], encoding='utf-8')"


@dataclass(frozen=True)
class Installer:
    lock: Lock
    layout: Layout
    uv: str

    def published(self) -> list[Command]:
        layout, pins = self.layout, pin_lines(published_pins(self.lock))
        commands = [self._install("install Python packages", "--compile-bytecode", "--no-deps", *pins)]
        if layout.target.gathers_wheels:
            commands.append(self._python("make CUDA_HOME", _GATHER, layout.cuda_home, layout.site_packages))
        return commands

    def place_of(self, name: str) -> str:
        """Where under the scratch folder `local` expects a copy of the package."""
        return f"local/{name}/{self.lock.local[name].name}"

    def local(self, scratch: PurePath) -> list[Command]:
        return [command for name in self.lock.local for command in self._local(name, scratch)]

    def _local(self, name: str, scratch: PurePath) -> Iterator[Command]:
        lock, target = self.lock, self.layout.target
        options = ["--compile-bytecode", "--no-cache", "--no-sources"]
        options += [] if read_package(lock.local[name]).requires is None else ["--no-deps"]
        # A frozen folder has no git history from which setuptools-scm could take the version.
        variables = {
            f"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{each.upper().replace('-', '_')}": lock.packages.get(each, "0")
            for each in lock.local
        }
        against = build_against(name, lock, target)
        if against and against.minor != target.cuda:
            wheels, home = scratch / f"headers-{against.minor}", scratch / f"cuda-{against.minor}"
            task = f"get the headers of CUDA {against.minor}, which {name} needs with these {BINDINGS}"
            yield self._install(task, "--no-cache", f"--target={wheels}", target.header_wheels(against.minor))
            yield self._python(task, _GATHER, home, wheels, self.layout.cuda_home)
            variables |= {"CUDA_HOME": str(home), "CUDA_PATH": str(home)}
        if against and name != BINDINGS:
            file = scratch / f"constraints-{name}.txt"
            yield self._python(f"choose the {BINDINGS} for {name}", _WRITE, file, self._constraint(against, scratch))
            # uv splits this option at spaces, and a URL has none.
            options.append(f"--build-constraints={file.as_uri()}")
        install = self._install(f"install {name}", *options, str(scratch / self.place_of(name)))
        yield Command(install.task, install.words, variables)

    def _constraint(self, against: Against, scratch: PurePath) -> str:
        return against.constraint or f"{BINDINGS} @ {(scratch / self.place_of(BINDINGS)).as_uri()}"

    def _install(self, task: str, *words: str) -> Command:
        return Command(task, [self.uv, *UV_OPTIONS, "pip", "install", "--python", str(self.layout.python), *words])

    def _python(self, task: str, code: str, *arguments: str | PurePath) -> Command:
        return Command(task, [str(self.layout.python), "-I", "-c", code, *map(str, arguments)])
