"""The collector that the agent sends to."""

import gzip
import logging
import re
import ssl
from contextlib import suppress
from typing import Any

import httpx
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from tailwatch.access import Denied
from tailwatch.config.agent import Agent
from tailwatch.errors import Unavailable, UserError
from tailwatch.network import is_loopback
from tailwatch_collector.otlp.decoded import Rejections
from tailwatch_collector.otlp.errors import Malformed, TooLarge
from tailwatch_collector.otlp.signals import Signal

PROTOBUF = "application/x-protobuf"
TIMEOUT = httpx.Timeout(20, connect=3)
CHECK_URL = "Check that --otlp names its OTLP/HTTP port, which is 4318 by default."

_REASONS = re.compile(r"(\d{1,12}) rejected: (.*?)(?:; (?=\d+ rejected: )|\.$)")

log = logging.getLogger("tailwatch")


class Upstream:
    def __init__(self, settings: Agent) -> None:
        url = httpx.URL(str(settings.otlp))
        self.url = url.copy_with(path=re.sub(r"(/v1/(traces|metrics))?/*$", "", url.path) or "/")
        self.name = f"{url.scheme}://{url.netloc.decode()}"  # Without any password in the URL.
        headers = {"content-type": PROTOBUF, "content-encoding": "gzip"}
        if settings.otlp_token:
            token = settings.otlp_token.get_secret_value().strip()
            if not (token.isascii() and token.isprintable()):
                raise UserError("agent.otlp_token is not a token. Copy it again, on one line.")
            headers["authorization"] = f"Bearer {token}"
        try:
            trust = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise UserError(
                f"Cannot use {settings.ca_file}: {error.strerror}. "
                "Give --ca-file the certificate, in PEM, that signed the collector's."
            ) from None
        self._client = httpx.Client(
            base_url=self.url,
            headers=headers,
            timeout=TIMEOUT,
            verify=trust,
            trust_env=not is_loopback(url.host),
        )
        self._problem: str | None = None

    def post(self, signal: Signal, body: bytes) -> Rejections:
        """The collector's answer. A refusal is raised as the collector itself raised it."""
        try:
            rejections = self._post(signal, body)
        except (Unavailable, Denied) as error:
            if self._problem != str(error):
                log.warning("%s", error)
            self._problem = str(error)
            raise
        if self._problem:
            log.info("The collector at %s takes data again.", self.name)
        self._problem = None
        return rejections

    def _post(self, signal: Signal, body: bytes) -> Rejections:
        who = f"The collector at {self.name}"
        try:
            response = self._client.post(signal.http_path, content=gzip.compress(body, 1))
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                cure = "Use a host name that is in it, and name its signer with --ca-file."
                raise Unavailable(f"{who} has a certificate that is not trusted. {cure}") from None
            raise Unavailable(f"{who} does not answer. {CHECK_URL}") from None
        status = response.status_code
        if response.is_success:
            # A proxy's login page is a 200 too, and must not pass for an acknowledgement.
            if not response.content or response.headers.get("content-type") == PROTOBUF:
                with suppress(DecodeError):
                    return _rejections(signal, signal.response.FromString(response.content))
            raise Unavailable(f"{who} answers, but not in OTLP. {CHECK_URL}")
        said = ""
        with suppress(DecodeError):
            said = " ".join(Status.FromString(response.content).message[:500].split())
        match status:
            case 400 if said:
                raise Malformed(said)
            case 413:
                raise TooLarge(said or f"{who} finds the export too large. Send smaller batches.")
            case 401 | 403:
                cure = "Set TAILWATCH_AGENT__OTLP_TOKEN to one of its ingest tokens."
                raise Denied(status, f"{who} refuses the agent: {said or status} {cure}")
        raise Unavailable(f"{who} answers {status}. {said or CHECK_URL}")


def _rejections(signal: Signal, reply: Any) -> Rejections:
    count = getattr(reply.partial_success, signal.rejected_field)
    message = reply.partial_success.error_message
    by_reason = Rejections({why: int(number) for number, why in _REASONS.findall(message)})
    return by_reason if by_reason.total() == count else +Rejections({message.rstrip("."): count})
