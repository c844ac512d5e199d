"""What /openapi.json says of the routes, and that the routes send what it says."""

from tests.support.dashboard import FACTS

# Rules and probes add keys to these, and readers ignore the keys that they don't know.
OPEN_ENDED = {"evidence", "facts", "pasts"}


def bare_objects(schema, components, where):
    """The places in a schema that allow any value, or an object with any values."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        yield from bare_objects(components[name], components, name)
    elif "properties" in schema:
        for key in schema["properties"].keys() - OPEN_ENDED:
            yield from bare_objects(schema["properties"][key], components, f"{where}.{key}")
    elif parts := schema.get("anyOf") or schema.get("prefixItems"):
        for part in parts:
            yield from bare_objects(part, components, where)
    elif schema.get("type") in (None, "object", "array"):
        values = schema.get("items") or schema.get("additionalProperties")
        yield from bare_objects(values, components, where) if isinstance(values, dict) else [where]


def test_every_json_answer_has_a_schema(stocked):
    api = stocked.client().get("/openapi.json").json()
    components = api["components"]["schemas"]
    answers = {
        f"{method} {path} {status}": response["content"]["application/json"]["schema"]
        for path, methods in api["paths"].items()
        for method, operation in methods.items()
        for status, response in operation["responses"].items()
        if "application/json" in response.get("content", {})
    }
    assert {"get /api/runs/{run} 200", "post /api/runs 202", "get /healthz 200"} <= answers.keys()
    assert [place for where, schema in answers.items() for place in bare_objects(schema, components, where)] == []
    # Pydantic tells two types of one name apart by their modules, which would then be public.
    assert [name for name in components if "__" in name] == []


def test_a_schema_drops_no_fact_and_adds_no_key(stocked):
    stocked.add("one", {"t.py::test_a": "passed"}, facts=FACTS)
    client = stocked.client()
    (job,) = client.get("/api/runs/one").json()["jobs"]
    assert job["facts"].items() >= FACTS.items()
    assert "tests" not in job
    assert client.get(f"/api/jobs/{job['id']}").json()["job"] == job
