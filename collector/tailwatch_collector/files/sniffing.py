"""What a file is, before it is read."""

from tailwatch_collector.files.formats import PROTOBUF_TAG
from tailwatch_collector.files.sheets import open_csv, open_parquet
from tailwatch_collector.files.source import Source


def is_table(source: Source) -> bool:
    head = source.head()
    text = head.decode(source.options.encoding or "utf-8", "ignore").lstrip("\ufeff \t\r\n")
    return head.startswith(b"PAR1") or not (
        PROTOBUF_TAG in head[:4096] or text.startswith(("{", "["))
    )


def names_traces(source: Source) -> bool:
    """A log's rows may have no trace ids but those that reading makes up."""
    if not is_table(source):
        return True
    sheet = (open_parquet if source.head().startswith(b"PAR1") else open_csv)(source)
    return "trace_id" in sheet.layout.columns
