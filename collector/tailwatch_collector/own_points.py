"""The way in for the points that the collector scrapes and samples itself."""

from tailwatch.errors import UserError
from tailwatch_collector.otlp.decoded import Rejections
from tailwatch_collector.otlp.ingest import Sink, count_rejections, refuse
from tailwatch_collector.otlp.signals import METRICS, parse_export


def store_points(sink: Sink, body: bytes) -> Rejections:
    """Wait for the commit, and count what is lost. After `Unavailable`, send the body again."""
    try:
        rejections = sink.submit(parse_export(METRICS, body)).result()
    except UserError as error:
        refuse(error)
        raise
    except Exception as bug:
        raise UserError(refuse(bug).message) from None
    count_rejections(METRICS, rejections)
    return rejections
