import ast
import subprocess
import sys
from pathlib import Path

from orchestrator.backends.registry import BACKENDS, clusters
from orchestrator.config.settings import Settings
from orchestrator.model.hosts import Host

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "orchestrator/backends"
# Here the word is the program that ssh starts on a host.
OTHER_MEANING = {"orchestrator/environments/images/client.py: docker"}


def names_in(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Constant) and node.value in BACKENDS:
            yield node.value
        elif isinstance(node, ast.Attribute) and node.attr in BACKENDS:
            yield node.attr
        elif isinstance(node, ast.ImportFrom):
            yield from (name for name in BACKENDS if f"backends.{name}" in (node.module or ""))


def test_no_code_outside_the_backends_names_one():
    files = [path for part in ("orchestrator", "dashboard") for path in (ROOT / part).rglob("*.py")]
    outside = [path for path in files if not path.is_relative_to(FOLDER)]
    assert {f"{path.relative_to(ROOT).as_posix()}: {it}" for path in outside for it in names_in(path)} == OTHER_MEANING


def test_each_backend_is_a_folder_and_each_cluster_has_a_table():
    assert {path.parent.name for path in FOLDER.glob("*/backend.py")} == set(BACKENDS)
    assert set(clusters()) <= set(Settings.model_fields)


def test_a_survey_of_the_first_release_is_still_a_cluster_s():
    stored = '{"name": "a", "backend": "slurm", "platform": "linux-64", "cores": 1, "schedules": true}'
    assert Host.model_validate_json(Host.model_validate_json(stored).model_dump_json()).is_cluster


def test_everyday_commands_load_no_heavy_client():
    code = "import sys; from orchestrator.cli.commands import results, run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"alembic", "apprise", "docker", "fastapi", "kubernetes", "rattler"} & set(loaded)
