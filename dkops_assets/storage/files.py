"""One way to list, read and write files, on a disk or in object storage."""

import builtins
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dkops_assets.contracts.settings import is_url
from dkops_assets.errors import EngineError
from dkops_assets.storage.file_info import FileInfo
from dkops_assets.storage.disk import Disk
from dkops_assets.storage.lease import Revision, check_leases, innermost_lease
from dkops_assets.storage.options import address, deltalake_options, without_variables

if TYPE_CHECKING:
    from dkops_assets.storage.bucket import Bucket

__all__ = ["FileInfo", "Storage", "spark_path"]

_LOG = "_delta_log"


def spark_path(path: str) -> str:
    """The path as Spark must be given it."""
    return f"s3a{path[2:]}" if path.startswith("s3://") else path


class Storage:
    def __init__(self, options: dict[str, str]) -> None:
        self._options = options
        self._disk = Disk()
        self._buckets: dict[str, Bucket] = {}

    def list(self, root: str, broken_links: builtins.list[str] | None = None) -> Iterator[FileInfo]:
        """Every file under a folder, or the file itself. Nothing if it is missing.

        A symbolic link that loops or leads nowhere is skipped, and its name is added to `broken_links`.
        """
        with self._reach(root, "listed") as files:
            yield from (
                files.walk(root, broken_links) if isinstance(files, Disk) else files.walk(root)
            )

    def folders(self, root: str) -> builtins.list[str]:
        with self._reach(root, "listed") as files:
            return files.folders(root)

    def stat(self, path: str) -> FileInfo | None:
        """None for a folder, too."""
        with self._reach(path, "read") as files:
            return files.stat(path)

    def open(self, path: str) -> BinaryIO:
        """A seekable stream. Raises FileNotFoundError if the file is gone."""
        with self._reach(path, "read") as files:
            try:
                return files.open(path)
            except FileNotFoundError:
                pass
        raise FileNotFoundError(f"{path} does not exist.")

    def read(self, path: str) -> bytes | None:
        with self._reach(path, "read") as files:
            return files.read(path)

    def write(self, path: str, data: bytes) -> None:
        """A reader sees the old content or the new, also after a crash.

        Under a lease, the write fails if the lease is lost, and never replaces what its next holder has written.
        """
        with self._reach(path, "written") as files:
            if isinstance(files, Disk) or not innermost_lease():
                check_leases()
                files.write(path, data)
                return
            while True:
                revision = files.revision(path)
                check_leases()
                if files.write_if(path, data, revision):
                    return

    def read_revision(self, path: str) -> tuple[bytes, Revision] | None:
        """Return an object's content, and the revision that `write_if` takes. None if it is missing."""
        with self._reach(path, "read") as files:
            assert not isinstance(files, Disk)
            return files.read_revision(path)

    def write_if(self, path: str, data: bytes, revision: Revision | None) -> bool:
        """Write an object only if it still has this revision, or with None if it is missing. Return whether it did."""
        with self._reach(path, "written") as files:
            assert not isinstance(files, Disk)
            return files.write_if(path, data, revision)

    def publish(self, path: str, content: BinaryIO) -> None:
        """Like `write`, for a stream, and a file that has one writer."""
        check_leases()
        with self._reach(path, "written") as files:
            files.publish(path, content)

    def abandon(self, path: str) -> None:
        """Removes what an interrupted `publish` left beside the file. In a bucket it leaves no object."""
        if not is_url(path):
            with self._reach(path, "removed"):
                self._disk.abandon(path)

    def remove(self, path: str) -> None:
        """One file, if it is there. Never a folder."""
        check_leases()
        with self._reach(path, "removed") as files:
            files.remove(path)

    def upload_tree(self, local: Path, path: str) -> None:
        for file in self.list(str(local)):
            self._copy(file, path)

    def remove_tree(self, path: str) -> None:
        with self._reach(path, "removed") as files:
            files.remove_tree(path)

    def move_tree(self, source: str, target: str) -> None:
        """Safe to repeat after a crash: nothing is removed until all is copied, and a table's log is copied last."""
        if f"{target}/".startswith(f"{source}/") or source.startswith(f"{target}/"):
            raise EngineError(
                f"{source} cannot be moved to {target}: one holds the other. Choose another place."
            )
        if not is_url(source) and not is_url(target):
            with self._reach(target, "written"):
                if not Path(source).exists() or self._disk.rename(source, target):
                    return
        for file in sorted(
            self.list(source), key=lambda file: (_LOG in file.name.split("/"), file.name)
        ):
            self._copy(file, target)
        self.remove_tree(f"{source}/{_LOG}")
        self.remove_tree(source)

    def delta_options(self, path: str) -> dict[str, str]:
        """The `storage_options` for deltalake."""
        return deltalake_options(self._options, address(path).cloud) if is_url(path) else {}

    @contextmanager
    def for_deltalake(self, path: str) -> Iterator[dict[str, str]]:
        """Its options, for a block that opens or creates a table."""
        options = self.delta_options(path)
        with without_variables(address(path).cloud) if is_url(path) else nullcontext():
            yield options

    def _copy(self, file: FileInfo, folder: str) -> None:
        with self._reach(folder, "written") as files, self.open(file.path) as content:
            if _LOG in file.name.split("/"):
                files.write(
                    f"{folder}/{file.name}", content.read()
                )  # half a commit would corrupt the table
            else:
                files.receive(f"{folder}/{file.name}", content)

    @contextmanager
    def _reach(self, path: str, verb: str) -> Iterator["Disk | Bucket"]:
        if not is_url(path):
            try:
                yield self._disk
            except OSError as error:
                raise EngineError(
                    f"{error.filename or path} cannot be {verb}: {error.strerror or error}.\n"
                    "Check the path, its permissions and the disk's free space."
                ) from error
            return
        from dkops_assets.storage.bucket import FAILURES, Bucket

        place = address(path)
        try:
            if place.bucket_url not in self._buckets:
                self._buckets[place.bucket_url] = Bucket(place, self._options)
            yield self._buckets[place.bucket_url]
        except (*FAILURES, OSError) as error:
            raise EngineError(f"{path} cannot be {verb}: {_explain(str(error))}") from error


def _explain(message: str) -> str:
    """The store's own answer may repeat keys and signatures, so only its code is shown."""
    summary = message.partition("Debug source")[0]
    code = re.search(r"<Code>(\w+)</Code>", summary)
    status = re.search(
        r"status code: (\d{3})|\b(40[134]) (?:Unauthorized|Forbidden|Not Found)", summary
    )
    answer = code[1] if code else f"HTTP {status[1] or status[2]}" if status else ""
    if answer in ("NoSuchBucket", "ContainerNotFound", "FilesystemNotFound", "HTTP 404"):
        return f"the bucket does not exist ({answer}).\nCreate it, or correct the path."
    if answer:
        return f"the store refused ({answer}).\nCheck the credentials and the region in storage_options."
    if re.search(r"error sending request|timed out|[Cc]onnect", summary):
        return "the store does not answer.\nCheck the network, and the endpoint and credentials in storage_options."
    return f"{' '.join(summary.split())[:300]}\nCheck the path and storage_options."
