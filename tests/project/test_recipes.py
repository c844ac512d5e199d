"""The CI guide's recipes, read from the page, gate a life of pull requests. Only their installs are left out."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path
from string import Template
from types import SimpleNamespace

import pytest
import yaml

from orchestrator.service.findings.settlements import WHY_ACCEPTED
from tests.support.dashboard import TOKEN, serving
from tests.support.farm import Farm
from tests.support.interpreter import PYTHON
from tests.support.repository import Repository

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/guides/ci.md").read_text(encoding="utf-8")
WORKFLOW, PIPELINE = map(yaml.safe_load, re.findall(r"(?s)```yaml\n(.*?)```", PAGE))
ACCEPT = re.search(r"(?s)## When a pull request is blocked.*?```sh\n(.*?)```", PAGE)[1]
# `farm` hands its words to the test, whose fork of the command saves a second each time.
COMMANDS = rf"""
pip() {{ :; }}
pipx() {{ :; }}
pytest() {{ PYTHONPATH={ROOT}/pytest_cuda_farm/src {PYTHON} -m pytest -p pytest_cuda_farm "$@"; }}
farm() {{ (IFS=$'\t'; echo "$FARM_HOME$IFS$*") >&3; read -r status; cat ../printed; return "$status"; }}
exec 3>&1 >>../log 2>&1
"""
LIBRARY = "FORMATS = ['csv', 'xml']\ndef has_ipc(): return True\n"
TESTS = """
import pytest
import mylib

def test_sum(): assert sum([1, 2]) == 3
def test_legacy(): assert "old".upper() == "OLD"

@pytest.mark.parametrize("name", mylib.FORMATS)
def test_format(name): assert name.islower()

@pytest.mark.skipif(not mylib.has_ipc(), reason="IPC is not supported")
def test_ipc(): assert mylib.has_ipc()
"""


class Forge:
    """Gives each job a fresh clone. `settings` are the project's variables, and `secrets` are only for main."""

    def __init__(self, folder, settings, secrets):
        self.folder, self.settings, self.secrets = folder, settings, secrets
        self.repository, self.clone, self.jobs = Repository(folder / "origin"), folder / "clone", 0

    def job(self, branch):
        """Whether it passed."""
        self.jobs += 1
        shutil.rmtree(self.clone, ignore_errors=True)
        (self.folder / "log").write_text("")
        self.repository.git("clone", "-q", "--branch", branch, ".", self.clone)
        return self.steps(None if branch == "main" else self.jobs)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def git(self, *words):
        return self.repository.git("-C", self.clone, *words)

    def shell(self, script, variables):
        farm = Farm(self.clone)
        farm.variables |= variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["bash", "-ec", COMMANDS + script], cwd=self.clone, env=farm.variables, **pipes) as shell:
            for line in shell.stdout:
                farm.variables["FARM_HOME"], *words = line.rstrip("\n").split("\t")
                done = farm.command(*words, expect=None)
                assert done.returncode in (0, 1), done.stderr
                (self.folder / "printed").write_text(done.stdout)
                print(done.returncode, file=shell.stdin, flush=True)
        return shell.returncode == 0

    def save(self, path, store):
        shutil.rmtree(self.folder / store, ignore_errors=True)
        shutil.copytree(self.clone / path, self.folder / store)

    def restore(self, store, path):
        """With a server, there is no cache to lean on."""
        if (self.folder / store).exists() and not (store == "cache" and self.settings["FARM_URL"]):
            shutil.copytree(self.folder / store, self.clone / path)


class GitHub(Forge):
    def steps(self, request):
        if request:
            head = self.git("rev-parse", "HEAD")
            self.git("checkout", "-q", "--detach", "origin/main")
            self.git("merge", "-q", "--no-ff", "-m", "Merge", head)
        job, passed = WORKFLOW["jobs"]["test"], True
        event, ref = ("pull_request", f"{request}/merge") if request else ("push", "main")
        contexts = {
            "github": SimpleNamespace(event_name=event, ref_name=ref),
            "vars": SimpleNamespace(**self.settings),
            "secrets": SimpleNamespace(**self.secrets),
            "cancelled": lambda: False,
            "failure": lambda: not passed,
        }

        def value(text):
            if not text.startswith("${{"):
                return text
            return eval(text[3:-2].replace("&&", "and").replace("||", "or").replace("!", "not "), contexts)

        variables = {name: value(text) for name, text in job["env"].items()}
        contexts["env"] = SimpleNamespace(**variables)
        variables |= {"GITHUB_STEP_SUMMARY": str(self.clone / "findings")}
        actions = {
            "actions/checkout": lambda _: None,
            "actions/cache/restore": lambda given: self.restore("cache", given["path"]),
            "actions/cache/save": lambda given: self.save(given["path"], "cache"),
            "actions/upload-artifact": lambda given: self.save(given["path"], "artifact"),
        }
        for step in (step for step in job["steps"] if (value(step["if"]) if "if" in step else passed)):
            if "run" in step:
                own = {name: value(text) for name, text in step.get("env", {}).items()}
                passed &= self.shell(step["run"], variables | own)
            else:
                actions[step["uses"].partition("@")[0]](step["with"])
        return passed

    @property
    def findings(self):
        return (self.clone / "findings").read_text()


class GitLab(Forge):
    def steps(self, request):
        job = PIPELINE["test"]
        given = {"CI_MERGE_REQUEST_IID": str(request)} if request else {"CI_COMMIT_BRANCH": "main"} | self.secrets
        variables = job["variables"] | self.settings | given | {"CI_DEFAULT_BRANCH": "main"}

        def holds(rule):
            sides = {variables.get(name) for name in re.findall(r"\$(\w+)", rule["if"])}
            return len(sides) == 1 and None not in sides

        chosen = next(filter(holds, job["rules"]))["variables"]
        variables |= {name: Template(text).substitute(variables) for name, text in chosen.items()}
        cache, artifacts = job["cache"], job["artifacts"]
        self.restore("cache", *cache["paths"])
        passed = self.shell("\n".join(job["script"]), variables)
        if "push" in Template(cache["policy"]).substitute(variables) and (passed or cache.get("when") == "always"):
            self.save(*cache["paths"], "cache")
        if passed or artifacts.get("when") == "always":
            self.save(*artifacts["paths"], "artifact")
        return passed

    @property
    def findings(self):
        return (self.clone / PIPELINE["test"]["artifacts"]["reports"]["junit"]).read_text()


@pytest.mark.long
@pytest.mark.parametrize(("kind", "has_server"), [(GitHub, False), (GitLab, True)])
def test_a_recipe_blocks_only_the_change_that_loses_tests(farm, kind, has_server):
    farm.variables["FARM_TOKEN"] = TOKEN
    with serving(farm) if has_server else contextlib.nullcontext("") as url:
        forge = kind(farm.folder, {"FARM_URL": url}, {"FARM_TOKEN": TOKEN})
        git, commit = forge.repository.git, forge.repository.commit

        def propose(branch, files, start="main"):
            git("checkout", "-q", "-B", branch, start)
            commit(branch, files)
            return forge.job(branch)

        def merge(*branches):
            git("checkout", "-q", "main")
            for branch in branches:
                git("merge", "-q", "--no-ff", "-m", f"Merge {branch}", branch)
            return forge.job("main")

        start = commit("Start", {"mylib.py": LIBRARY, "tests/test_lib.py": TESTS})
        assert merge(), forge.log

        assert not propose("harmful", {"mylib.py": LIBRARY.replace("True", "False")})
        assert "IPC is not supported" in forge.findings
        assert not merge("harmful")
        assert propose("harmless", {"README": "Main has lost a test, but not through this change."}), forge.log
        assert propose("revert", {"mylib.py": LIBRARY}), forge.log
        assert merge("harmless", "revert"), forge.log

        renamed = TESTS.replace("test_sum", "test_addition")
        assert propose("rename", {"tests/test_lib.py": None, "tests/test_core.py": renamed}, start), forge.log

        without = {"mylib.py": LIBRARY.replace(", 'xml'", ""), "tests/test_core.py": re.sub(".*legacy.*", "", renamed)}
        assert not propose("removal", without, "rename")
        assert re.search('(at `|file=")tests/test_core.py', forge.findings)
        printed = re.search(r"farm accept [^`\n]*", forge.log + forge.findings)[0].replace(WHY_ACCEPTED, "No XML")
        shutil.rmtree(forge.clone / ".farm")
        forge.restore("artifact", ".farm")
        assert forge.shell(re.sub("farm accept .*", printed, ACCEPT), {}), forge.log
        assert propose("removal", {"waivers.toml": forge.git("show", ":waivers.toml")}, "removal"), forge.log
        assert merge("removal"), forge.log

        assert not propose("failing", {"tests/test_new.py": "def test_new(): assert 1 == 2"})
