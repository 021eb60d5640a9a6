import pytest

from tailwatch.config import load_config
from tailwatch.errors import UserError


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "tailwatch.toml"


def test_flags_beat_variables_which_beat_the_file(file, monkeypatch):
    file.write_text("port = 1\notlp_http_port = 1\notlp_grpc_port = 1\n[serve]\nreplicas = 3\n")
    monkeypatch.setenv("TAILWATCH_PORT", "2")
    monkeypatch.setenv("TAILWATCH_OTLP_HTTP_PORT", "2")
    monkeypatch.setenv("TAILWATCH_SERVE__PORT", "2")
    config = load_config(port=3, otlp_http_port=None, serve={"name": "fraud", "replicas": None})
    assert (config.port, config.otlp_http_port, config.otlp_grpc_port) == (3, 2, 1)
    assert (config.serve.name, config.serve.port, config.serve.replicas) == ("fraud", 2, 3)


def test_a_file_saved_on_windows(file):
    file.write_bytes(b'\xef\xbb\xbf[[slo]]\r\nservice = "fraud"\r\np99_ms = 20\r\n')
    assert load_config().slo[0].limits_ms == {99: 20}


PERCENTILES = {
    **dict.fromkeys(["p99_9_ms", '"p99.9_ms"', "p99.9_ms", "p999_ms"], 99.9),
    **{"p5_ms": 5, "p10_ms": 10, "p95_ms": 95, "p9999_ms": 99.99, "p99.05_ms": 99.05},
}


@pytest.mark.parametrize(("key", "percentile"), PERCENTILES.items())
def test_any_percentile_can_have_a_limit(file, key, percentile):
    file.write_text(f'[[slo]]\nservice = "fraud"\n{key} = 20\np50_ms = 20\n')
    assert list(load_config().slo[0].limits_ms) == sorted([50, percentile])


def test_slos_in_a_variable_replace_those_in_the_file(file, monkeypatch):
    file.write_text('[[slo]]\nservice = "old"\np99_ms = 20\n')
    monkeypatch.setenv("TAILWATCH_SLO", '[{"service": "LLM", "route": "GET /", "p99.9_ms": 5}]')
    [slo] = load_config().slo
    assert (slo.name, slo.limits_ms) == ("LLM with route GET /", {99.9: 5})
    monkeypatch.setenv("TAILWATCH_SLO", '[{"service": "LLM", "p95_ms": 0}]')
    with pytest.raises(UserError, match=r"slo\[0\]\.p95_ms"):
        load_config()


def test_what_kubernetes_sets_for_a_service_named_tailwatch_is_no_setting(file, monkeypatch):
    monkeypatch.setenv("TAILWATCH_PORT", "tcp://10.0.0.1:8400")
    monkeypatch.setenv("TAILWATCH_SERVICE_HOST", "10.0.0.1")
    assert load_config().port == 8400


def test_a_token_that_ends_in_a_newline(file):
    file.write_text('[[target]]\nservice = "a"\nurl = "http://a"\ntoken = "s3cret\\n"')
    assert load_config().target[0].token.get_secret_value() == "s3cret"


MISTAKES = {
    '[serve]\notlp_token = "s3cret\\nmore"': "one line",
    "prot = 1": "did you mean port",
    "[zzz]": "the keys there are data, host",
    "port = 0": "port: Input should be greater",
    "port = ": "line 1",
    '[slo]\nservice = "a"': "write [[slo]]",
    '[[slo]]\nservice = "a"': "at least one of",
    '[[slo]]\nservice = "a"\np50_ms = 9\np99_ms = 2': "must not fall",
    '[[slo]]\nservice = "a"\np50_ms = nan': "slo[0].p50_ms",
    '[[slo]]\nservice = "a"\np95_ms = -1': "slo[0].p95_ms: Input should be greater",
    '[[slo]]\nservice = "a"\np99.9_ms = true': "slo[0].p99.9_ms: Input should be a valid number",
    '[[slo]]\nservice = "a"\np100_ms = 1': "slo[0].p100_ms: a limit is written like",
    '[[slo]]\nservice = "a"\np0_ms = 1': "slo[0].p0_ms: a limit",
    '[[slo]]\nservice = "a"\np250_ms = 1': "slo[0].p250_ms: a limit",
    '[[slo]]\nservice = "a"\np95 = 1': "slo[0].p95: a limit",
    '[[slo]]\nservice = "a"\np99.9 = 1': "slo[0].p99.9: a limit",
    '[[slo]]\nservice = "a"\np999_ms = 1\np99_9_ms = 2': "p99_9_ms: it is the same as p999_ms",
    '[[slo]]\nservice = "a"\np50_ms = 1\nrout = "/"': "slo[0].rout (did you mean route?)",
    '[[slo]]\nservice = "a"\np50_ms = 1\nperiod_days = 0': "slo[0].period_days",
    '[[slo]]\nservice = "a"\np50_ms = 1\n' * 2: "two [[slo]] tables",
    '[[webhook]]\nurl = "oncall/s3cret"': "webhook[0].url",
    '[[token]]\nname = "a"\nrole = "viewer"\nsecret = "s3cret"': "token[0].secret",
}


@pytest.mark.parametrize(("text", "expected"), MISTAKES.items(), ids=MISTAKES.values())
def test_mistakes_are_named_and_secrets_are_not(file, text, expected):
    file.write_text(text + "\n")
    with pytest.raises(UserError) as error:
        load_config()
    assert expected in str(error.value)
    assert "s3cret" not in str(error.value)


def test_a_missing_file(file):
    with pytest.raises(UserError, match="Check --config"):
        load_config(file)
