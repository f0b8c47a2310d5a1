import json

import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import reflectrec as rr
from reflectrec.serving import schemas
from reflectrec.serving.app import create_app
from reflectrec.serving.server import check_access_options

HISTORY = {"i0": 5, "i1": 2, "typo": 3}
HISTORY_ENTRIES = [{"item": item, "rating": rating} for item, rating in HISTORY.items()]
ROUTES = "/recommend", "/recommend/batch", "/predict", "/similar", "/explain"


@pytest.fixture(scope="module")
def client(model_path):
    with TestClient(create_app(model_path), "http://localhost") as client:
        yield client


@pytest.fixture(scope="module")
def model(model_path):
    return rr.load(model_path)


def build_expected_items(table):
    return table.drop("user", "source", strict=False).to_dicts()


def test_responses_match_python_api(client, model):
    def post_query(route, **query):
        response = client.post(route, json=query)
        assert response.json()["checksum"] == response.headers["x-model-checksum"] == model.checksum
        return response.json()

    body = post_query("/recommend", user="u1", k=3, exclude=["i3"])
    assert body["items"] == build_expected_items(model.recommend("u1", 3, exclude=["i3"]))
    assert body["source"] == "model"
    assert post_query("/recommend", user=404)["source"] == "fallback"
    body = post_query("/recommend", history=HISTORY_ENTRIES)
    assert body["items"] == build_expected_items(model.recommend(history=HISTORY))
    assert (body["source"], body["unknown_items"]) == ("history", ["typo"])
    lists = post_query("/recommend/batch", users=["u1", 7, "u1"], k=2)["lists"]
    sources = [(user_list["user"], user_list["source"]) for user_list in lists[:2]]
    assert sources == [("u1", "model"), ("7", "fallback")]
    assert lists[0] == lists[2] and lists[0]["items"][0]["item"] == model.recommend("u1")["item"][0]
    expected = model.predict([("u1", "i2"), ("404", "i2")], interval=0.9).to_dicts()
    pairs = [{"user": "u1", "item": "i2"}, {"user": 404, "item": "i2"}]
    assert post_query("/predict", pairs=pairs, interval=0.9)["predictions"] == expected
    pairs[0]["time"] = 1_700_000_000
    assert post_query("/predict", pairs=pairs, interval=0.9)["predictions"] == expected
    assert post_query("/similar", item="i3")["items"] == build_expected_items(model.similar("i3"))
    expected = model.similar(user="u3").drop("source").to_dicts()
    assert post_query("/similar", user="u3")["users"] == expected
    expected = build_expected_items(model.explain("u3", "i4"))
    assert post_query("/explain", user="u3", item="i4")["items"] == expected


def test_history_extends_stored_history_unless_replace_history(client):
    def count_listed_items(**options):
        response = client.post("/recommend", json={"user": "u1", "k": 40} | options)
        return len(response.json()["items"])

    unseen_item = client.post("/recommend", json={"user": "u1"}).json()["items"][0]["item"]
    history = [{"item": unseen_item, "rating": 5}]
    assert count_listed_items(history=history) == count_listed_items() - 1
    assert count_listed_items(history=history, replace_history=True) == 39
    pairs = [{"user": number, "item": "i0"} for number in range(101)]
    response = client.post("/predict", json={"pairs": pairs, "history": history * 1000})
    assert response.status_code == 422 and "100,000" in response.text


def test_id_is_not_interpreted_as_path(client, tmp_path):
    (tmp_path / "items.csv").write_text("item\ni3\n")
    query = {"user": "u0", "allow": [str(tmp_path / "items.csv")]}
    assert client.post("/recommend", json=query).json()["items"] == []


def test_content_type_is_optional(client):
    assert client.post("/recommend", content='{"user": "u1"}').json()["source"] == "model"


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("/recommend", "{}", 422, "`user` or `history` is required"),
        ("/recommend", "{", 422, "JSON"),
        ("/recommend", '{"user": "u1", "k": 1001}', 422, "1000"),
        ("/recommend", '{"user": "u1", "top": 3}', 422, "top"),
        ("/recommend", '{"user": " "}', 422, "not an ID"),
        ("/recommend", '{"user": "\\ud800", "\\ud800": 1}', 422, ""),
        ("/recommend", '{"history": [{"item": "i0", "rating": NaN}]}', 422, "finite"),
        ("/recommend", '{"history": [{"item": "i0", "rating": 9}]}', 422, "1 to 5"),
        ("/recommend/batch", json.dumps({"users": [1] * 1000, "k": 101}), 422, "100,000"),
        ("/recommend", "[" * 100_000, 400, "body"),
        ("/recommend", " " * (schemas.MAX_BODY_BYTES + 1), 413, "1,000,000"),
        ("/recommend", iter([b" " * schemas.MAX_BODY_BYTES, b"{}"]), 413, "1,000,000"),
        ("/similar", '{"item": "none"}', 404, "no item 'none'"),
        ("/undefined", "{}", 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:20].partition(" object")[0],
)
def test_invalid_request_gets_json_error(client, route, body, status, cause):
    response = client.post(route, content=body)
    assert response.status_code == status and cause in response.json()["detail"]


IDS = (
    st.sampled_from(["u1", "i1", "history", "\0", "\ud800"])
    | st.integers()
    | st.floats()
    | st.text()
)
FIELD_STRATEGIES = {
    "user": IDS,
    "item": IDS,
    "users": st.lists(IDS, max_size=3),
    "allow": st.lists(IDS, max_size=3),
    "history": st.lists(st.fixed_dictionaries({"item": IDS}, optional={"rating": IDS}), max_size=3),
    "pairs": st.lists(
        st.fixed_dictionaries({"user": IDS, "item": IDS}, optional={"time": st.integers()}),
        max_size=3,
    ),
}


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from(ROUTES))
def test_no_query_causes_server_error(client, data, route):
    names = {
        "/recommend": ["user", "history", "allow"],
        "/recommend/batch": ["users", "allow"],
        "/predict": ["pairs", "history"],
        "/similar": ["item", "user"],
        "/explain": ["item", "user", "history"],
    }[route]
    strategies = {name: FIELD_STRATEGIES[name] for name in names}
    query = data.draw(st.fixed_dictionaries({}, optional=strategies))
    assert client.post(route, content=json.dumps(query)).status_code in (200, 404, 422)


def test_metrics_count_routes_and_fallbacks(model_path):
    with TestClient(create_app(model_path), "http://localhost") as client:
        client.post("/recommend", json={"user": "nobody"})
        client.get("/undefined")
        text = client.get("/metrics").text
    assert 'reflectrec_requests_total{route="/recommend",status="200"} 1.0' in text
    assert 'reflectrec_lists_total{source="fallback"} 1.0' in text and "undefined" not in text


def test_api_key_is_required_for_user_and_item_data(model_path):
    with TestClient(create_app(model_path, "secret")) as client:
        for route in ROUTES:
            assert client.post(route, json={}, headers={"X-API-Key": "invalid"}).status_code == 401
        for route in "/search", "/info", "/metrics":
            assert client.get(route).status_code == 401
            assert client.get(route, headers={"X-API-Key": "secret"}).status_code == 200
            assert client.get(route, headers={"Authorization": "Bearer secret"}).status_code == 200
        assert client.get("/health").json()["status"] == "ok"
        assert client.get("/openapi.json").json()["paths"]["/predict"]["post"]["security"]


def test_host_header_must_be_loopback_without_api_key(client):
    for host, status in ("localhost:1", 200), ("[::1]:1", 200), ("[::1]", 200), ("a.invalid", 403):
        assert client.get("/info", headers={"Host": host}).status_code == status


def test_non_loopback_address_requires_api_key():
    for host in "127.0.0.1", "::1", "localhost":
        check_access_options(host, None)
    for host in "0.0.0.0", "::", "", "localhost.invalid":
        check_access_options(host, "secret")
        with pytest.raises(rr.SettingsError, match="`api_key`"):
            check_access_options(host, None)
    with pytest.raises(rr.SettingsError, match="not empty"):
        check_access_options("0.0.0.0", "")
