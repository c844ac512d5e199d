"""Writes the commented files that a new farm starts from."""

from pathlib import Path

from orchestrator.model.errors import BadInput

STARTERS = Path(__file__).with_name("starters")


def write_starters(folder: Path) -> dict[Path, bool]:
    """Says of each file whether it was written. One that exists is kept."""
    written = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for starter in sorted(STARTERS.iterdir()):
            target = folder / starter.name
            written[target] = not target.exists()
            if written[target]:
                target.write_bytes(starter.read_bytes())
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}; choose a folder that you can write to") from error
    return written
