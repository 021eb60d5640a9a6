"""Explains files. They go into a scratch data folder, and from there the way of all telemetry."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa

from tailwatch.api import Explanation
from tailwatch.config import Config
from tailwatch.errors import UserError
from tailwatch_analyzer.diagnosis.resources import SPARSE_REACH_NS
from tailwatch_analyzer.gathering import Normal
from tailwatch_analyzer.requests.follower import Follower
from tailwatch_analyzer.windows import checked, explained_between, explained_worst
from tailwatch_cli.explaining.places import placed
from tailwatch_cli.terminal import printable
from tailwatch_collector.files.gauges import read_gauges
from tailwatch_collector.files.sniffing import is_table, names_traces
from tailwatch_collector.files.source import BadFile, Options, Source, shown
from tailwatch_collector.files.staging import Staging
from tailwatch_store.folder import Folder
from tailwatch_store.queries import Telemetry, Window
from tailwatch_store.queries.samples import extent, origins
from tailwatch_store.table import Table


def explained_file(
    config: Config,
    options: Options,
    path: Path,
    baseline: Path | None,
    metrics: Path | None,
    environment: str | None,
    service: str | None,
    from_ns: int | None,
    to_ns: int | None,
) -> Explanation:
    with tempfile.TemporaryDirectory(prefix="tailwatch-explain-") as scratch:
        files = _Files(config, options, Path(scratch))
        telemetry = files.telemetry
        whole = files.add_requests(path, telemetry)
        past = Telemetry(Folder(Path(scratch) / "baseline"))
        usual = files.add_requests(baseline, past) if baseline else None
        if metrics:
            files.add_metrics(metrics, [telemetry, past])

        start_ns = min(whole.from_ns, (to_ns or whole.to_ns) - 1) if from_ns is None else from_ns
        during = checked(start_ns, max(whole.to_ns, start_ns) + 1 if to_ns is None else to_ns)
        normal = Normal.before(during.from_ns, lambda _: ())
        if usual:
            # Metrics that are read once a minute may have no reading within a short baseline.
            near = Window(usual.from_ns - SPARSE_REACH_NS, usual.to_ns)
            normal = Normal([usual], [near, *normal.calm], telemetry=past)
        if usual is None and from_ns is None:
            found = explained_worst(telemetry, environment, service, during)
        else:
            found = explained_between(telemetry, environment, service, during, lambda *_: normal)
        has_ids = names_traces(Source(path, options, 0))
        return found if has_ids else found.model_copy(update={"examples": []})


class _Files:
    def __init__(self, config: Config, options: Options, scratch: Path) -> None:
        self._config, self._options, self._scratch = config, options, scratch
        self.telemetry = Telemetry(Folder(scratch))  # It gets the metrics of every file.

    def add_requests(self, path: Path, into: Telemetry) -> Window:
        with self._reading(path) as source:
            self._stage(source, into)
            follower = Follower(into, 0, self._config.adapter)
            while follower.step(0, last=True):
                pass
            if (found := extent(into)) is None:
                raise BadFile("it holds no requests. Give a file of spans or a request log.")
        return found

    def add_metrics(self, path: Path, traced: list[Telemetry]) -> None:
        with self._reading(path) as source:
            if not (path.is_file() and is_table(source)):
                self._stage(source, self.telemetry)
                return
            if not (parts := list(read_gauges(source))):
                raise BadFile("it holds no readings. Give it a column of numbers for each metric.")
            replicas = pa.concat_tables(map(origins, traced)).to_pandas().drop_duplicates()
            rows, strangers = placed(pa.concat_tables(parts).to_pandas(), replicas)
            if rows.empty:
                raise BadFile(
                    "none of its rows names a service, an instance or a host that the spans name. "
                    "Give it such a column, with the names of the spans."
                )
            if strangers:
                source.note(
                    f"Left out: {len(strangers):,} places that the spans do not name, such as "
                    f"{shown(strangers[0])}."
                )
            rows = rows.assign(type="gauge", attributes="{}", resource="{}")
            _append(self.telemetry.metrics, pa.Table.from_pandas(rows, preserve_index=False))

    def _stage(self, source: Source, into: Telemetry) -> None:
        with closing(Staging(self._scratch, self._config.collector)) as staging:
            for why, count in staging.add(source, lambda: None).items():
                source.note(f"{count:,} rejected: {why}.")
            for spec, rows in staging.parts():
                _append(into.spans if spec is into.spans.spec else self.telemetry.metrics, rows)

    @contextmanager
    def _reading(self, path: Path) -> Iterator[Source]:
        source = Source(path, self._options, self._config.collector.max_body_bytes)
        try:
            yield source
        except (BadFile, OSError, UnicodeError, pa.ArrowInvalid) as error:
            raise UserError(printable(f"Cannot read {path}: {error}")) from None
        for note in source.notes:
            print(printable(f"{path}: {note}"), file=sys.stderr)


def _append(table: Table, rows: pa.Table) -> None:
    seq = table.position() + 1
    others = rows.select([name for name in rows.column_names if name != "seq"])
    table.append(others.append_column("seq", pa.repeat(seq, len(rows))), seq)
