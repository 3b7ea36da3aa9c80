"""Compares Landing with the ledger. A file is opened only if its size or time is not the one on record."""

from dataclasses import dataclass, field

from dkops_assets.bronze.landing import Listing
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.state.ledger import Ledger
from dkops_assets.storage.files import FileInfo, Storage


@dataclass
class News:
    current: list[FileInfo] = field(default_factory=list)  # what counts as being in the source
    due: list[FileInfo] = field(default_factory=list)  # new or changed
    ignored_changes: list[str] = field(default_factory=list)  # of files that a stream has loaded
    retracted: list[str] = field(default_factory=list)


def find_news(storage: Storage, listing: Listing, ledger: Ledger, contract: IngestionContract) -> News:
    """Notes in the ledger what it learns, so that no file is hashed twice."""
    news = News()
    loads_once = contract.is_streaming and not contract.source.enabled("cloudFiles.allowOverwrites")
    newest_only = contract.is_snapshot and contract.source.snapshot == "latest_file"
    for file in reversed(listing.files):
        if newest_only and news.current:
            break
        entry = ledger.files.get(file.name)
        if entry and (entry.size, entry.modified) == (file.size, file.modified):
            news.current.append(file)
            continue
        try:
            digest = _digest(storage, file, ledger) if entry or file.name in ledger.retracted else None
        except FileNotFoundError:
            continue  # it left Landing after the listing
        if digest in ledger.retracted.get(file.name, ()):
            news.retracted.append(file.name)
            continue
        news.current.append(file)
        if entry and (entry.digest == digest or (entry.digest is None and file.modified <= entry.modified)):
            ledger.files[file.name] = entry._replace(size=file.size, modified=file.modified, digest=digest)
            ledger.hashed.pop(file.name, None)
        elif entry and loads_once:
            news.ignored_changes.append(file.name)
        else:
            news.due.append(file)
    news.current.reverse()
    news.due.reverse()
    return news


def _digest(storage: Storage, file: FileInfo, ledger: Ledger) -> str:
    known = ledger.hashed.get(file.name)
    if not known or known[:2] != [file.size, file.modified]:
        from dkops_assets.bronze.files.spool import digest_of

        with storage.open(file.path) as stream:
            known = ledger.hashed[file.name] = [file.size, file.modified, digest_of(stream)]
    return str(known[2])
