"""What programs written against a release do: its commands, options and routes. Lines are only ever added."""

import csv
import hashlib
import io
import json
import re
import shlex
import sys
import tomllib
from xml.etree import ElementTree

import httpx

from tests.releases.history import isolate, key_of, record_with_plugin
from tests.support.dashboard import BEARER, TOKEN, serving
from tests.support.farm import eventually

# Each line starts with the exit code that the release gives.
READING = """
    0 --version
    0 runs --json
    0 runs --json --config cluster.toml
    0 runs --json --branch main --limit 2
    0 show tuesday --json --tests
    0 show tuesday --json --outcome failing,skipped --suite lib --env wheel
    0 show good --json --tests
    0 show swept --json --tests
    0 show plugin --json --tests
    0 show killed --json --tests
    2 show no-such-run
    0 logs good --suite sample --env local
    0 export tuesday --output exported/imported --suite lib --env wheel
    0 export swept -o exported/run
    1 audit tuesday --json --all
    1 audit tuesday --json --against monday
    1 audit tuesday --format csv
    1 audit tuesday --format junit
    1 audit swept --format github
    1 audit swept --format markdown
    1 audit swept --json
    3 audit killed --json
    0 coverage tuesday --json --tests --suite lib
    0 diff monday tuesday --json --tests --suite lib --env wheel
    0 diff wheel conda --run tuesday --json
    0 history test_lost --json --suite lib --env wheel --branch main --limit 5
    0 sweep --list --json
    1 lint sample --json
    1 lint sample --sarif
    0 probe --json --python {python}
    0 plan --json --suite sample.toml --mode wheel,conda --cu 12,13.0 --python-version 3.12 --platform linux-64 \
        --no-gpu --variant plain,strict --with attrs --without numpy --source sample=sample --backend native \
        --refresh --branch trial --label planned -- -x
    2 plan --config fleet.toml --suite sample.toml --backend docker --host elsewhere --gpu H100
    1 audit tuesday --json --rebuild
"""
WRITING = """
    0 resume killed --json --explain-seconds 0
    0 show killed --json --tests
    0 cancel good
    0 explain test_probed --json --run swept --suite sample --env local
    0 challenge swept --json --all --suite sample --env local --test '*' --reason '*' --timeout 300
    7 shell good --suite sample --env local --command 'exit 7'
    2 shell no-such-run -c true
    1 run --json --python {python} --env local --label again --explain-seconds 0
    1 check --json --suite sample.toml --python {python} --env local --base main --all --explain-seconds 0
    0 build --json --python {python} --env local
    2 build --python {python} --env local --push
    0 import tuesday.json --json --suite lib --env wheel --facts facts.json --label wednesday
    1 audit wednesday --json
    0 import monday.json --json --suite lib --env wheel --branch old --partial --time 2020-01-01T00:00
    0 import released.jsonl --json --suite own --env old-plugin --label reports
    0 import recorded.jsonl --suite own --env new-plugin --label reports
    0 waive {lost} --run tuesday --why Soon --expires 2999-01-01 --owner team
    0 waive --suite lib --env wheel --tests '*broken' --rule new-failure --reason 'bo*' --why Known --expires 2999-01-01
    1 audit tuesday --json
    0 hosts --config fleet.toml --json --drain desk
    0 hosts --config fleet.toml --json --undrain desk
    0 hosts --config fleet.toml --json --forget desk
    0 init fresh
    0 backup backup.db
    0 gc --json --dry-run --run-days 30 --cache-days 30
"""
# Last, since the steps of a sweep's bisections use up ids.
SWEEP = """
    1 sweep leap --json --label swept-again
    0 runs --json --limit 1
    0 accept {probed} --run swept --why Meant
    1 audit swept --json
"""
CLIENT = """
    0 import tuesday.json --suite lib --env wheel --facts facts.json --label {name} --branch {name}
    1 audit --json --baseline {url}
    0 push {url} {name} --json --label {name}-pushed --branch {name}
"""
ROUTES = """
    200 /healthz
    200 /metrics?branch=main
    200 /badge.svg?suite=lib&env=conda
    200 /api/runs?branch=main&limit=3&offset=1
    200 /api/runs/tuesday?suite=lib&env=wheel&tests=true
    200 /api/runs/tuesday/findings?against=monday
    404 /api/runs/no-such-run
    200 /api/overview
    200 /api/findings
    200 /api/findings/{lost}
    200 /api/jobs/2
    200 /api/jobs/5
    200 /api/jobs/5/log
    200 /api/jobs/2/files/2
    200 /api/tests?q=test_
    200 /api/history?suite=lib&id=tests/test_lib.py::test_lost
    200 /api/compare?before=monday&after=tuesday
    200 /api/grid/environments?suite=lib
    200 /api/grid/runs?suite=lib&env=wheel
    200 /api/skips
    200 /api/toolkits
    200 /api/trends
    200 /api/baseline?suite=lib&env=wheel&branch=main
    200 /api/baseline?suite=lib&env=unknown
"""
UNDER_WAY = ("queued", "preparing", "running")


class Replay:
    """Plays it all with one farm. `answers` has what each step gave, and `expected` the code that it should give."""

    def __init__(self, farm, release, receiver):
        self.farm, self.release, self.receiver = isolate(farm), release, receiver
        self.answers, self.expected = {}, {}
        self.phase = "reading"

    def play(self):
        farm = self.farm
        self.names = {"python": sys.executable}
        self.names |= {"lost": key_of(farm, "tuesday", "no luck"), "probed": key_of(farm, "swept", "no feature")}
        self.commands(farm, READING)
        self.note("exported files", digests(farm.folder / "exported"))
        farm.variables["FARM_TOKEN"] = TOKEN
        with (
            serving(farm, "serve", "--host", "127.0.0.1", "--allow-host", "farm.example.com") as url,
            httpx.Client(base_url=url, headers=BEARER, trust_env=False, timeout=300) as self.http,
        ):
            self.openapi = self.http.get("/openapi.json").json()
            for status, path in steps(ROUTES):
                self.request(status, "GET", path)
            self.phase = "writing"
            self.note("pytest -p pytest_cuda_farm", record_with_plugin(farm, "recorded.jsonl"))
            self.commands(farm, WRITING)
            (job,) = farm.document("show", "reports", "--tests", "--env", "new-plugin")["jobs"]
            self.note("tests that the plugin recorded", job["tests"])
            self.note("waivers.toml", tomllib.loads((farm.folder / "waivers.toml").read_text()))
            self.note("files of init", sorted(path.name for path in (farm.folder / "fresh").iterdir()))
            self.post()
            self.use_client(self.release, "released", url)
            self.use_client(type(farm), "own", url)
            self.receiver.messages.clear()
            self.commands(farm, SWEEP)
            self.note("notifications", [message["type"] for message in self.receiver.messages])
        return self

    def note(self, step, answer, expected=None):
        name = f"{self.phase}: {step}"
        assert name not in self.answers
        self.answers[name] = answer
        if expected is not None:
            self.expected[name] = int(expected)

    def commands(self, farm, lines, who="farm", **names):
        for code, line in steps(lines):
            words = [word.format(**self.names, **names) for word in shlex.split(line)]
            done = farm.command(*words, expect=None)
            stdout = re.sub(r"http://127\.0\.0\.1:\d+", "http://server", done.stdout)
            answer = {"code": done.returncode, "output": read_output(words, stdout)}
            self.note(f"{who} {line}", answer | {"stderr": done.stderr}, code)

    def request(self, status, method, path, **body):
        response = self.http.request(method, path.format(**self.names), **body)
        kind = response.headers["content-type"].partition(";")[0]
        answer = {"code": response.status_code, "type": kind, "output": read_body(path, kind, response)}
        self.note(f"{method} {path}", answer | {"location": response.headers.get("location")}, status)

    def post(self):
        read = {"report": "tuesday.json", "facts": "facts.json"}
        files = {field: (name, (self.farm.folder / name).read_bytes()) for field, name in read.items()}
        form = {"suite": "lib", "env": "conda", "label": "posted", "branch": "main", "partial": "false"}
        self.request(200, "POST", "/api/imports", data=form, files=files)
        self.request(200, "POST", "/api/findings/{lost}/accept", json={"why": "Meant", "by": "me", "run": "tuesday"})
        self.request(401, "POST", "/api/pushes", headers={"Authorization": "Bearer wrong"})
        choices = {"suites": ["sample.toml"], "python": sys.executable, "env": "local", "args": ["-k", "passes"]}
        # What the answer says of the jobs depends on how far they have come.
        started = self.http.post("/api/runs", json=choices | {"label": "started"})
        answer = {"code": started.status_code, "location": started.headers["location"]}
        self.note("POST /api/runs", answer | {"keys": dict.fromkeys(started.json())}, 202)
        eventually(lambda: self.http.get("/api/runs?limit=1").json()["runs"][0]["status"] not in UNDER_WAY)
        self.request(200, "GET", "/api/runs/started?tests=true")
        self.request(202, "POST", "/api/runs/good/cancel")

    def use_client(self, code, name, url):
        client = isolate(code(self.farm.folder))
        client.variables |= {"FARM_HOME": str(client.folder / name), "FARM_TOKEN": TOKEN}
        self.commands(client, CLIENT, f"{name} farm", name=name, url=url.rstrip("/"))
        self.request(200, "GET", f"/api/runs/{name}-pushed?tests=true")


def steps(lines):
    return [" ".join(line.split()).split(" ", 1) for line in lines.strip().splitlines()]


def read_output(words, text):
    """What a program can rely on. Tables and reports are for people."""
    if not text:
        return None
    if "--json" in words:
        return json.loads(text)
    if "--sarif" in words:
        # The list of rules may grow, like the keys of an object.
        document = json.loads(text)
        for driver in (run["tool"]["driver"] for run in document["runs"]):
            driver["rules"] = dict(enumerate(driver["rules"]))
        return document
    if "csv" in words:
        return list(csv.DictReader(io.StringIO(text)))
    if "junit" in words:
        return [{"tag": element.tag, **element.attrib} for element in ElementTree.fromstring(text).iter()]
    if "github" in words:
        return re.findall(r"^::(\w+) (?:file=([^,]+),line=(\d+))?", text, re.MULTILINE)
    return text if words[0] == "logs" else None


def read_body(path, kind, response):
    if path.startswith("/metrics"):
        return dict(line.rsplit(" ", 1) for line in response.text.splitlines() if not line.startswith("#"))
    if kind == "image/svg+xml":
        return ElementTree.fromstring(response.text).tag
    return response.json() if kind == "application/json" else response.text


def digests(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
