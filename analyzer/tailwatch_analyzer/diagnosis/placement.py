"""Which replicas a gauge bears on. A reading that cannot be tied to a replica bears on none."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tailwatch.conventions import Metric
from tailwatch.scraping import Key
from tailwatch_analyzer.diagnosis.hosts import Hosts, Sighting

OF_CONTAINERS = (Metric.CONTAINER_CPU, Metric.CONTAINER_THROTTLED)
OF_PROCESSES = tuple(metric for metric in Metric if metric.startswith("process."))


class Replica(NamedTuple):
    environment: str
    namespace: str
    service: str
    instance: str
    host: str
    pod: str
    gpu: str  # A UUID or an index, where its requests name one.


@dataclass(frozen=True, eq=False)
class Source:
    """One series of one gauge."""

    id: int
    name: str
    environment: str
    namespace: str
    service: str
    instance: str
    host: str
    pod: str
    aliases: frozenset[str]  # Of its host.
    attributes: Mapping[str, str]

    @property
    def of_gpu(self) -> bool:
        return self.name.startswith("hw.gpu.")

    @property
    def of_host(self) -> bool:
        return self.name.startswith("system.")

    def says(self, key: str) -> str:
        return self.attributes.get(key, "")

    @property
    def uuid(self) -> str:
        return self.says(Key.GPU_UUID) or self.says(Key.GPU)

    @property
    def device(self) -> str:
        name = self.says(Key.GPU)
        if self.of_gpu and (index := self.says(Key.GPU_INDEX)):
            return f"GPU {index}" + "".join(name.partition("/")[1:])
        return name


class Placement:
    def __init__(self, sources: Collection[Source], replicas: Collection[Replica]) -> None:
        self._replicas = replicas
        self._hosts = Hosts(
            (
                Sighting(each.service, each.host, each.aliases)
                for each in sources
                if each.of_gpu or each.of_host or not each.pod  # A pod's address is not its host's.
            ),
            (replica.host for replica in replicas),
        )
        # Sources by what can tie them to a replica, so that no replica looks through them all.
        self._near: dict[str, list[Source]] = defaultdict(list)
        self._owners: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
        for each in sources:
            if owner := each.says(Key.OWNER):
                for name in (each.says(Key.GPU), each.uuid):  # A slice, and the GPU that it is of.
                    self._owners[self._host(each), name].add(
                        (each.says(Key.OWNER_NAMESPACE), owner)
                    )
        for each in sources:
            owners = (pod for _, pod in self._owners_of(each))
            for name in {self._host(each), each.pod, each.instance, each.uuid, *owners} - {""}:
                self._near[name].append(each)
        self._on_host: dict[tuple[str, str], set[str]] = defaultdict(set)
        for replica in replicas:
            self._on_host[replica.service, self._host(replica)].add(replica.instance)
        self._nameless = [each for each in sources if not each.instance]

    def users(self) -> dict[Source, list[Replica]]:
        found: dict[Source, list[Replica]] = defaultdict(list)
        for replica in sorted(self._replicas):
            for source in self._bearing_on(replica):
                found[source].append(replica)
        return found

    def _bearing_on(self, replica: Replica) -> Iterator[Source]:
        names = (self._host(replica), replica.host, replica.pod, replica.instance, replica.gpu)
        near = [
            each
            for each in {*self._nameless, *(s for name in names for s in self._near.get(name, ()))}
            if _agree(each.environment, replica.environment)
        ]
        yield from (each for each in near if each.of_host and self._is_beside(each, replica))
        yield from self._gpus(replica, [each for each in near if each.of_gpu])
        yield from self._own(replica, [e for e in near if not (e.of_gpu or e.of_host)])

    def _gpus(self, replica: Replica, gpus: list[Source]) -> list[Source]:
        """By the surest tie that there is: its UUID, its pod, its index, and last its host."""
        is_uuid = replica.gpu and not replica.gpu.isdigit()
        if is_uuid and (named := [g for g in gpus if replica.gpu in (g.uuid, g.says(Key.GPU))]):
            return [gpu for gpu in named if not self._is_anothers(gpu, replica)]
        if owned := [gpu for gpu in gpus if self._is_its_pods(gpu, replica)]:
            return [gpu for gpu in owned if self._is_beside(gpu, replica)] or owned
        here = [gpu for gpu in gpus if self._is_beside(gpu, replica) or _is_from(gpu, replica)]
        free = [gpu for gpu in here if not self._owners_of(gpu)]
        if replica.gpu:
            index = replica.gpu.rpartition(":")[2]  # As in `cuda:1`.
            return [gpu for gpu in free if index in (gpu.says(Key.GPU_INDEX), gpu.says(Key.GPU))]
        if reported := [gpu for gpu in free if _is_from(gpu, replica)]:
            return [gpu for gpu in free if gpu.uuid in {each.uuid for each in reported}]
        # Where GPUs are handed out to pods, a pod that has none uses none.
        return [] if replica.pod and len(free) < len(here) else free

    def _own(self, replica: Replica, gauges: list[Source]) -> Iterator[Source]:
        neighbours = self._on_host[replica.service, self._host(replica)]
        for each in gauges:
            in_pod = bool(each.pod) and self._is_pod(replica, each.namespace, each.pod, each)
            if each.service == replica.service:
                # Its traces and its scrapes may give one replica two names.
                alone = len(neighbours) == 1 and not (each.pod and replica.pod)
                if (
                    _is_from(each, replica)
                    or in_pod
                    or (alone and self._is_only(each, replica, gauges))
                ):
                    yield each
            elif each.name in OF_CONTAINERS:
                if (
                    in_pod
                    or each.instance == replica.host != each.host
                    or (each.instance == replica.instance and self._is_beside(each, replica))
                ):
                    yield each
            elif in_pod and each.name not in OF_PROCESSES:
                yield each

    def _is_only(self, source: Source, replica: Replica, gauges: list[Source]) -> bool:
        alike = (g for g in gauges if (g.name, g.service) == (source.name, source.service))
        return {g.instance for g in alike if self._is_beside(g, replica)} == {source.instance}

    def _owners_of(self, gpu: Source) -> set[tuple[str, str]]:
        """A sender that knows no pods is told by one that does."""
        if owner := gpu.says(Key.OWNER):
            return {(gpu.says(Key.OWNER_NAMESPACE), owner)}
        return (
            self._owners.get((self._host(gpu), gpu.says(Key.GPU)), set()) if gpu.of_gpu else set()
        )

    def _is_its_pods(self, gpu: Source, replica: Replica) -> bool:
        return any(self._is_pod(replica, *owner, gpu) for owner in self._owners_of(gpu))

    def _is_anothers(self, gpu: Source, replica: Replica) -> bool:
        return bool(replica.pod and self._owners_of(gpu)) and not self._is_its_pods(gpu, replica)

    def _is_pod(self, replica: Replica, namespace: str, pod: str, source: Source) -> bool:
        # A sender that does not know it is in a pod gives the pod's name as its host's.
        if pod not in ((replica.pod,) if replica.pod else (replica.host, replica.instance)):
            return False
        if _agree(namespace, replica.namespace):
            return True
        # `service.namespace` need not be Kubernetes's, so another one may yet be this pod's.
        rivals = (each for each in self._near[pod] if replica.namespace in _namespaces(each))
        return self._is_beside(source, replica) and not any(g.name == source.name for g in rivals)

    def _is_beside(self, source: Source, replica: Replica) -> bool:
        return bool(replica.host) and self._host(source) == self._host(replica)

    def _host(self, thing: Source | Replica) -> str:
        return self._hosts.id_of(thing.host)


def _is_from(source: Source, replica: Replica) -> bool:
    where = source.environment, source.service, source.instance
    return where == (replica.environment, replica.service, replica.instance)


def _namespaces(source: Source) -> tuple[str, str]:
    return source.namespace, source.says(Key.OWNER_NAMESPACE)


def _agree(one: str, other: str) -> bool:
    return one == other or not one or not other
