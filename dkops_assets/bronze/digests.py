"""The digests of Landing files, which the ledger remembers so that an unchanged file is read only once."""

from dkops_assets.state.ledger import Entry, Hashed, Ledger
from dkops_assets.storage.files import FileInfo, Storage


def digest_in_landing(storage: Storage, file: FileInfo, ledger: Ledger) -> str:
    """Return the digest of a file's content. If the file has to be read, the digest is noted in the ledger."""
    entry = ledger.files.get(file.name)
    if entry and entry.digest and is_on_record(entry, file):
        return entry.digest
    known = ledger.hashed.get(file.name)
    if known and is_on_record(known, file):
        return known.digest

    from dkops_assets.formats.content.streams import digest_of

    with storage.open(file.path) as stream:
        digest = digest_of(stream)
    ledger.hashed[file.name] = Hashed(file.size, file.modified, digest, file.mark)
    return digest


def is_on_record(record: Entry | Hashed, file: FileInfo) -> bool:
    """Tell, without opening the file, that it has not been written since the record was made."""
    return file.is_unchanged_since(record.size, record.modified, record.mark)


def has_content_of(entry: Entry, file: FileInfo, digest: str) -> bool:
    """Tell whether a file holds a delivery. One with no digest is held by a file that is not younger than its load."""
    return entry.digest == digest or (entry.digest is None and file.modified <= entry.modified)
