"""A real collector process on free ports, and a way to read what it has sealed."""

import duckdb
import httpx

from tailwatch.children import start_child, stop_children
from tailwatch.config import Config
from tailwatch.network import listen
from tailwatch_collector.service import run
from tailwatch_store.folder import Folder
from tailwatch_store.schema import METRICS, SPANS
from tailwatch_store.table import Table
from tests.support.processes import free_port, wait_for


class RunningCollector:
    def __init__(self, data, token=(), **settings):
        data.mkdir(exist_ok=True)
        self.config = Config(
            data=data,
            otlp_http_port=free_port(),
            otlp_grpc_port=free_port(),
            token=token,
            collector={"sample_host": False} | settings,
        )
        self.url = f"http://127.0.0.1:{self.config.otlp_http_port}"
        self.grpc_address = f"127.0.0.1:{self.config.otlp_grpc_port}"
        self.folder = Folder(data)
        self.tables = {spec.name: Table(self.folder, spec) for spec in (SPANS, METRICS)}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with listen("127.0.0.1", self.config.otlp_http_port, "--otlp-http-port") as socket:
            self.process = start_child("collector", run, self.config, socket)
        wait_for(lambda: httpx.get(f"{self.url}/readyz").status_code == 200)

    def stop(self):
        stop_children([self.process])

    def kill(self):
        self.process.kill()
        self.process.join()

    def rows(self, table, where="true"):
        """The sealed rows, in the order they were stored."""
        if not (files := self.tables[table].files()):
            return []
        query = f"FROM read_parquet(?) WHERE {where} ORDER BY seq"
        with duckdb.connect() as db:
            return db.sql(query, params=[files]).to_arrow_table().to_pylist()

    def sealed(self, table, where="true", count=1):
        """Wait until `count` such rows are sealed, and give all of them."""
        return wait_for(lambda: len(rows := self.rows(table, where)) >= count and rows)
