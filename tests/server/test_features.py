import asyncio
import functools
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from tailwatch.config.features import Features
from tailwatch.errors import UserError
from tailwatch.policy import FeatureCache as Settings
from tailwatch_server.features import cache as cache_module
from tailwatch_server.features.cache import FeatureCache
from tests.server.feature_stores import SECRET, http_store, redis_store
from tests.server.support import outputs, serving, tensor
from tests.support.processes import free_port

PATIENT = {"timeout_ms": 20_000}


@pytest.fixture(scope="module", params=[redis_store, http_store], ids=["redis", "http"])
def shared_store(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(shared_store):
    shared_store.reset()
    shared_store.put("a", "[1, 2]")
    return shared_store


@pytest.fixture
def clock(monkeypatch):
    """The cache's own clock, which stands still unless a test sets it."""
    clock = SimpleNamespace(s=0)
    clock.monotonic, clock.monotonic_ns = lambda: clock.s, lambda: int(clock.s * 1e9)
    monkeypatch.setattr(cache_module, "time", clock)
    return clock


def on_a_loop(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


@asynccontextmanager
async def caching(config, **settings):
    cache = FeatureCache(Features(input="x", **config), Settings(**PATIENT | settings))
    task = asyncio.create_task(cache.run())
    await asyncio.sleep(0)
    try:
        yield cache
    finally:
        task.cancel()
        await asyncio.wait([task])


async def look(cache, key):
    if not (lookup := cache.get(key)):
        cache.fetch(key, (answer := asyncio.Future()).set_result)
        lookup = await answer
    assert SECRET not in lookup.message
    return lookup.result, lookup.values.tolist() if lookup.status == 200 else lookup.status


async def until(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.005)


@on_a_loop
async def test_concurrent_misses_share_one_fetch(store):
    async with caching(store.config) as cache:
        found = await asyncio.gather(*(look(cache, "a") for _ in range(100)))
        assert found == [("miss", [1, 2])] * 100
        assert await look(cache, "a") == ("hit", [1, 2])
    assert store.reads() == 1


@on_a_loop
async def test_an_entry_is_fresh_then_stale_then_gone(store, clock):
    async with caching(store.config, ttl_s=10, stale_s=5) as cache:
        await look(cache, "a")
        for fetches, (clock.s, result) in enumerate([(9, "hit"), (20, "stale")], 2):
            before = (await look(cache, "a"), store.put("a", f"[{fetches}]"))[0]
            assert before == (result, [1, 2] if fetches == 2 else [2])
            await until(lambda n=fetches: cache.status().fetches["found"] == n)
            assert await look(cache, "a") == ("hit", [fetches])
        store.put("a", "[4]")
        clock.s = 35
        assert await look(cache, "a") == ("miss", [4])


@on_a_loop
async def test_a_store_that_hangs_opens_the_breaker_and_is_tried_again(store, clock, caplog):
    limits = {"ttl_s": 10, "stale_s": 10, "breaker_errors": 2, "breaker_cool_down_s": 60}
    async with caching(store.config, **limits) as cache:
        await look(cache, "a")
        cache.configure(Settings(**limits, timeout_ms=20))
        with store.frozen():
            assert [await look(cache, key) for key in "bcde"] == [("unavailable", 503)] * 4
            assert (cache.status().breaker, cache.status().fetches["timed_out"]) == ("open", 2)
            clock.s = 19
            assert await look(cache, "a") == ("stale", [1, 2])
            clock.s = 20
            assert await look(cache, "a") == ("unavailable", 503)
        cache.configure(Settings(**limits, **PATIENT))
        clock.s = 61
        store.put("f", "[6]")
        assert await look(cache, "f") == ("miss", [6])
        assert cache.status().breaker == "closed"
    assert "no answer in 20 ms" in caplog.text and SECRET not in caplog.text


@on_a_loop
async def test_an_unknown_key_is_refused_until_it_is_written(store, clock):
    async with caching(store.config) as cache:
        assert [await look(cache, "new") for _ in range(9)] == [("unknown", 404)] * 9
        assert (store.reads(), cache.status().breaker) == (1, "closed")
        store.put("new", "[3]")
        clock.s = 1
        assert await look(cache, "new") == ("miss", [3])


@on_a_loop
async def test_a_default_stands_in_for_an_unknown_key_but_not_for_a_store_that_is_down(store):
    async with caching(store.config | {"default": [0, 0]}) as cache:
        assert await look(cache, "new") == ("default", [0, 0])
        cache.configure(Settings(timeout_ms=20))
        with store.frozen():
            assert await look(cache, "a") == ("unavailable", 503)


@on_a_loop
async def test_bad_values_fail_their_own_requests_only(store):
    values = ["", "[]", "null", '["1"]', "[1, null]", "[[1], [2, 3]]", '{"a": 1}', "[1, true]"]
    values += ["[NaN]", "[1e999]", f"[{10**30}]", json.dumps([1] * 999), "[" * 999]
    async with caching(store.config | {"max_value_bytes": 1000}) as cache:
        for key, value in enumerate(values):
            store.put(str(key), value)
            assert await look(cache, str(key)) == ("bad_value", 502), value
        assert await look(cache, "a") == ("miss", [1, 2])


@on_a_loop
async def test_keys_stay_text(store):
    keys = ["../a", "a?b=c#d", "a b", "%61", "*", "{key}", "é/ü", "//host/a"]
    async with caching(store.config) as cache:
        for number, key in enumerate(keys):
            store.put(key, f"[{number}]")
            assert await look(cache, key) == ("miss", [number])
        for key in ("", ".", "..", "a\r\nFLUSHALL", "k" * 513, "\ud800"):
            assert await look(cache, key) == ("bad_key", 400)
    assert store.reads() == len(keys)


@on_a_loop
async def test_limits_evict_the_least_recently_used_and_change_live(store):
    for key in "bc":
        store.put(key, "[1]")
    async with caching(store.config, max_entries=2) as cache:
        results = [(await look(cache, key))[0] for key in "abacab"]
        assert results == ["miss", "miss", "hit", "miss", "hit", "miss"]
        cache.configure(Settings(max_bytes=1024))
        assert cache.status().entries == 1 and 0 < cache.status().bytes <= 1024
        cache.configure(Settings(enabled=False, **PATIENT))
        assert [(await look(cache, key))[0] for key in "bb"] == ["miss", "miss"]
        assert cache.status().bytes == 0


@on_a_loop
async def test_prefetch(store):
    store.put("b", "[3]")
    async with caching(store.config | {"prefetch": ["a"]}) as cache:
        await until(lambda: cache.status().entries)
        assert await cache.prefetch(["b", "b", "absent", ".."]) == 1
        assert [(await look(cache, key))[0] for key in "ab"] == ["hit", "hit"]


@pytest.mark.parametrize("url", ["redis://:%s@127.0.0.1:%d", "http://me:%s@127.0.0.1:%d/{key}"])
@on_a_loop
async def test_a_store_that_is_not_there(url, caplog):
    async with caching({"url": url % (SECRET, free_port())}, breaker_errors=1) as cache:
        assert await look(cache, "a") == ("unavailable", 503)
    assert "The feature store fails" in caplog.text and SECRET not in caplog.text


@on_a_loop
async def test_a_wrong_credential_is_no_unknown_key(store):
    url = store.config["url"].replace(SECRET, "wrong")
    async with caching({"url": url, "token": "wrong", "default": [0]}) as cache:
        assert await look(cache, "a") == ("unavailable", 503)


@pytest.mark.parametrize(
    "url",
    ["", "ftp://a/{key}", "http://a/b", "http://{key}.a/{key}", "redis://a/{key}", "http://a:b"],
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(ValidationError, match=r"\{key\}"):
        Features(url=url, input="x")


def test_a_bad_redis_option_is_refused_at_start():
    with pytest.raises(UserError, match="option"):
        FeatureCache(Features(url="redis://127.0.0.1:1/0?nonsense=1", input="x"), Settings())


def test_a_request_names_a_key_and_the_model_gets_its_features(store, lookup_model, tmp_path):
    table = "\n".join(f"{key} = {json.dumps(value)}" for key, value in store.config.items())
    (tmp_path / "tailwatch.toml").write_text(f'[serve.features]\ninput = "x"\n{table}')
    store.put("wide", "[1, 2, 3]")

    def ask(key):
        body = {"inputs": [tensor("index", "INT64", [[0]])], "parameters": {"feature_key": key}}
        return server.infer(json.dumps(body).encode())

    with serving(lookup_model, cwd=tmp_path) as server:
        server.set_policy(feature_cache=PATIENT)
        assert [outputs(ask("a").json())["twice"] for _ in range(2)] == [[2, 4]] * 2
        assert [ask(key).status_code for key in ("absent", "wide", "..")] == [404, 502, 400]
        server.set_policy(feature_cache={"timeout_ms": 20})
        with store.frozen():
            assert [ask(key).status_code for key in "ab"] == [200, 503]
        page = server.http.get("/metrics").text
        assert SECRET not in page + server.state().model_dump_json()
    families = {family.name: family for family in text_string_to_metric_families(page)}
    samples = families["tailwatch_serve_feature_lookups"].samples
    counts = {sample.labels["result"]: sample.value for sample in samples if sample.value}
    assert counts == {"hit": 2, "miss": 2, "unknown": 1, "bad_key": 1, "unavailable": 1}
