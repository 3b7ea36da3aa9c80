"""Gives the whole product one way to list, read and write files, on a disk or in a bucket.

A lease is a lock in object storage that expires unless its holder renews it. A writer that has
lost its lease must change nothing more, so the methods that change files call `check_leases`.
"""

import builtins
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dkops_assets.contracts.settings import is_url
from dkops_assets.errors import EngineError
from dkops_assets.storage.disk import Disk
from dkops_assets.storage.file_info import FileInfo
from dkops_assets.storage.lease import Revision, check_leases, innermost_lease
from dkops_assets.storage.options import deltalake_options, hide_cloud_variables, parse_address

if TYPE_CHECKING:
    from dkops_assets.storage.bucket import Bucket

__all__ = ["FileInfo", "Storage", "spark_path"]

_DELTA_LOG = "_delta_log"
_MISSING_BUCKET_CODES = ("NoSuchBucket", "ContainerNotFound", "FilesystemNotFound", "HTTP 404")


def spark_path(path: str) -> str:
    """Return a path as Spark must be given it. Hadoop calls the `s3://` scheme `s3a://`."""
    if path.startswith("s3://"):
        return "s3a://" + path.removeprefix("s3://")
    return path


class Storage:
    """Lists, reads and writes files by local path, or by `s3://`, `abfss://` or `gs://` URL.

        storage = Storage({"region": "eu-west-1"})
        for file in storage.list("s3://landing/orders"):
            content = storage.read(file.path)

    A failure of the disk or the store is raised as an EngineError that says what to check.

    Args:
        options: The project's `storage_options`, such as credentials and endpoints.
    """

    def __init__(self, options: dict[str, str]) -> None:
        self._options = options
        self._disk = Disk()
        self._buckets: dict[str, Bucket] = {}

    def list(self, root: str, broken_links: builtins.list[str] | None = None) -> Iterator[FileInfo]:
        """Yield every file under a folder, at any depth.

        Args:
            root: The folder. If it is a file, that file is yielded. If it is missing, nothing is.
            broken_links: Receives the names of symbolic links that loop or lead nowhere, which
                are skipped.
        """
        with self._backend_for(root, "listed") as backend:
            if isinstance(backend, Disk):
                yield from backend.walk(root, broken_links)
            else:
                yield from backend.walk(root)

    def list_folders(self, root: str) -> builtins.list[str]:
        """Return the sorted names of the folders directly inside a folder."""
        with self._backend_for(root, "listed") as backend:
            return backend.list_folders(root)

    def stat(self, path: str) -> FileInfo | None:
        """Return a file's size and time, or None if the path is missing or is a folder."""
        with self._backend_for(path, "read") as backend:
            return backend.stat(path)

    def open(self, path: str) -> BinaryIO:
        """Open a file for reading, as a seekable stream.

        Raises:
            FileNotFoundError: The file does not exist.
        """
        with self._backend_for(path, "read") as backend:
            try:
                return backend.open(path)
            except FileNotFoundError:
                pass  # raised below, where it is not turned into an EngineError
        raise FileNotFoundError(f"{path} does not exist.")

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        with self._backend_for(path, "read") as backend:
            return backend.read(path)

    def write(self, path: str, data: bytes) -> None:
        """Create or replace a file atomically: even after a crash it has its old or new content.

        Raises:
            LeaseLost: This thread held a lease, and another writer has taken it over. What that
                writer has written is never replaced.
        """
        with self._backend_for(path, "written") as backend:
            if isinstance(backend, Disk) or not innermost_lease():
                check_leases()
                backend.write(path, data)
                return
            # The lease may be lost right after the check. If its next holder then writes this
            # file, the revision no longer matches, and the next check raises.
            while True:
                revision = backend.current_revision(path)
                check_leases()
                if backend.write_if(path, data, revision):
                    return

    def read_revision(self, path: str) -> tuple[bytes, Revision] | None:
        """Return the content of an object in a bucket, and its revision for `write_if`.

        Returns None if the object does not exist.
        """
        with self._backend_for(path, "read") as backend:
            assert not isinstance(backend, Disk)
            return backend.read_revision(path)

    def write_if(self, path: str, data: bytes, revision: Revision | None) -> bool:
        """Write an object in a bucket, unless someone has changed it since it was read.

        Args:
            revision: The revision that the object must still have, or None if it must not exist.

        Returns:
            Whether the object was written.
        """
        with self._backend_for(path, "written") as backend:
            assert not isinstance(backend, Disk)
            return backend.write_if(path, data, revision)

    def publish(self, path: str, content: BinaryIO) -> None:
        """Create or replace a file atomically from a stream. The file must have only one writer."""
        check_leases()
        with self._backend_for(path, "written") as backend:
            backend.publish(path, content)

    def remove_partial_file(self, path: str) -> None:
        """Remove the temporary file that an interrupted `publish` of this path left behind.

        In a bucket there is nothing to do, as an interrupted upload leaves no object.
        """
        if not is_url(path):
            with self._backend_for(path, "removed"):
                self._disk.remove_partial_file(path)

    def remove(self, path: str) -> None:
        """Remove one file, if it exists. A folder is left alone."""
        check_leases()
        with self._backend_for(path, "removed") as backend:
            backend.remove(path)

    def upload_tree(self, local: Path, path: str) -> None:
        """Copy every file under the folder `local` into the folder `path`."""
        for file in self.list(str(local)):
            self._copy_into(file, path)

    def remove_tree(self, path: str) -> None:
        """Remove a folder with everything in it, if it exists."""
        with self._backend_for(path, "removed") as backend:
            backend.remove_tree(path)

    def move_tree(self, source: str, target: str) -> None:
        """Move a folder, such as a Delta table, in a way that is safe to repeat after a crash.

        Nothing is removed until all is copied. A table's log is copied last and removed first, so
        that it never names data files which are not there.

        Raises:
            EngineError: One of the two folders is inside the other.
        """
        if f"{target}/".startswith(f"{source}/") or source.startswith(f"{target}/"):
            raise EngineError(
                f"{source} cannot be moved to {target}: one holds the other. Choose another place."
            )
        if not is_url(source) and not is_url(target):
            with self._backend_for(target, "written"):
                if not Path(source).exists():
                    return
                if self._disk.try_rename(source, target):
                    return
        log_last = sorted(self.list(source), key=lambda file: (_is_in_delta_log(file), file.name))
        for file in log_last:
            self._copy_into(file, target)
        self.remove_tree(f"{source}/{_DELTA_LOG}")
        self.remove_tree(source)

    def delta_options(self, path: str) -> dict[str, str]:
        """Return the `storage_options` with which the deltalake library reaches a path."""
        if not is_url(path):
            return {}
        return deltalake_options(self._options, parse_address(path).cloud)

    @contextmanager
    def deltalake_access(self, path: str) -> Iterator[dict[str, str]]:
        """Give deltalake's `storage_options` to a block that opens or creates a table.

        The cloud's environment variables are hidden during the block. Otherwise deltalake would
        mix them into the credentials that were chosen.
        """
        options = self.delta_options(path)
        if not is_url(path):
            yield options
            return
        with hide_cloud_variables(parse_address(path).cloud):
            yield options

    def _copy_into(self, file: FileInfo, folder: str) -> None:
        """Copy a listed file into a folder, under the relative name that the listing gave it."""
        target = f"{folder}/{file.name}"
        with self._backend_for(folder, "written") as backend, self.open(file.path) as content:
            if _is_in_delta_log(file):
                backend.write(target, content.read())  # atomic: half a commit corrupts a table
            else:
                backend.write_stream(target, content)

    @contextmanager
    def _backend_for(self, path: str, verb: str) -> Iterator["Disk | Bucket"]:
        """Give a block the disk or bucket that holds a path, and explain the block's failures.

        Args:
            verb: Completes the message "PATH cannot be ...", as "read" does.

        Raises:
            EngineError: In place of any error of the disk or the store.
        """
        if not is_url(path):
            try:
                yield self._disk
            except OSError as error:
                raise EngineError(
                    f"{error.filename or path} cannot be {verb}: {error.strerror or error}.\n"
                    "Check the path, its permissions and the disk's free space."
                ) from error
            return

        # Imported here, so that a project on a local disk never loads the cloud client.
        from dkops_assets.storage.bucket import STORE_ERRORS, Bucket

        address = parse_address(path)
        try:
            if address.bucket_url not in self._buckets:
                self._buckets[address.bucket_url] = Bucket(address, self._options)
            yield self._buckets[address.bucket_url]
        except (*STORE_ERRORS, OSError) as error:
            explanation = _explain_store_error(str(error))
            raise EngineError(f"{path} cannot be {verb}: {explanation}") from error


def _is_in_delta_log(file: FileInfo) -> bool:
    return _DELTA_LOG in file.name.split("/")


def _explain_store_error(message: str) -> str:
    """Return the cause of an object store's error and what to do, in words for the user.

    The store's own answer may repeat keys and signatures, so only its code is shown.
    """
    # obstore follows its own message with "Debug source" and a dump of the underlying error.
    summary = message.partition("Debug source")[0]
    code = _find_error_code(summary)
    if code in _MISSING_BUCKET_CODES:
        return f"the bucket does not exist ({code}).\nCreate it, or correct the path."
    if code:
        return (
            f"the store refused ({code}).\nCheck the credentials and the region in storage_options."
        )
    if re.search(r"error sending request|timed out|[Cc]onnect", summary):
        return (
            "the store does not answer.\n"
            "Check the network, and the endpoint and credentials in storage_options."
        )
    one_line = " ".join(summary.split())
    return f"{one_line[:300]}\nCheck the path and storage_options."


def _find_error_code(message: str) -> str | None:
    """Return the store's error code in a message, such as "AccessDenied", or else "HTTP 403".

    The result is None if the message has neither a code nor an HTTP status.
    """
    code = re.search(r"<Code>(\w+)</Code>", message)
    if code:
        return code[1]
    status = re.search(
        r"status code: (\d{3})|\b(40[134]) (?:Unauthorized|Forbidden|Not Found)", message
    )
    if status:
        return f"HTTP {status[1] or status[2]}"
    return None
