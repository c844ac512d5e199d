"""Finds and loads suite files."""

from pathlib import Path

from orchestrator.config.files import load_toml, suggest
from orchestrator.config.shipped import SUITES
from orchestrator.model.errors import BadInput
from orchestrator.model.suite import Suite


def built_in_suites() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.toml"))


def load_suite(name_or_file: str, folder: Path) -> Suite:
    """A built-in suite by name, or a suite file relative to `folder`."""
    if name_or_file in built_in_suites():
        path = SUITES / f"{name_or_file}.toml"
    else:
        path = folder / Path(name_or_file).expanduser()
        if path.suffix.lower() != ".toml" and not path.is_file():
            hint = suggest(name_or_file, built_in_suites())
            raise BadInput(f"suite {name_or_file!r} is neither built in nor a .toml file; {hint}")
    suite = load_toml(path, Suite)
    if suite.source is None:
        return suite
    folders = {"path": suite.source.path, "support": suite.source.support}
    absolute = {key: (path.parent / given.expanduser()).resolve() for key, given in folders.items() if given}
    return suite.model_copy(update={"source": suite.source.model_copy(update=absolute)})
