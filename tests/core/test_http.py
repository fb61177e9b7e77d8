"""The conventions that every route follows."""

import pytest

from mossy_core import limits

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def agent(http):
    http.put("/v1/agents/a", json={"actions": ["x", {"id": "y"}]}).raise_for_status()
    return "/v1/agents/a"


def test_an_object_returns_an_object_and_an_array_returns_an_array(http, agent):
    single = http.post(f"{agent}/decisions", json={"percepts": {"n": 1}}).json()
    assert set(single) == {"id", "action", "probability", "confidence", "explored", "abstained", "values", "expires_at"}
    batch = http.post(f"{agent}/decisions", json=[{"id": "p"}, {"id": "q"}]).json()
    assert [item["id"] for item in batch] == ["p", "q"]
    assert http.post(f"{agent}/decisions", json=[]).json() == []


def test_partial_applies_the_valid_items_and_reports_the_others(http, agent):
    valid = {"action": "x", "reward": 1}
    items = [valid, {"action": "x"}, {"action": "z", "reward": 1}, "text", valid]
    assert http.post(f"{agent}/experiences", json=items).status_code == 422
    results = http.post(f"{agent}/experiences?partial=true", json=items).json()
    assert [item.get("status") for item in results] == [None, 422, 422, 422, None]
    assert "reward" in results[1]["detail"] and "'z'" in results[2]["detail"]
    assert http.get(agent).json()["experiences"] == 2


def test_with_partial_an_invalid_item_does_not_affect_a_valid_one(http, agent):
    items = [{"vector": [1, 2, 3], "allowed": ["x"], "action": "y"}, {"vector": [1, 2], "action": "x"}]
    results = http.post(f"{agent}/experiences?partial=true", json=[item | {"reward": 1} for item in items]).json()
    assert [item.get("status") for item in results] == [422, None]


@pytest.mark.parametrize(
    ("body", "status", "expected_detail"),
    [
        ('{"action": "x", "reward": NaN}', 422, "reward"),
        ('{"action": "x", "reward": 1e999}', 422, "reward"),
        ('{"action": "x", "reward": 1e300}', 422, "reward"),
        ('{"action": "x", "reward": 1, "percepts": {"n": -Infinity}}', 422, "percepts.n"),
        ('{"action": "x", "reward": 1, "percepts": {"n": 1' + "0" * 400 + "}}", 422, "percepts.n"),
        ('{"action": "x", "reward": 1, "percepts": {"n": {"nested": 1}}}', 422, "percepts.n"),
        ('{"action": "x", "reward": 1, "percepts": {"n": "\\ud800"}}', 422, "percepts.n"),
        ('{"action": "x", "reward": 1, "\\ud800": 1}', 422, ""),
        ('{"action": "x", "reward": 1, "vector": [NaN]}', 422, "vector.0"),
        ('{"action": "x", "reward": 1, "percept": {}}', 422, "percept: No such field"),
        ('{"action": "z", "reward": 1}', 422, "'z' is not an action"),
        ('{"action": "x", "reward": 1, "next": {"allowed": ["z"]}}', 422, "'z' is not an action"),
        ('{"action": "x", "reward": 1', 400, "not JSON"),
        ("7", 422, "JSON object"),
        ("", 422, "body"),
        pytest.param("[" * 100_000, 400, "nested", id="deep"),
        pytest.param("[" + "{}," * limits.BATCH_ITEMS + "{}]", 413, "10,000 items", id="long"),
        pytest.param(" " * limits.BODY_BYTES + "{}", 413, "32 MB", id="large"),
    ],
)
def test_an_invalid_body_returns_a_problem_that_names_the_cause_and_changes_nothing(
    http, agent, body, status, expected_detail
):
    before = http.get(agent).json()
    response = http.post(f"{agent}/experiences", content=body, headers=JSON)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert expected_detail in response.json()["detail"]
    assert http.get(agent).json() == before


def test_a_body_with_another_content_type_returns_415(http, agent):
    for method, path in [("POST", f"{agent}/decisions"), ("PUT", agent)]:
        response = http.request(method, path, content="{}", headers={"Content-Type": "text/plain"})
        assert response.status_code == 415 and "application/json" in response.json()["detail"]


def test_unknown_routes_and_methods_return_problem_documents(http):
    assert [http.get("/v2").json()["status"], http.post("/healthz").json()["status"]] == [404, 405]


def test_metrics_are_labelled_by_route_template(http, agent):
    assert 'route="/v1/agents/{name}",status="200"' in http.get("/metrics").text


def test_every_json_body_in_openapi_has_an_example(http):
    document = http.get("/openapi.json").json()
    bodies = [
        operation["requestBody"]["content"]["application/json"]["schema"]
        for path in document["paths"].values()
        for operation in path.values()
        if "application/json" in operation.get("requestBody", {}).get("content", {})
    ]
    assert len(bodies) > 15
    for body in bodies:
        name = (body.get("anyOf") or body.get("oneOf") or [body])[0]["$ref"].rpartition("/")[2]
        assert document["components"]["schemas"][name].get("examples"), name
