"""Hashes the content of Landing's files, for `changed_files` and `moved_files`.

A *digest* is such a hash. The ledger, the table's list of deliveries, remembers each digest, so
that an unchanged file is read only once. A file counts as unchanged while it keeps its size, its
modified time and its `mark`, which is its ctime on a disk and its ETag in a bucket.
"""

from collections.abc import Iterable

from dkops_assets.bronze.staging.placement import choose_placement
from dkops_assets.engine.session import Engine
from dkops_assets.state.ledger.model import Entry, Hashed, Ledger
from dkops_assets.storage.files import FileInfo, Storage


def take_landing_digest(storage: Storage, file: FileInfo, ledger: Ledger) -> str:
    """Return the digest of a file's content.

    If the file has to be read, the digest is noted in the ledger.
    """
    known = _find_known_digest(file, ledger)
    if known:
        return known

    from dkops_assets.formats.content.streams import compute_digest

    with storage.open(file.path) as stream:
        digest = compute_digest(stream)
    ledger.hashed[file.name] = Hashed(file.size, file.modified, digest, file.mark)
    return digest


def take_digests_ahead(engine: Engine, files: Iterable[FileInfo], ledger: Ledger) -> None:
    """Have executors hash the files whose digests will soon be needed, if the files are large.

    The digests are noted in `ledger`. `take_landing_digest` takes any that are still missing on
    this machine.
    """
    unknown = [file for file in dict.fromkeys(files) if not _find_known_digest(file, ledger)]
    if not choose_placement(engine, unknown).on_executors:
        return

    # Imported here, since an idle run must not load Arrow.
    from dkops_assets.bronze.staging.executors import UnfitExecutors, hash_on_executors

    try:
        digests = hash_on_executors(engine, unknown)
    except UnfitExecutors:
        return  # staging meets the same obstacle, and reports it
    for file, digest in zip(unknown, digests, strict=True):
        if digest:
            ledger.hashed[file.name] = Hashed(file.size, file.modified, digest, file.mark)


def _find_known_digest(file: FileInfo, ledger: Ledger) -> str | None:
    """Return a file's digest from the ledger, or None if the file has changed or is new."""
    for record in (ledger.files.get(file.name), ledger.hashed.get(file.name)):
        if record and record.digest and is_on_record(record, file):
            return record.digest
    return None


def is_on_record(record: Entry | Hashed, file: FileInfo) -> bool:
    """Tell, without opening a file, whether it is unchanged since the ledger's record of it."""
    return file.is_unchanged_since(record.size, record.modified, record.mark)


def has_content_of(entry: Entry, file: FileInfo, digest: str) -> bool:
    """Tell whether a file, whose content has `digest`, holds the delivery `entry`.

    An entry that was rebuilt from the table's rows has no digest, and its `modified` is the time of
    the load. The file then counts as the same unless it was modified after that.
    """
    if entry.digest is None:
        return file.modified <= entry.modified
    return entry.digest == digest
