"""Files in a bucket of S3, Azure or Google Cloud Storage."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, BinaryIO

from obstore import open_writer
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import from_url

from dkops_assets.errors import EngineError
from dkops_assets.storage.file_info import FileInfo
from dkops_assets.storage.lease import Revision, check_leases
from dkops_assets.storage.options import (
    Address,
    address,
    store_and_client_options,
    without_variables,
)

if TYPE_CHECKING:
    from obstore import ObjectMeta

FAILURES = (BaseError, ValueError)
_PAGE = 1000
_BAD_KEY = re.compile(r"empty path segment|BadSegment|EmptySegment|Encountered illegal character")
_READ_AHEAD = 1 << 20
_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=20)}


class Bucket:
    def __init__(self, place: Address, options: dict[str, str]) -> None:
        self._url = place.bucket_url
        config, client = store_and_client_options(options, place.cloud)
        connect: Any = from_url
        self._cloud, self._config = place.cloud, config
        with without_variables(place.cloud):
            self._store = connect(
                self._url, config=config, client_options=client, retry_config=_RETRIES
            )

    def walk(self, root: str) -> Iterator[FileInfo]:
        key, last = address(root).key, ""
        try:
            for page in self._store.list(key or None, chunk_size=_PAGE):
                for item in page:
                    # A folder's marker is listed as an empty file, but there is no file of that name.
                    if item["size"] or self.stat(f"{self._url}/{item['path']}"):
                        last = item["path"]
                        yield self._info(item, last.removeprefix(key).lstrip("/"))
        except FAILURES as error:
            if self._cloud != "aws" or not _BAD_KEY.search(str(error)):
                raise
            yield from (
                file for file in self._walk_odd_keys(key) if file.path > f"{self._url}/{last}"
            )
            return
        if not last and (file := self.stat(root)):
            yield file

    def _walk_odd_keys(self, key: str) -> Iterator[FileInfo]:
        """obstore fails a whole page for one key such as `a//b`. Arrow lists it, though nothing of ours can open it."""
        from pyarrow import fs

        config, bucket = self._config, self._url.partition("://")[2]
        with without_variables("aws"):
            s3 = fs.S3FileSystem(
                access_key=config.get("access_key_id"),
                secret_key=config.get("secret_access_key"),
                session_token=config.get("session_token"),
                anonymous=config.get("skip_signature", "").lower() == "true",
                region=config.get("region"),
                endpoint_override=config.get("endpoint"),
            )
        folder = f"{bucket}/{key}".rstrip("/")
        for found in s3.get_file_info(fs.FileSelector(folder, recursive=True)):
            if found.is_file:
                path = self._url + found.path.removeprefix(bucket)
                yield FileInfo(
                    path, found.path.removeprefix(f"{folder}/"), found.size, found.mtime.timestamp()
                )

    def folders(self, root: str) -> list[str]:
        listing = self._store.list_with_delimiter(address(root).key or None)
        return sorted(
            prefix.rstrip("/").rpartition("/")[2] for prefix in listing["common_prefixes"]
        )

    def stat(self, path: str) -> FileInfo | None:
        if not (key := address(path).key):
            return None
        try:
            return self._info(self._store.head(key), key.rpartition("/")[2])
        except FileNotFoundError:
            return None

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(
            _Ranges(self._store, self._store.head(address(path).key), path), _READ_AHEAD
        )

    def read(self, path: str) -> bytes | None:
        try:
            return bytes(self._store.get(address(path).key).bytes())
        except FileNotFoundError:
            return None

    def write(self, path: str, data: bytes) -> None:
        self._store.put(address(path).key, data)

    def read_revision(self, path: str) -> tuple[bytes, Revision] | None:
        try:
            found = self._store.get(address(path).key)
        except FileNotFoundError:
            return None
        revision = _revision_of(found.meta)
        return bytes(found.bytes()), revision

    def revision(self, path: str) -> Revision | None:
        try:
            return _revision_of(self._store.head(address(path).key))
        except FileNotFoundError:
            return None

    def write_if(self, path: str, data: bytes, revision: Revision | None) -> bool:
        try:
            self._store.put(address(path).key, data, mode=revision or "create")
        except (AlreadyExistsError, PreconditionError):
            return False
        return True

    def receive(self, path: str, content: BinaryIO) -> None:
        writer = open_writer(
            self._store, address(path).key
        )  # put() cannot read from another bucket's stream
        while piece := content.read(_READ_AHEAD):
            writer.write(piece)
        check_leases()
        writer.close()  # the object appears only now

    publish = receive

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete(address(path).key)

    def remove_tree(self, path: str) -> None:
        for _ in range(
            2
        ):  # a task that outlived its run may add a file until its permit, which is in here, is gone
            keys = [address(file.path).key for file in self.walk(path)]
            if not keys:
                return
            check_leases()  # after the listing, so that it holds nothing of the next holder's
            for start in range(0, len(keys), _PAGE):
                self._store.delete(keys[start : start + _PAGE])

    def _info(self, item: "ObjectMeta", name: str) -> FileInfo:
        mark = (item["e_tag"] or "").strip(
            '"'
        )  # a store may quote it in one answer, and not in another
        return FileInfo(
            f"{self._url}/{item['path']}",
            name,
            item["size"],
            item["last_modified"].timestamp(),
            mark,
        )


def _revision_of(item: "ObjectMeta") -> Revision:
    """S3 and Azure compare the ETag, and Google the version."""
    known = {"e_tag": item["e_tag"], "version": item["version"]}
    return {name: value for name, value in known.items() if value}


class _Ranges(io.RawIOBase):
    """Reads one version of an object in pieces, so that memory stays flat and a replaced file is never mixed."""

    def __init__(self, store: Any, item: "ObjectMeta", path: str) -> None:
        self._store, self._item, self._path, self._position = store, item, path, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._item["size"])[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._item["size"])

    def _next(self, size: int) -> bytes:
        end = min(self._position + size, self._item["size"])
        if end <= self._position:
            return b""
        options = {"range": (self._position, end)} | (
            {"if_match": tag} if (tag := self._item["e_tag"]) else {}
        )
        try:
            data = bytes(self._store.get(self._item["path"], options=options).bytes())
        except BaseError as error:
            raise EngineError(
                f"{self._path} changed or became unreachable while it was read ({type(error).__name__}). Run again."
            ) from error
        self._position += len(data)
        return data
