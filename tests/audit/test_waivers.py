"""Waivers cover what they name, for as long as they say."""

import random
import resource
from datetime import UTC, datetime

import pytest

from orchestrator.audit.findings.waiver_file import Waiver, append_entries, load_waivers
from orchestrator.model import names
from orchestrator.model.errors import BadInput
from orchestrator.service.findings.activity import author_of
from orchestrator.service.findings.audits import audit_exit_code, run_exit_code
from orchestrator.service.findings.settlements import Waived, find_findings, waive, waiver_scopes

NEW = Waiver(suite="sample", why='a "quoted"\nreason', expires="2999-01-01", when={"packages.numpy": "2.*"})


def waiver(lines="", expires="2999-01-01", suite="sample"):
    return f'[[waiver]]\nsuite = "{suite}"\nwhy = "known"\nexpires = {expires}\n{lines}\n'


@pytest.fixture
def skipping(nights):
    nights.add({"x[1]": "passed", "y": "passed"})
    facts = {"driver": "580.1", "packages": {"numpy": "2.5"}}
    return nights.add({"x[1]": "skipped: no display", "y": "skipped: no display"}, facts=facts)


@pytest.mark.parametrize(
    ("lines", "still_open"),
    [
        ("", set()),
        ('tests = "*::x[1]"', {"y"}),
        ('tests = ["*::x*", "*::y"]', set()),
        ('tests = "*::x[0-9]"', {"x[1]", "y"}),
        ('rule = "new-skip"\nreason = "no *"\nenvironment = "gpu"', set()),
        ('rule = "vanished"', {"x[1]", "y"}),
        ('environment = "other"', {"x[1]", "y"}),
        ('when = { driver = "580.*", packages.numpy = "2.5", packages.cupy = "absent" }', set()),
        ('when = { driver = "590.*" }', {"x[1]", "y"}),
        ('when = { env.CUDA_HOME = "absent" }', {"x[1]", "y"}),
    ],
)
def test_a_waiver_covers_what_it_names(nights, skipping, lines, still_open):
    nights.write_waivers(waiver(lines))
    assert nights.flagged(skipping).get("new-skip", set()) == still_open
    audit = nights.audit(skipping)
    assert sum(len(finding.tests) for finding in audit.findings if finding.rule == "new-skip") == 2
    assert audit_exit_code(audit) == (1 if still_open else 0)


def test_expired_and_unused_waivers_are_reported_but_not_those_of_other_runs(nights, skipping):
    nights.add({"x": "passed"}, env="elsewhere")
    today = datetime.now(UTC).date()
    nights.write_waivers(
        waiver(expires="2020-01-01")
        + waiver('tests = "*::y"', expires=today)
        + waiver('tests = "*::z"')
        + waiver('environment = "elsewhere"')
        + waiver(suite="smaple")
    )
    uses = {use.number: use.status for use in nights.audit(skipping).waivers}
    assert uses == {1: "expired", 2: "used", 3: "unused", 5: "unused"}
    assert nights.flagged(skipping) == {"new-skip": {"x[1]"}}


def test_a_waiver_covers_a_failure_that_never_passed(nights):
    run = nights.add({"x": "failed: assert 0", "y": "crashed"})
    nights.write_waivers(waiver('tests = "*::x"') + waiver('rule = "new-skip"'))
    assert (audit_exit_code(nights.audit(run)), run_exit_code(nights.audit(run))) == (0, 1)
    nights.write_waivers(waiver('reason = "assert*"') + waiver('tests = "*::y"'))
    assert run_exit_code(nights.audit(run)) == 0


def add_waivers(nights, scopes):
    waivers = [Waiver(**scope, why="known", expires="2999-01-01") for scope in scopes]
    waive(nights.farm, [Waived(waivers)], author_of("ann", "known"), in_file=True)


def test_a_waiver_made_from_a_key_holds_tomorrow_for_its_tests_only(nights):
    nights.add({"x": "passed", "y": "passed"})
    key = nights.finding(nights.add({"x": "failed: assert 0.31 < 0.1", "y": "passed"}), "new-failure").key
    scopes = waiver_scopes(find_findings(nights.farm, [key])[1])
    add_waivers(nights, scopes)
    assert nights.flagged(nights.add(dict.fromkeys("xy", "failed: assert 0.29 < 0.1"))) == {"new-failure": {"y"}}


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ('[[waiver]]\nsuite = "a"\nwhy = "b"', r"waiver\[1\].expires is required"),
        (waiver(expires="20"), "should be a date"),
        (waiver(expires='"01/02/2027"'), "should be a date"),
        (waiver('test = "x"'), "did you mean tests"),
        (waiver('rule = "new_skip"'), "did you mean new-skip"),
        (waiver('rule = "incomplete"'), "can't be waived"),
        (waiver('when = { drivr = "1" }'), "did you mean driver"),
        (waiver().replace("known", " "), "why"),
    ],
)
def test_a_bad_waiver_is_refused_by_name(tmp_path, text, naming):
    (tmp_path / "waivers.toml").write_text(text)
    with pytest.raises(BadInput, match=naming):
        load_waivers(tmp_path / "waivers.toml")


@pytest.mark.parametrize(
    "before", [b"", b"# no newline", b"\xef\xbb\xbf" + waiver("# mine").replace("\n", "\r\n").encode()]
)
def test_appending_leaves_the_users_text_alone(tmp_path, before):
    path = tmp_path / "waivers.toml"
    path.write_bytes(before)
    append_entries(path, [NEW, NEW])
    assert path.read_bytes().startswith(before)
    assert load_waivers(path)[-2:] == (NEW, NEW)


def test_an_inline_list_is_not_appended_to(tmp_path):
    path = tmp_path / "waivers.toml"
    path.write_text("waiver = []\n")
    with pytest.raises(BadInput, match=r"\[\[waiver\]\]"):
        append_entries(path, [NEW])
    assert path.read_text() == "waiver = []\n"


def waive_key(nights, run, **given):
    scopes = waiver_scopes([nights.finding(run, "new-skip")], replaced=given)
    add_waivers(nights, [scope | given for scope in scopes])


@pytest.mark.parametrize(("given", "flagged"), [({}, {"new-skip": {"op[+]"}}), ({"tests": "*::op[*]"}, {})])
def test_a_star_in_an_id_is_no_wildcard_but_one_that_the_user_gives_is(nights, given, flagged):
    nights.add({"op[*]": "passed", "op[+]": "passed"})
    waive_key(nights, nights.add({"op[*]": "skipped: broken", "op[+]": "passed"}), **given)
    assert nights.flagged(nights.add(dict.fromkeys(["op[*]", "op[+]"], "skipped: broken"))) == flagged


def test_a_star_in_an_environments_name_is_no_wildcard(nights):
    skipping = {}
    for env in ("cu13.*", "cu13.1"):
        nights.add({"x": "passed"}, env=env)
        skipping[env] = nights.add({"x": "skipped: broken"}, env=env)
    waive_key(nights, skipping["cu13.*"])
    assert [nights.flagged(run) for run in skipping.values()] == [{}, {"new-skip": {"x"}}]


def test_the_index_finds_what_trying_each_pattern_finds():
    chance = random.Random(1)
    for _ in range(300):
        patterns = {"".join(chance.choices("ab*", k=chance.randint(0, 6))) for _ in range(8)}
        index = names.PatternIndex(patterns)
        for text in ("".join(chance.choices("ab*", k=length)) for length in range(8)):
            assert sorted(index.matching(text)) == sorted(it for it in patterns if names.matches(it, text))


@pytest.mark.parametrize("form", ["*::t[{}]", "*::t[{}]*"])
def test_each_test_is_tried_against_few_of_a_waivers_patterns(nights, monkeypatch, form):
    tests = [f"t[{number}]" for number in range(300)]
    nights.add(dict.fromkeys(tests, "passed"))
    run = nights.add(dict.fromkeys(tests, "skipped: broken"))
    nights.write_waivers(waiver(f"tests = {[form.format(number) for number in range(1, 300)]}"))
    tries, matches = [], names.matches
    monkeypatch.setattr(names, "matches", lambda *pair: tries.append(pair) or matches(*pair))
    assert nights.flagged(run) == {"new-skip": {"t[0]"}}
    assert 299 <= len(tries) < 1000


@pytest.mark.parametrize("before", [None, waiver()])
@pytest.mark.parametrize(("length", "cause"), [(5000, "past the limit of"), (2000, "too large")])
def test_a_waiver_that_does_not_fit_leaves_the_file_as_it_was(tmp_path, monkeypatch, before, length, cause):
    monkeypatch.setattr("orchestrator.audit.findings.waiver_file.MAX_FILE_BYTES", 4000)
    path = tmp_path / "waivers.toml"
    if before:
        path.write_text(before)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(BadInput, match=cause):
            append_entries(path, [NEW.model_copy(update={"tests": ("x" * length,)})])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_text() if path.exists() else None) == before
