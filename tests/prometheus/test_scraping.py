"""The scraper against real sockets: discovery, credentials, limits and faults."""

import asyncio
import gzip
import json
import ssl
import threading
from contextlib import closing

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwatch.config import Config, load_config
from tailwatch.config.scrape import Scrape
from tailwatch.errors import Unavailable, UserError
from tailwatch_collector.prometheus.discovery import Discovery, read_groups
from tailwatch_collector.prometheus.fetch import ScrapeError
from tailwatch_collector.prometheus.scraper import Scraper
from tests.prometheus.servers import Exports, exporting, resolving, scraping
from tests.support.processes import wait_for

FAULTS = {
    "an error page": ((500, {}, b"x 1"), "HTTP 500"),
    "no token": ((401, {}, b""), "Check the token"),
    "HTML": ((200, {}, b"<html><body>hello</body></html>"), "Line 1 is not"),
    "a large body": ((200, {}, b"x 1\n" * 5000), "max_body_bytes"),
    "large once inflated": (
        (200, {"content-encoding": "gzip"}, gzip.compress(b"\n" * 10**6)),
        "max_body_bytes",
    ),
    "gzip cut short": (
        (200, {"content-encoding": "gzip"}, gzip.compress(b"x 1")[:-9]),
        "cut short",
    ),
    "many series": ((200, {}, b"".join(b"x%d 1\n" % i for i in range(11))), "max_series"),
    "a body cut short": ((200, {"content-length": "99"}, b"x 1"), "No valid HTTP answer"),
    "a redirect loop": ((302, {"location": "/metrics"}, b""), "more than 3 times"),
}


@pytest.mark.parametrize(("answer", "error"), FAULTS.values(), ids=FAULTS)
def test_a_failed_scrape_says_why_and_stores_nothing_else(answer, error, caplog):
    limits = {"max_body_bytes": 4096, "max_series": 10}
    with (
        exporting(lambda _: answer) as target,
        scraping({"targets": [target.address], **limits}) as exports,
    ):
        wait_for(lambda: len(exports.rows("up", value=0)) >= 2)
    assert error in exports.wait("up")["labels"]["error"]
    assert not exports.rows("x") and not exports.rows("x0")
    assert caplog.text.count(error) == 1


def test_redirects_stay_on_the_target():
    with (
        exporting(lambda _: "y 1") as other,
        exporting(lambda _: (307, {"location": f"http://{other.address}/"}, b"")) as away,
        exporting(
            lambda asked: "x 1" if asked.path[-1] == "/" else (307, {"location": "/metrics/"}, b"")
        ) as mounted,
        scraping({"targets": [away.address, mounted.address], "token": "s3cret"}) as exports,
    ):
        exports.wait("x", instance=mounted.address)
        assert "another host" in exports.wait("up", instance=away.address)["labels"]["error"]
    assert not other.requests


def test_a_hung_target_delays_no_other():
    released = threading.Event()
    with (
        exporting(lambda _: str(released.wait(60))) as hung,
        exporting(lambda _: "x 1") as quick,
        scraping(
            {"targets": [hung.address, quick.address]},
            {"service": "impatient", "targets": [hung.address], "timeout_s": 0.2},
        ) as exports,
    ):
        wait_for(lambda: len(exports.rows("x")) >= 5)
        assert not exports.rows("up", service="llm", instance=hung.address)
        assert "timeout_s" in exports.wait("up", service="impatient")["labels"]["error"]
        released.set()


def test_tls_and_a_rotating_token(tmp_path, caplog):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    (token := tmp_path / "token").write_text("first-s3cret\n")
    with exporting(lambda _: "x 1", tls) as target:
        job = {"targets": [f"https://{target.address}/m?key=s3cret"], "token_file": token}
        with scraping(job | {"ca_file": ca}, job | {"service": "untrusting"}) as exports:
            exports.wait("x", service="llm")
            token.write_text("second-s3cret")
            wait_for(lambda: target.requests[-1].headers["authorization"] == "Bearer second-s3cret")
            assert "ca_file" in exports.wait("up", service="untrusting")["labels"]["error"]
    assert b"s3cret" not in b"".join(exports) and "s3cret" not in caplog.text


@pytest.mark.parametrize("kind", ["json", "yaml", "http", "A", "SRV"])
def test_discovery_follows_changes_and_outlasts_a_broken_source(tmp_path, kind):
    file, records = tmp_path / f"targets.{kind}", []
    labels = {"pod": "llm-0", "node": "gpu-1", "namespace": "ml", "env": "prod", "zone": "b"}

    def announce(server):
        groups = [{"targets": [server.address], "labels": labels}]
        as_yaml = f"- targets: ['{server.address}']\n  labels: {json.dumps(labels)}"
        file.write_text(as_yaml if kind == "yaml" else json.dumps(groups))
        srv = f"0 0 {server.server_port} 127.0.0.1."
        records[:] = [srv if kind == "SRV" else "127.0.0.1"]

    with (
        exporting(lambda _: "x 1") as first,
        exporting(lambda _: "y 1") as second,
        exporting(lambda _: file.read_text()) as registry,
        resolving(records) as resolver,
    ):
        announce(first)
        by_dns = {"dns": ["llm.test."], "dns_type": kind, "port": first.server_port, **resolver}
        by_http = {"http_sd": f"http://{registry.address}/", "token": "for-targets"}
        sources = {"A": by_dns, "SRV": by_dns, "http": by_http}
        with scraping(sources.get(kind, {"files": [tmp_path / "targets.*"]})) as exports:
            row = exports.wait("x")
            if kind not in ("A", "SRV"):
                columns = ("environment", "namespace", "service", "instance", "host", "pod")
                assert [row[c] for c in columns] == ["prod", "ml", "llm", "llm-0", "gpu-1", "llm-0"]
                assert json.loads(row["resource"])["zone"] == "b"
            file.write_text("[{")
            records.clear()
            broken_ns = exports.wait("scrape_discovery_up", value=0)["time_ns"]
            wait_for(lambda: exports.wait("x")["time_ns"] > broken_ns + 3e8)
            if kind != "A":
                announce(second)
                moved_ns = exports.wait("y")["time_ns"]
                wait_for(lambda: len(exports.rows("y")) >= 3)
                assert exports.wait("x")["time_ns"] < moved_ns
    assert not any("authorization" in asked.headers for asked in registry.requests)


def test_aaaa_records_name_targets():
    with resolving(["::1"]) as resolver:
        job = Scrape(service="a", dns=["llm.test."], dns_type="AAAA", port=8000, **resolver)
        targets, error = asyncio.run(Discovery(job, client=None).refresh())
    assert ([target.url for target in targets], error) == (["http://[::1]:8000/metrics"], "")


def test_scrapes_wait_while_the_collector_refuses():
    exports, refused = Exports(), []

    def submit(export):
        if not refused:
            refused.append(export)
            raise Unavailable("Full.")
        exports.append(export)

    with exporting(lambda _: "x 1") as target:
        config = Config(scrape=[{"service": "a", "targets": [target.address], "interval_s": 0.1}])
        with closing(Scraper(config, submit)):
            exports.wait("x")
    assert exports[0] == refused[0]


def test_nothing_runs_without_a_scrape_table():
    with closing(Scraper(Config(), pytest.fail)):
        assert not [each for each in threading.enumerate() if each.name == "scrape-sender"]


MISTAKES = {
    "": "set targets, files, http_sd or dns",
    'targets = ["a:b"]': "is not host:port",
    'targets = ["http://me:s3cret@a:1"]': "set token or token_file",
    'dns = ["a"]\ndns_type = "A"': "set port",
    'targets = ["a:1"]\nca_file = "absent.pem"': "ca_file",
    'targets = ["a:1"]\ninterval = 5': "did you mean interval_s",
}


@pytest.mark.parametrize(("table", "cure"), MISTAKES.items())
def test_mistakes_in_the_config(tmp_path, table, cure):
    (file := tmp_path / "tailwatch.toml").write_text(f'[[scrape]]\nservice = "a"\n{table}')
    with pytest.raises(UserError, match=cure) as caught:
        load_config(file)
    assert "s3cret" not in str(caught.value)


GROUPS = b'[{"targets": ["a:1", "[::1]:2"], "labels": {"__scheme__": "https", "__param_a": 1}}]'


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(GROUPS)), st.integers(0, 9), st.binary(max_size=6), st.booleans())
def test_a_damaged_list_of_targets_is_read_or_refused(at, cut, inserted, is_yaml):
    text = GROUPS[:at] + inserted + GROUPS[at + cut :]
    try:
        targets = read_groups(text, Scrape(service="a", targets=["a:1"]), is_yaml)
    except ScrapeError as error:
        assert "\n" not in str(error)
    else:
        assert all(target.url.startswith(("http://", "https://")) for target in targets)
