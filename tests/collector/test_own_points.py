"""Scraped points reach the store, or leave a sign."""

from contextlib import closing, contextmanager
from functools import partial

from tailwatch.config import Collector, Config
from tailwatch.errors import Unavailable
from tailwatch_collector.otlp.counters import REGISTRY
from tailwatch_collector.own_points import store_points
from tailwatch_collector.prometheus.scraper import Scraper
from tailwatch_collector.writer import Writer
from tailwatch_store.folder import Folder
from tailwatch_store.hot import HotStore
from tests.prometheus.servers import exporting
from tests.support.processes import wait_for


@contextmanager
def scraping_into(hot, **settings):
    with (
        closing(hot),
        closing(Writer(hot, Collector(**settings), lambda: None)) as writer,
        exporting(lambda _: "x 1") as target,
    ):
        config = Config(scrape=[{"service": "a", "targets": [target.address], "interval_s": 0.1}])
        with closing(Scraper(config, partial(store_points, writer))):
            yield


def test_series_past_the_limit_are_counted_and_logged_once(tmp_path, caplog):
    def rejected():
        labels = {"signal": "metrics", "reason": "over_limit"}
        return REGISTRY.get_sample_value("tailwatch_collector_rejected_items_total", labels)

    before = rejected()
    with scraping_into(HotStore(Folder(tmp_path)), max_series=1):
        wait_for(lambda: rejected() > before)
    assert caplog.text.count("raise collector.max_series") == 1


def test_points_of_a_failed_commit_are_sent_again(tmp_path):
    tried = []

    class FullOnce(HotStore):
        def commit(self, rows):
            tried.append(rows["metrics"])
            if len(tried) == 1:
                raise Unavailable("The disk is full.")
            super().commit(rows)

    with scraping_into(FullOnce(Folder(tmp_path))):
        wait_for(lambda: len(tried) > 1)
    assert tried[1] == tried[0]
