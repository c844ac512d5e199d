"""Carries an attempt's files into its pod, and its journal out, through the API server."""

import io
import json
import re
import tarfile
import tempfile
from pathlib import Path

from orchestrator.backends.clusters import passable
from orchestrator.backends.kubernetes_api import Namespace
from orchestrator.backends.kubernetes_pod import DELIVERED, FOLDER, LAUNCH
from orchestrator.backends.protocol import Attempt
from orchestrator.environments.archives import in_blocks
from orchestrator.environments.images import image_variables
from orchestrator.environments.recipes import Target
from orchestrator.payload.staging import ENTRY

_GAP = b"farm: the kubelet rotated this part of the pod's log away before it was read"
# The input has no end that older servers pass on, so its size is given. A second delivery changes nothing.
_UNPACK = (
    f'if [ -e {DELIVERED} ]; then head -c "$0" >/dev/null; '
    f'else head -c "$0" | tar -xz -C {FOLDER} && touch {DELIVERED}; fi'
)


def deliver(namespace: Namespace, pod: str, attempt: Attempt) -> None:
    with tempfile.TemporaryFile(dir=attempt.folder.parent) as packed:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as files:
            for path in attempt.folder.iterdir():
                files.add(path, path.name)
            launch, entry = _launch(attempt), tarfile.TarInfo(LAUNCH)
            entry.size = len(launch)
            files.addfile(entry, io.BytesIO(launch))
        size = packed.tell()
        packed.seek(0)
        namespace.execute(pod, ["sh", "-c", _UNPACK, str(size)], in_blocks(packed))


def extend_journal(journal: Path, log: bytes, *, is_whole: bool) -> bool:
    """Appends the lines that it lacks. False where `log` is only an end, and begins too late."""
    with journal.open("ab") as file:
        for match in re.finditer(rb"^(\d+) (.*\n)", log, re.M):
            missing, line = int(match[1]) - file.tell(), match[2]
            if missing > 0 and not is_whole:
                return False
            if missing > 0:
                file.write(_GAP.ljust(missing)[: missing - 1] + b"\n")
            file.write(line[max(0, -missing) :])
    return True


def has_gap(journal: Path) -> bool:
    return journal.exists() and _GAP in journal.read_bytes()


def _launch(attempt: Attempt) -> bytes:
    """The passed variables may be secrets, so they are neither in the pod's description nor on this disk."""
    spec = attempt.spec
    variables = image_variables(Target.of(spec.environment), cuda_home=spec.suite.cuda_home)
    variables |= {"HOME": f"{FOLDER}/home", "USER": "farm", **passable(attempt)}
    return json.dumps({"entry": ENTRY, "variables": variables}).encode()
