"""Finds the targets of one `[[scrape]]` table: listed, or in DNS, files or an HTTP answer."""

import asyncio
import glob
import hashlib
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import dns.asyncresolver
import dns.exception
import dns.resolver
import httpx
import msgspec
import yaml

from tailwatch.config.scrape import Scrape, checked_address
from tailwatch.scraping import Key
from tailwatch_collector.prometheus.fetch import ScrapeError, fetch

# For each resource attribute, the target labels that fill it, best first.
IDENTITY = {
    "service.name": ("service", "job"),
    "deployment.environment.name": ("environment", "env"),
    "service.namespace": ("namespace", "__meta_kubernetes_namespace"),
    "service.instance.id": ("instance",),
    "k8s.pod.name": ("pod", "__meta_kubernetes_pod_name"),
    "k8s.node.name": ("node", "host", "__meta_kubernetes_pod_node_name"),
}
MOST_LABELS, MOST_LABEL_CHARS = 64, 1024


class Group(msgspec.Struct):
    """Prometheus's format, for files and for HTTP."""

    targets: list[str] | None = None
    labels: dict[str, str | int | float] | None = None


@dataclass(frozen=True)
class Target:
    url: str
    resource: tuple[tuple[str, str], ...]


def target_at(address: str, found: Mapping[str, object], job: Scrape) -> Target:
    labels = {name: str(value) for name, value in found.items() if value != ""}
    if len(labels) > MOST_LABELS or any(len(k + v) > MOST_LABEL_CHARS for k, v in labels.items()):
        raise ValueError(f"a target has over {MOST_LABELS} labels, or a very long one")
    if "://" not in address:
        address = f"{labels.get('__scheme__', job.scheme)}://{address}"
    url = urlsplit(checked_address(address))
    path = url.path or labels.get("__metrics_path__", job.path)
    given = {k.removeprefix("__param_"): v for k, v in labels.items() if k.startswith("__param_")}
    query = url.query or urlencode(given)

    resource = job_resource(job)
    for layer in (job.labels, labels):
        taken = {name for names in IDENTITY.values() for name in names}
        resource |= {k: v for k, v in layer.items() if k not in taken and not k.startswith("__")}
        for key, names in IDENTITY.items():
            if value := next((layer[name] for name in names if name in layer), None):
                resource[key] = value
    # Two paths of one port are two targets, whose counters must not be taken for one.
    place = url.netloc + (path if path != job.path else "") + (f"#{_mark(query)}" if query else "")
    resource.setdefault("service.instance.id", resource.get("k8s.pod.name", place))
    host = url.hostname or ""
    resource[Key.ADDRESS] = socket.gethostname() if is_loopback(host) else host
    whole = url._replace(path=path, query=query, fragment="").geturl()
    return Target(whole, tuple(sorted(resource.items())))


def job_resource(job: Scrape) -> dict[str, str]:
    named = {
        "service.name": job.service,
        "deployment.environment.name": job.environment,
        "service.namespace": job.namespace,
    }
    return {key: value for key, value in named.items() if value}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _mark(query: str) -> str:
    """A query may hold a secret, so only its digest is stored."""
    return hashlib.sha256(query.encode()).hexdigest()[:8]


def read_groups(text: bytes, job: Scrape, is_yaml: bool = False) -> list[Target]:
    try:
        # Every scalar is text, as in Prometheus: `version: 1.10` is not 1.1.
        plain = yaml.load(text, yaml.BaseLoader) if is_yaml else msgspec.json.decode(text)
        groups = msgspec.convert(plain, list[Group])
        if sum(len(group.targets or ()) for group in groups) > job.max_targets:
            raise ScrapeError(f"It lists over {job.max_targets} targets. Raise max_targets.")
        return [
            target_at(address, group.labels or {}, job)
            for group in groups
            for address in group.targets or ()
        ]
    except (ValueError, RecursionError, yaml.YAMLError, msgspec.MsgspecError) as error:
        why = str(error).partition("\n")[0][:200]
        raise ScrapeError(f"It is not a list of targets and labels ({why}). Correct it.") from None


class Discovery:
    """A source that fails keeps its last targets: an outage of DNS must not blind the monitor."""

    def __init__(self, job: Scrape, client: httpx.AsyncClient) -> None:
        self._job, self._client = job, client
        self._listed = [target_at(address, {}, job) for address in job.targets]
        self._known: dict[str, list[Target]] = {}

    async def refresh(self) -> tuple[set[Target], str]:
        """The targets, and what went wrong, if anything did."""
        job = self._job
        sources: dict[str, Callable[[], Awaitable[list[Target]]]] = {}
        errors = []
        for pattern in job.files:
            paths = sorted(glob.glob(str(pattern)))  # noqa: PTH207 (The pattern may be absolute.)
            sources |= {path: partial(asyncio.to_thread, self._file, Path(path)) for path in paths}
            if not paths:
                errors.append(f"{pattern}: There is no such file. Check files.")
        sources |= {f"DNS {name}": partial(self._dns, name) for name in job.dns}
        if job.http_sd:
            sources["http_sd"] = partial(self._http, str(job.http_sd.get_secret_value()))

        async def ask(name: str) -> list[Target]:
            try:
                return await sources[name]()
            except ScrapeError as error:
                errors.append(f"{name}: {error}")
                return self._known.get(name, [])

        self._known = dict(zip(sources, await asyncio.gather(*map(ask, sources)), strict=True))
        # A target that two sources name is scraped once, or its requests would count twice.
        by_url: dict[str, Target] = {}
        for targets in (self._listed, *self._known.values()):
            for target in targets:
                by_url.setdefault(target.url, target)
        if len(by_url) > job.max_targets:
            errors.append(f"Only {job.max_targets} targets are scraped. Raise max_targets.")
        return set(list(by_url.values())[: job.max_targets]), " ".join(sorted(errors)[:3])

    def _file(self, path: Path) -> list[Target]:
        try:
            if path.stat().st_size > self._job.max_body_bytes:
                raise ScrapeError("The file is too large. Raise max_body_bytes.")
            text = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        except OSError as error:
            raise ScrapeError(f"{error.strerror}. Check the file.") from None
        return read_groups(text, self._job, is_yaml=path.suffix != ".json")

    async def _http(self, url: str) -> list[Target]:
        job = self._job
        token = job.http_sd_token.get_secret_value() if job.http_sd_token else None
        answer = await fetch(self._client, url, token, job.timeout_s, job.max_body_bytes)
        return read_groups(answer.body, job)

    async def _dns(self, name: str) -> list[Target]:
        job = self._job
        try:
            resolver = dns.asyncresolver.Resolver(configure=job.dns_server is None)
            if job.dns_server:
                resolver.port, resolver.nameservers = job.dns_server_port, [str(job.dns_server)]
            records = await resolver.resolve(
                name, job.dns_type, search=True, lifetime=job.timeout_s
            )
            if job.dns_type == "SRV":
                places = [(str(each.target).rstrip("."), each.port) for each in records]
            else:
                places = [(each.address, job.port) for each in records]
            return [
                target_at(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", {}, job)
                for host, port in sorted(places)
                if host
            ]
        except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
            # Kubernetes withdraws the name when no pod is ready, which is when they matter most.
            raise ScrapeError(f"It has no {job.dns_type} record. Check dns and dns_type.") from None
        except (dns.exception.DNSException, ValueError) as error:
            raise ScrapeError(f"The look-up failed ({type(error).__name__}). Check DNS.") from None
