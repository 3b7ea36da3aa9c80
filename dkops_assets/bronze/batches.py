"""Loads a folder of files: snapshots, increments, streams and reloads, each batch in one commit."""

from collections.abc import Iterator
from heapq import nsmallest

from dkops_assets.bronze.files.parts import FILE_INDEX
from dkops_assets.bronze.landing import Listing, arrival, list_landing, walk_landing
from dkops_assets.bronze.news import News, find_news
from dkops_assets.bronze.replacing import Replacement
from dkops_assets.graph.model import Ingest
from dkops_assets.state.ledger import Entry, Ledger, rows_of
from dkops_assets.state.turn import Turn
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.sql import lookup
from dkops_assets.tables.verdict import listed
from dkops_assets.tables.write import Write

MAX_FILES, MAX_BYTES = 10_000, 4 * 2**30  # of one batch; a snapshot is always one
WINDOW = 100_000  # files of a backlog that are held in memory at once
_LISTED = 50


def load_files(turn: Turn, ingest: Ingest) -> Iterator[Write]:
    if turn.options.reload:
        yield from _reload(turn, ingest, turn.options.reload)
    yield from _load_snapshot(turn, ingest) if ingest.contract.is_snapshot else _load_increments(turn, ingest)


def _load_increments(turn: Turn, ingest: Ingest) -> Iterator[Write]:
    storage, source = turn.engine.storage, ingest.contract.source
    limit = int(source.option("cloudFiles.maxFilesPerTrigger", "maxFilesPerTrigger") or MAX_FILES)
    load, done = turn.state.cursor.get("batch", 0) + 1, None
    while True:
        ledger = Ledger.of(turn.state.cursor)
        listing, found = walk_landing(storage, str(ingest.path), source, turn.options.settle_seconds)
        later = (file for file in found if done is None or arrival(file) > done)
        listing.files = nsmallest(WINDOW, turn.archive.unsettled(ledger, later), key=arrival)
        for files in _bounded(_news(turn, ingest, listing, ledger).due, max(limit, 1)):
            yield _batch(turn, ingest, listing, files, load)
        turn.archive.seal(ledger := Ledger.of(turn.state.cursor))
        _keep(turn, ledger)
        if len(listing.files) < WINDOW:
            return
        done = arrival(listing.files[-1])


def _load_snapshot(turn: Turn, ingest: Ingest) -> Iterator[Write]:
    source, ledger = ingest.contract.source, turn.archive.whole(turn.state.cursor)
    listing = list_landing(turn.engine.storage, str(ingest.path), source, turn.options.settle_seconds)
    news = _news(turn, ingest, listing, ledger)
    if not news.current:
        if ledger.batch and not listing.growing:
            turn.warn(f"{listing.root} has no file to load, so the last snapshot stays.")
    elif not listing.growing and (news.due or len(news.current) != len(ledger.files)):
        whole = not listing.unfinished and (not news.retracted or source.snapshot == "latest_file")
        yield _batch(turn, ingest, listing, news.current, ledger.batch + 1, whole)


def _news(turn: Turn, ingest: Ingest, listing: Listing, ledger: Ledger) -> News:
    news = find_news(turn.engine.storage, listing, ledger, ingest.contract)
    _keep(turn, ledger)
    if skipped := listing.skipped + news.retracted:
        turn.outcome.details["skipped_files"] = skipped[:_LISTED]
    if news.ignored_changes:
        turn.warn(
            f"{listed([listing.label(name) for name in news.ignored_changes])} changed after being loaded. A stream "
            'loads a file once. Use `dkops run --reload`, or set the option "cloudFiles.allowOverwrites".'
        )
    return news


def _keep(turn: Turn, ledger: Ledger) -> None:
    """A cursor that is left as it was read is not written again."""
    if ledger != Ledger.of(turn.state.cursor):
        turn.state.cursor = ledger.cursor()


def _reload(turn: Turn, ingest: Ingest, glob: str) -> Iterator[Write]:
    listing = list_landing(turn.engine.storage, str(ingest.path), ingest.contract.source, turn.options.settle_seconds)
    _keep(turn, turn.archive.whole(turn.state.cursor))
    ledger = Ledger.of(turn.state.cursor)
    retracted = find_news(turn.engine.storage, listing, ledger, ingest.contract).retracted
    matching = [file for file in listing.files if listing.matches(file.name, glob) and file.name not in retracted]
    present = {file.name for file in listing.files}
    if gone := [name for name in ledger.files if name not in present and listing.matches(name, glob)]:
        turn.warn(f"{listed(gone)}: no longer in Landing, so not reloaded. The rows stay as they are.")
    elif not matching:
        turn.warn(f'--reload "{glob}" matches no file in {listing.root}.')
    for files in _bounded([file for file in matching if ledger.newest(file.name)], MAX_FILES):
        yield _batch(turn, ingest, listing, files, load=None)


def _bounded(files: list[FileInfo], most: int) -> Iterator[list[FileInfo]]:
    batch: list[FileInfo] = []
    size = 0
    for file in files:
        if batch and (len(batch) == most or size + file.size > MAX_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch


def _batch(
    turn: Turn, ingest: Ingest, listing: Listing, files: list[FileInfo], load: int | None, whole: bool = True
) -> Write:
    """`load` is None for a reload, whose files keep their place."""
    from dkops_assets.bronze.delivery import Origin, deliver  # an idle run needs none of this
    from dkops_assets.bronze.reading import open_batch, stage_files

    contract, today = ingest.contract, turn.options.date.isoformat()
    turn.staging.clear()
    batch = stage_files(turn, contract, listing, files)
    is_snapshot = contract.is_snapshot and load is not None
    if not batch.files or (is_snapshot and len(batch.files) < len(files)):
        return Write()
    change = Replacement(turn)
    ledger = change.ledger
    if is_snapshot:
        change.start_snapshot(whole)
    entries, replaced = [], []
    for file, spooled in zip(batch.files, batch.spooled, strict=True):
        old = ledger.newest(file.name) if load is None else ledger.files.get(file.name)
        if old and (load is None or (old.id and old.date == today and not contract.is_streaming)):
            replaced.append(old)
        elif old:
            ledger.supersede(file.name)
        if old and load is None:
            entry = old._replace(size=file.size, modified=file.modified, digest=spooled.digest)
            ledger.amend(file.name, entry)
        else:
            entry = ledger.files[file.name] = Entry(
                file.size, file.modified, spooled.digest, ledger.next_id, load or 0, today
            )
            ledger.next_id, ledger.date = ledger.next_id + 1, today
        ledger.hashed.pop(file.name, None)
        entries.append(entry)
    if replaced:
        change.withdraw(rows_of(replaced), min(entry.load for entry in replaced))

    names = [listing.label(file.name) for file in batch.files]
    details = turn.outcome.details
    details["files"], details["file_count"] = names[:_LISTED], details.get("file_count", 0) + len(names)
    if not batch.parts:
        return change.describe(Write())

    def each(values: list[object], kind: str) -> str:
        return lookup(values, kind, FILE_INDEX) if len(set(values)) > 1 else lookup(values[:1], kind, "0")

    origin = Origin(
        ledger.batch,
        each([entry.load for entry in entries], "long"),
        each([entry.id for entry in entries], "long"),
        each([entry.date for entry in entries], "string"),
        each([file.path for file in batch.files], "string"),
        each(list(names), "string"),
        names,
        sum(spooled.records for spooled in batch.spooled),
    )
    return change.describe(deliver(turn, contract, open_batch(turn, contract, batch), origin, change.mode))
