"""Exporters and a DNS server on loopback, and a scraper whose exports the test can read."""

import socketserver
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dns.message
import dns.rcode
import dns.rrset
import orjson
import pytest

from tailwatch.config import Config
from tailwatch_collector.prometheus.scraper import Scraper
from tests.prometheus.fleet import rows_of
from tests.support.processes import wait_for


@contextmanager
def _serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def exporting(answer, tls=None):
    """`answer(request)` gives a page, or a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self)
            found = answer(self)
            status, headers, body = (200, {}, found.encode()) if isinstance(found, str) else found
            with suppress(OSError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.address = [], f"127.0.0.1:{server.server_port}"
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with _serving(server):
        yield server


@contextmanager
def resolving(records):
    """Answers every question with the texts that are in `records` at the time."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            wire, sender = self.request
            reply = dns.message.make_response(dns.message.from_wire(wire))
            asked = reply.question[0]
            if records:
                reply.answer.append(
                    dns.rrset.from_text(asked.name, 0, "IN", asked.rdtype, *records)
                )
            else:
                reply.set_rcode(dns.rcode.SERVFAIL)
            sender.sendto(reply.to_wire(), self.client_address)

    with _serving(socketserver.UDPServer(("127.0.0.1", 0), Handler)) as server:
        yield {"dns_server": "127.0.0.1", "dns_server_port": server.server_address[1]}


class Exports(list):
    def rows(self, name, **equal):
        found = rows_of(*self).to_pylist()
        found = (row | {"labels": orjson.loads(row["attributes"])} for row in found)
        return [row for row in found if (equal | {"name": name}).items() <= row.items()]

    def wait(self, name, **equal):
        return wait_for(lambda: self.rows(name, **equal))[-1]


@contextmanager
def scraping(*jobs):
    exports = Exports()
    quick = {"service": "llm", "interval_s": 0.1, "refresh_s": 0.1, "timeout_s": 60}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tailwatch_collector.prometheus.scraper.SEND_EVERY_S", 0.05)
        with closing(Scraper(Config(scrape=[quick | job for job in jobs]), exports.append)):
            yield exports
