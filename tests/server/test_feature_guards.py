"""What may reach the feature store: a client within its rate limit, and an operator's prefetch."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailwatch.control import PREFETCH_PATH
from tests.server.feature_stores import http_store
from tests.server.support import serving, tensor
from tests.support.processes import wait_for

PATIENT = {"timeout_ms": 20_000}


@pytest.fixture(scope="module")
def parts(lookup_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    with http_store() as store:
        table = "\n".join(f"{key} = {json.dumps(value)}" for key, value in store.config.items())
        (folder / "tailwatch.toml").write_text(f'[serve.features]\ninput = "x"\n{table}')
        with serving(lookup_model, cwd=folder) as server:
            yield server, store


def ask(server, key):
    body = {"inputs": [tensor("index", "INT64", [[0]])], "parameters": {"feature_key": key}}
    return server.infer(json.dumps(body).encode()).status_code


def test_a_limited_client_is_charged_once_and_fetches_nothing(parts):
    server, store = parts
    store.reset()
    server.set_policy(feature_cache=PATIENT, rate_limit={"per_s": 0.001, "burst": 3})
    for key in "abcdef":
        store.put(key, "[1, 2]")
    assert [ask(server, key) for key in "aabcdef"] == [200] * 3 + [429] * 4
    assert store.reads() == 2


def test_an_operator_prefetches_a_bounded_list(parts):
    server, store = parts
    store.reset()
    store.put("soon", "[1, 2]")
    server.set_policy(feature_cache=PATIENT)

    def prefetch(*keys):
        return server.http.post(PREFETCH_PATH, json={"keys": keys})

    with ThreadPoolExecutor(1) as pool, store.frozen():
        first = pool.submit(prefetch, "soon", "absent")
        wait_for(store.reads)
        assert prefetch("other").status_code == 409
    assert first.result().json() == {"held": 1}
    assert (ask(server, "soon"), store.reads()) == (200, 2)
    assert prefetch(*map(str, range(1001))).status_code == 422
    server.set_policy(feature_cache={"enabled": False})
    assert "no feature cache" in prefetch("soon").json()["error"]
