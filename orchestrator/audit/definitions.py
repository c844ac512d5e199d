"""Finds a test among what its source defines."""

from orchestrator.model.baselines import Definitions
from pytest_cuda_farm.nodeids import parts_of
from pytest_cuda_farm.source.definitions import DOCTEST, OUTSIDE, TRIVIAL, Definition, Place, read_definitions

__all__ = ["OUTSIDE", "TRIVIAL", "Place", "definition_of", "place_of", "read_definitions"]


def place_of(test: str, definitions: Definitions) -> Place:
    """Where the source would define it. A doctest's id starts with its module's name, which depends on the import."""
    file, names, _ = parts_of(test)
    if names in (definitions.get(file) or ()) or "::" in names:
        return file, names
    folder, _, name = file.rpartition("/")
    if names == name:
        return file, DOCTEST
    module = folder.rpartition("/")[2] if name == "__init__.py" else name.removesuffix(".py")
    steps, path = names.split("."), file.removesuffix(".py").removesuffix("/__init__").split("/")
    ends = [end for end, step in enumerate(steps, 1) if step == module and steps[:end] == path[-end:]]
    ends = ends or [end for end, step in enumerate(steps, 1) if step == module]
    # A function may be named after its file.
    is_doctest = ends and ("." in names or DOCTEST in (definitions.get(file) or ()))
    return (file, DOCTEST + ".".join(steps[ends[-1] :])) if is_doctest else (file, names)


def definition_of(test: str, definitions: Definitions | None) -> Definition | None:
    """Where the file is there but doesn't spell the test out, that of the class or the file which makes it."""
    if not definitions:
        return None
    file, names = place_of(test, definitions)
    defined = definitions.get(file)
    if defined is None:
        return None
    if (found := defined.get(names)) and found.body:
        return found
    maker = next((name for name in (names.partition("::")[0], "") if name in defined), None)
    return Definition("") if maker is None else Definition("", defined[maker].shape, maker)
