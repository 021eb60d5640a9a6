"""The steps of an import, and what it says about them."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from tailwatch.config import Config
from tailwatch_cli.importing.delivery import deliver
from tailwatch_collector.files.source import BadFile, Options, Source
from tailwatch_collector.files.staging import Staging
from tailwatch_store import inbox
from tailwatch_store.folder import Folder

NOUNS = {"spans": "span", "metrics": "metric point"}


def import_files(config: Config, paths: Sequence[Path], options: Options) -> bool:
    """Returns whether every file was good. A bad one does not hold the others back."""
    folder = Folder(config.data)
    with (
        closing(Staging(folder.root, config.collector)) as staging,
        Progress(
            console=Console(stderr=True, soft_wrap=True),
            disable=not sys.stderr.isatty(),
            transient=True,
        ) as progress,
    ):
        reading = progress.add_task("Reading", total=len(paths))
        remarks, rejected, good = [], 0, 0
        for done, path in enumerate(paths):
            source = Source(path, options, config.collector.max_body_bytes)

            def advance(done: int = done, source: Source = source) -> None:
                progress.update(reading, completed=done + source.read_ratio)

            name = str(path) if str(path).isprintable() else repr(str(path))
            try:
                rejections = staging.add(source, advance)
            except BadFile as error:
                print(f"tailwatch: {name} was not imported: {error}", file=sys.stderr)
                continue
            good, rejected = good + 1, rejected + rejections.total()
            remarks += [f"{name}: {n:,} rejected: {why}." for why, n in rejections.items()]
            remarks += [f"{name}: {note}" for note in source.notes]
        if not good:
            return False
        progress.update(reading, completed=len(paths))
        storing = progress.add_task("Storing and analyzing", total=None)
        parts = {inbox.put(folder, spec, rows): spec.name for spec, rows in staging.parts()}
        new = deliver(config, parts, lambda done: progress.update(storing, total=1, completed=done))
    print(_summary(staging.rows, new, rejected, good), *remarks, sep="\n")
    return good == len(paths)


def _summary(read: Counter[str], new: Counter[str], rejected: int, files: int) -> str:
    stored = " and ".join(_count(new[table], noun) for table, noun in NOUNS.items() if read[table])
    repeats = _count(read.total() - new.total(), "duplicate")
    return (
        f"Imported {stored} from {_count(files, 'file')}; {repeats} skipped, {rejected:,} rejected."
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
