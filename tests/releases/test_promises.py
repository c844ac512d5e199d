"""What a release stored opens whole, and what was written against it keeps working."""

import re
from datetime import datetime

import pytest

from tests.releases import replay
from tests.support.farm import Farm

pytestmark = pytest.mark.releases

PROSE = {"stderr", "summary", "note", "detail"}
"""Keys whose words may change."""
MEASURED = {"duration", "seconds"}
"""Keys whose numbers differ between two runs of the same tests. What the release stored must still agree."""
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|\+00:00)")
NOT_REPLAYED = {"demo": "it runs for long, and keeps nothing", "doctor": "it asks hosts outside this machine"}
CORRECTED = {
    # GitHub finds a file only by its path from the repository's root. The line is the one that changed.
    "farm audit swept --format github": {
        "[0]": r"\('error', 'sample/tests/test_sample.py', '6'\)",
        "[1]": r"\('error', 'sample/tests/test_sample.py', '6'\)",
    },
    # Without the server's farm.toml, a command that is run in another folder misses the server.
    "GET /api/findings/{lost}": {
        ".commands.accept": r'"farm --config \S+/farm.toml accept .*',
        ".commands.waive": r'"farm --config \S+/farm.toml waive .*',
    },
    # This acceptance has had its whole effect on `pasts`. Sending such ones made the answer grow for ever.
    "GET /api/baseline?suite=lib&env=wheel&branch=main": {".baseline.acceptances": r"\[\]"},
}
"""Where the release's answer was wrong: by step and place in the output, a pattern of today's."""
SERVE_OPTIONS = {"--host", "--port", "--allow-host"}


def differences(then, now, written, loose=frozenset(), at=""):
    """Where `now` lacks or changes something of `then`. New keys are no difference."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{at}.{key} is gone"
            elif not (key in loose and type(value) is type(now[key])):
                yield from differences(value, now[key], written, loose, f"{at}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, written, loose, f"{at}[{index}]")
    elif (type(then), then) != (type(now), now) and not all(is_after(written, time) for time in (then, now)):
        yield f"{at} was {then!r:.200}, and is {now!r:.200}"


def is_after(moment, value):
    is_time = isinstance(value, str) and TIME.fullmatch(value)
    return bool(is_time) and datetime.fromisoformat(value) >= moment.replace(microsecond=0)


def breaks(played, phase, loose):
    steps = [step for step in played.then.answers if step.startswith(phase)]
    assert steps
    return [
        f"{step}: {difference}"
        for step in steps
        for difference in differences(played.then.answers[step], played.now.answers[step], played.written, loose)
    ]


def test_the_scenario_does_in_the_release_what_it_says(played):
    answers = played.then.answers
    wrong = {step: answers[step] for step, code in played.then.expected.items() if answers[step]["code"] != code}
    assert not wrong


def test_what_the_release_stored_reads_the_same(played):
    found = breaks(played, "reading", PROSE)
    for step, places in CORRECTED.items():
        for place, today in places.items():
            pattern = re.escape(f"reading: {step}: .output{place} was ") + f".*, and is {today}"
            corrections = [it for it in found if re.fullmatch(pattern, it)]
            assert corrections, f"{step}: {place} isn't corrected as listed"
            found.remove(*corrections)
    assert not found, "\n".join(found)


def test_work_goes_on_from_it_as_in_the_release(played):
    """A pushed run's notes name the farm that sent it, by a random id."""
    found = breaks(played, "writing", PROSE | MEASURED | {"notes"})
    assert not found, "\n".join(found)


def operations(openapi):
    return {
        (method.upper(), path): {it["name"]: it["required"] for it in operation.get("parameters", [])}
        for path, methods in openapi["paths"].items()
        for method, operation in methods.items()
    }


def test_every_route_is_replayed_and_takes_the_same_parameters(played):
    asked = [step.partition(": ")[2].partition("?")[0] for step in played.then.answers]
    today = operations(played.now.openapi)
    for (method, path), parameters in operations(played.then.openapi).items():
        pattern = re.sub(r"\{\w+\}", "[^/]+", f"{method} {path}")
        assert any(re.fullmatch(pattern, step) for step in asked), f"{method} {path} isn't replayed"
        assert parameters.keys() <= today[method, path].keys(), path
        assert all(parameters.get(name) for name, required in today[method, path].items() if required), path


def options(farm, *command):
    """Whether each takes a value, by every spelling."""
    listed = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S)?", farm.command(*command, "--help").stdout, re.MULTILINE)
    return {name: bool(value) for names, value in listed for name in names.split(", ")}


def test_every_command_and_option_is_replayed_and_still_taken(release, tmp_path):
    then, now = release(tmp_path), Farm(tmp_path)
    commands = re.findall(r"^  ([a-z]+)  ", then.command("--help").stdout, re.MULTILINE)
    blocks = replay.READING, replay.WRITING, replay.CLIENT, replay.SWEEP
    lines = [line.split() for block in blocks for _, line in replay.steps(block)]
    assert {*commands, "--version"} == {words[0] for words in lines} | {"serve", *NOT_REPLAYED}
    replayed = {word for words in lines for word in words} | SERVE_OPTIONS | {"-h", "--help"}
    for command in [(), *zip(commands)]:
        released = options(then, *command)
        assert released
        assert released.items() <= options(now, *command).items(), command
        assert released.keys() <= replayed, command


@pytest.mark.parametrize(
    "change, found",
    [
        ({"new": 1, "summary": "other words", "later": "2026-01-03T00:00:00Z"}, []),
        ({"count": 2}, [".count was 1, and is 2"]),
        ({"count": True}, [".count was 1, and is True"]),
        ({"summary": None}, [".summary was 'words', and is None"]),
        ({"tests": [{}]}, [".tests[0].id is gone"]),
        ({"tests": []}, [".tests was [{'id': 'a'}], and is []"]),
        ({"at": "2026-01-03T00:00:00Z"}, [".at was '2025-01-01T00:00:00Z', and is '2026-01-03T00:00:00Z'"]),
    ],
)
def test_the_comparison_allows_only_new_keys_prose_and_new_times(change, found):
    then = {"count": 1, "summary": "words", "tests": [{"id": "a"}]}
    then |= {"at": "2025-01-01T00:00:00Z", "later": "2026-01-02T00:00:00Z"}
    assert list(differences(then, then | change, datetime.fromisoformat("2026-01-01T00:00Z"), PROSE)) == found
