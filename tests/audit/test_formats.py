"""Baselines, audits and bundles between versions: older ones read, and what newer ones add is ignored."""

import io
import json
import zipfile

import pytest
from pydantic import TypeAdapter

from orchestrator.audit.rules import RULES, headline
from orchestrator.model.baselines import Flagged, Kept, Past, Pasts, as_slots
from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.results import Cause, Outcome, Result
from orchestrator.service.remote.bundle import receive_bundle, write_bundle
from orchestrator.service.remote.client import BaselineAnswer, baseline_answer
from tests.audit.conftest import lasting
from tests.support.nights import Nights, full_id

PASTS = TypeAdapter(Pasts)
ONE, TWO, THREE = RunRef(1.0, 1, None), RunRef(2.0, 2, "two"), RunRef(3.0, 3, None)
RELEASED_PAST = (
    '[[1.0, 1, null], null, [3.0, 3, null], [2.0, 2, "two"], "KeyError", "lock", null, "body",'
    ' [["new-xfail", "a-b", [2.0, 2, "two"]]], false, true, null, null, ["old"]]'
)


def test_a_released_past_reads_and_is_sent_as_it_was():
    pasts = PASTS.validate_json(f'{{"t": {RELEASED_PAST}}}')
    flagged, kept = (Flagged("new-xfail", "a-b", TWO),), {"xfail": Kept(TWO, "KeyError")}
    assert pasts["t"] == Past(
        ONE, ran=THREE, passed_on="lock", body="body", flagged=flagged, unplaced=True, former_ids=("old",), kept=kept
    )
    assert json.dumps(as_slots(pasts["t"], RULES)) == RELEASED_PAST
    assert PASTS.validate_json(PASTS.dump_json(pasts)) == pasts


def test_a_released_finding_keeps_its_rules_evidence():
    stored = {"key": "a-b", "rule": "mode-gap", "severity": "medium", "state": "new", "suite": "s", "environment": "e"}
    stored |= {"reason": "", "tests": ["t"], "evidence": {"claim": None, "passes_in": ["wheel"], "moved_from": {}}}
    finding = TypeAdapter(Finding).validate_json(json.dumps(stored))
    assert finding.evidence.details == {"passes_in": ["wheel"]}
    assert headline(finding) == "1 test passes in wheel but doesn't run here"


@pytest.mark.usefixtures("shrunk")
def test_a_later_rule_stays_out_of_the_released_form_and_harms_no_reader(nights):
    nights.accept(nights.add({"x": lasting(5), "y": lasting(5), "z": "skipped"}), "never-runs")
    nights.accept(nights.add({"x": lasting(1), "y": lasting(5), "z": "skipped"}), "shrunk")
    nights.add({"x": lasting(1), "y": lasting(1), "z": "skipped"})
    slotted, named = (
        baseline_answer(nights.farm, "sample", "gpu", "main", named=named).model_dump_json() for named in (False, True)
    )
    assert "shrunk" not in slotted and "shrunk" in named
    assert {len(past) for past in json.loads(slotted)["baseline"]["pasts"].values()} == {14}
    newer = json.loads(named.replace("shrunk", "unheard-of"))
    past = newer["baseline"]["pasts"][full_id("y")]
    for record in (newer, newer["baseline"], newer["baseline"]["acceptances"][0], past):
        record["later"] = 1
    past["flagged"][0].append("later")
    run = nights.add({"x": "passed", "y": "skipped", "z": "skipped"}, branch="topic")
    for answer in (slotted, json.dumps(newer)):
        assert nights.flagged(run, [BaselineAnswer.model_validate_json(answer).baseline]) == {"new-skip": {"y"}}


def test_a_bundle_with_later_keys_is_received(nights, tmp_path):
    client, packed, newer = Nights(tmp_path / "client"), io.BytesIO(), io.BytesIO()
    skipped = Result("", Outcome.SKIPPED, "no", Cause("TypeError", "boom"))
    write_bundle(client.farm, client.add({"x": skipped}, source={"a.txt": ""}), packed, label=None, branch=None)
    client.farm.database.close()
    with zipfile.ZipFile(packed) as old, zipfile.ZipFile(newer, "w") as new:
        job, manifest = (json.loads(old.read(name)) for name in ("jobs/1.json", "run.json"))
        spec, (result,) = job["spec"], job["results"]
        nested = job["environment"], job["lock"], job["lock"]["source"], spec, spec["suite"], spec["suite"]["pytest"]
        for record in (manifest, job, *nested, result, result["cause"]):
            record["later"] = 1
        new.writestr("jobs/1.json", json.dumps(job))
        new.writestr("run.json", json.dumps(manifest))
    assert nights.flagged(receive_bundle(nights.farm, newer).run) == {"swallowed-error": {"x"}}
