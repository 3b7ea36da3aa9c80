"""Lists, reads and writes files in S3, Azure or Google Cloud Storage, for `files.Storage`.

The client is obstore. Paths here are full URLs, and a key is the part after the bucket.
`check_leases` raises if another writer has taken over a lock that this thread held.
"""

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
    hide_cloud_variables,
    parse_address,
    store_and_client_options,
)

if TYPE_CHECKING:
    from obstore import ObjectMeta

STORE_ERRORS = (BaseError, ValueError)  # what obstore raises
_KEYS_PER_REQUEST = 1000
_CHUNK_BYTES = 1 << 20
_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=20)}
# How obstore words its failure to list a key that is no valid path, such as `a//b`.
_INVALID_KEY_ERROR = re.compile(
    r"empty path segment|BadSegment|EmptySegment|Encountered illegal character"
)


class Bucket:
    """The file operations of one bucket.

    Args:
        address: Any address in the bucket.
        options: The project's `storage_options`.
    """

    def __init__(self, address: Address, options: dict[str, str]) -> None:
        self._url = address.bucket_url
        self._cloud = address.cloud
        self._config, client_options = store_and_client_options(options, address.cloud)
        connect: Any = from_url  # its declared types need the cloud to be known beforehand
        with hide_cloud_variables(address.cloud):
            self._store = connect(
                self._url, config=self._config, client_options=client_options, retry_config=_RETRIES
            )

    def walk(self, root: str) -> Iterator[FileInfo]:
        """Yield the files under a folder, at any depth. If `root` is a file, yield that file."""
        root_key = _key_of(root)
        last_key = ""
        try:
            for page in self._store.list(root_key or None, chunk_size=_KEYS_PER_REQUEST):
                for item in page:
                    if self._is_folder_marker(item):
                        continue
                    last_key = item["path"]
                    yield self._describe_object(item, last_key.removeprefix(root_key).lstrip("/"))
        except STORE_ERRORS as error:
            if self._cloud != "aws" or not _INVALID_KEY_ERROR.search(str(error)):
                raise
            for file in self._walk_with_arrow(root_key):
                if file.path > f"{self._url}/{last_key}":  # the earlier ones were yielded above
                    yield file
            return
        if not last_key:
            single_file = self.stat(root)
            if single_file:
                yield single_file

    def _is_folder_marker(self, item: "ObjectMeta") -> bool:
        """Tell whether a listed item stands for a folder.

        A marker is listed as an empty file, but no file of that name can be found.
        """
        return not item["size"] and not self.stat(f"{self._url}/{item['path']}")

    def _walk_with_arrow(self, root_key: str) -> Iterator[FileInfo]:
        """Yield the files under an S3 folder that holds a key which is no path, such as `a//b`.

        obstore fails a whole page of a listing for one such key. Arrow lists that key too, although
        nothing of ours can open it.

        `walk` falls back on this, so that the folder's other files can still be used.
        """
        from pyarrow import fs

        with hide_cloud_variables("aws"):
            s3 = fs.S3FileSystem(
                access_key=self._config.get("access_key_id"),
                secret_key=self._config.get("secret_access_key"),
                session_token=self._config.get("session_token"),
                anonymous=self._config.get("skip_signature", "").lower() == "true",
                region=self._config.get("region"),
                endpoint_override=self._config.get("endpoint"),
            )
        bucket_name = self._url.partition("://")[2]
        folder = f"{bucket_name}/{root_key}".rstrip("/")
        for entry in s3.get_file_info(fs.FileSelector(folder, recursive=True)):
            if entry.is_file:
                path = self._url + entry.path.removeprefix(bucket_name)
                name = entry.path.removeprefix(f"{folder}/")
                yield FileInfo(path, name, entry.size, entry.mtime.timestamp())

    def list_folders(self, root: str) -> list[str]:
        """Return the sorted names of the folders directly inside a folder."""
        listing = self._store.list_with_delimiter(_key_of(root) or None)
        prefixes = listing["common_prefixes"]
        return sorted(prefix.rstrip("/").rpartition("/")[2] for prefix in prefixes)

    def stat(self, path: str) -> FileInfo | None:
        """Return an object's size and time, or None if there is no such object."""
        key = _key_of(path)
        if not key:
            return None
        try:
            item = self._store.head(key)
        except FileNotFoundError:
            return None
        return self._describe_object(item, name=key.rpartition("/")[2])

    def open(self, path: str) -> BinaryIO:
        """Open an object as a seekable stream, which downloads only the parts that are read."""
        item = self._store.head(_key_of(path))
        return io.BufferedReader(_RangeReader(self._store, item, path), _CHUNK_BYTES)

    def read(self, path: str) -> bytes | None:
        """Return an object's content, or None if it does not exist."""
        try:
            response = self._store.get(_key_of(path))
            return bytes(response.bytes())
        except FileNotFoundError:
            return None

    def write(self, path: str, data: bytes) -> None:
        self._store.put(_key_of(path), data)

    def read_revision(self, path: str) -> tuple[bytes, Revision] | None:
        """Return an object's content and its revision for `write_if`, or None if it is missing."""
        try:
            response = self._store.get(_key_of(path))
        except FileNotFoundError:
            return None
        revision = _revision_of(response.meta)
        return bytes(response.bytes()), revision

    def current_revision(self, path: str) -> Revision | None:
        """Return an object's revision for `write_if`, or None if the object is missing."""
        try:
            return _revision_of(self._store.head(_key_of(path)))
        except FileNotFoundError:
            return None

    def write_if(self, path: str, data: bytes, revision: Revision | None) -> bool:
        """Write an object unless someone has changed it, and return whether it was written.

        Args:
            revision: The revision that the object must still have, or None if it must not exist.
        """
        try:
            self._store.put(_key_of(path), data, mode=revision or "create")
        except (AlreadyExistsError, PreconditionError):
            return False
        return True

    def write_stream(self, path: str, content: BinaryIO) -> None:
        """Upload a stream in pieces. The object appears only once all of it is there."""
        # obstore's `put` cannot read from another bucket's stream.
        writer = open_writer(self._store, _key_of(path))
        while chunk := content.read(_CHUNK_BYTES):
            writer.write(chunk)
        check_leases()
        writer.close()  # the object appears now

    def publish(self, path: str, content: BinaryIO) -> None:
        """Create or replace an object atomically, which every upload to a bucket does."""
        self.write_stream(path, content)

    def remove(self, path: str) -> None:
        """Remove one object, if it exists."""
        with suppress(FileNotFoundError):
            self._store.delete(_key_of(path))

    def remove_tree(self, path: str) -> None:
        """Remove every object under a folder."""
        # A Spark task that outlived its run may add files for as long as its permit, a file in
        # this folder, exists. The first pass removes the permit, and the second any late files.
        for _ in range(2):
            keys = [_key_of(file.path) for file in self.walk(path)]
            if not keys:
                return
            check_leases()  # after the listing, so that it holds no file of the lease's next holder
            for start in range(0, len(keys), _KEYS_PER_REQUEST):
                self._store.delete(keys[start : start + _KEYS_PER_REQUEST])

    def _describe_object(self, item: "ObjectMeta", name: str) -> FileInfo:
        """Return obstore's description of an object as a FileInfo with this relative name."""
        etag = (item["e_tag"] or "").strip('"')  # a store may quote it in only some of its answers
        path = f"{self._url}/{item['path']}"
        return FileInfo(path, name, item["size"], item["last_modified"].timestamp(), etag)


def _key_of(url: str) -> str:
    """Return the part of a URL after the bucket: "a/b.csv" for `s3://lake/a/b.csv`."""
    return parse_address(url).key


def _revision_of(item: "ObjectMeta") -> Revision:
    """Return what a conditional put compares: the ETag on S3 and Azure, the version on Google."""
    identifiers = {"e_tag": item["e_tag"], "version": item["version"]}
    return {name: value for name, value in identifiers.items() if value}


class _RangeReader(io.RawIOBase):
    """Reads one version of an object with range requests.

    Memory stays flat, and the parts of a file that is replaced meanwhile are never mixed.
    """

    def __init__(self, store: Any, item: "ObjectMeta", path: str) -> None:
        self._store = store
        self._item = item
        self._path = path
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._item["size"]}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._download(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        """Return the rest of the object, in one request."""
        return self._download(self._item["size"])

    def _download(self, size: int) -> bytes:
        """Return up to `size` bytes from the current position, and move past them.

        Raises:
            EngineError: The object has changed since it was opened, or cannot be reached.
        """
        end = min(self._position + size, self._item["size"])
        if end <= self._position:
            return b""
        options: dict[str, Any] = {"range": (self._position, end)}
        if self._item["e_tag"]:
            options["if_match"] = self._item["e_tag"]
        try:
            data = bytes(self._store.get(self._item["path"], options=options).bytes())
        except BaseError as error:
            raise EngineError(
                f"{self._path} changed or became unreachable while it was read "
                f"({type(error).__name__}). Run again."
            ) from error
        self._position += len(data)
        return data
