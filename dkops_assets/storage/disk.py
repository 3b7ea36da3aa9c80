"""Lists, reads and writes files on a local or mounted disk, for `files.Storage`."""

import errno
import io
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from dkops_assets.storage.file_info import FileInfo

_MISSING_ERRORS = (FileNotFoundError, NotADirectoryError)
_MAX_REMOVAL_RETRIES = 100

_FolderId = tuple[int, int]  # device and inode: the same by whichever link a folder is reached


class Disk:
    """The file operations of a disk. Failures are raised as OSError, which `Storage` explains."""

    def walk(self, root: str, broken_links: list[str] | None = None) -> Iterator[FileInfo]:
        """Yield the files under a folder, at any depth, following symbolic links.

        Args:
            root: The folder. If it is a file, that file is yielded. If it is missing, nothing is.
            broken_links: Receives the names of links that loop or lead nowhere.
        """
        file = self.stat(root)
        if file:
            yield file
            return
        try:
            status = os.stat(root)
        except _MISSING_ERRORS:
            return
        if broken_links is None:
            broken_links = []
        yield from self._walk_folder(root, "", frozenset([_folder_id(status)]), broken_links)

    def _walk_folder(
        self, folder: str, prefix: str, ancestors: frozenset[_FolderId], broken_links: list[str]
    ) -> Iterator[FileInfo]:
        """Yield the files of one folder and of its subfolders, in the order of their names.

        Args:
            prefix: The folder's path relative to the root of the walk, such as "2026/03/".
            ancestors: The folders from the root down to this one. A link to one of them loops.
            broken_links: Receives the names of links that loop or lead nowhere.
        """
        try:
            names = sorted(os.listdir(folder))
        except _MISSING_ERRORS:
            return
        for name in names:
            path = os.path.join(folder, name)
            status = _stat_or_none(path)
            if status is None:
                if os.path.islink(path):  # otherwise the file was removed since the listing
                    broken_links.append(prefix + name)
            elif stat.S_ISREG(status.st_mode):
                yield _describe_file(path, prefix + name, status)
            elif not stat.S_ISDIR(status.st_mode):
                continue  # a socket, pipe or device
            elif _folder_id(status) in ancestors or _is_link_to_folder_above(path):
                broken_links.append(prefix + name)
            else:
                inner_ancestors = ancestors | {_folder_id(status)}
                inner_prefix = f"{prefix}{name}/"
                yield from self._walk_folder(path, inner_prefix, inner_ancestors, broken_links)

    def list_folders(self, root: str) -> list[str]:
        """Return the sorted names of the folders directly inside `root`, which may be missing."""
        try:
            names = os.listdir(root)
        except _MISSING_ERRORS:
            return []
        return sorted(name for name in names if os.path.isdir(os.path.join(root, name)))

    def stat(self, path: str) -> FileInfo | None:
        """Return a file's size and time, or None if the path is not a regular file."""
        status = _stat_or_none(path)
        if status is None or not stat.S_ISREG(status.st_mode):
            return None
        return _describe_file(path, os.path.basename(path), status)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        try:
            return Path(path).read_bytes()
        except _MISSING_ERRORS:
            return None

    def write(self, path: str, data: bytes) -> None:
        """Create or replace a file atomically. Several processes may write it at once."""
        target = Path(path)
        partial_file = target.with_name(f".{uuid.uuid4().hex}.tmp")
        _replace_atomically(target, io.BytesIO(data), partial_file)

    def publish(self, path: str, content: BinaryIO) -> None:
        """Create or replace a file atomically from a stream.

        The temporary file has a fixed name, so only one process may publish a path at a time.
        """
        target = Path(path)
        _replace_atomically(target, content, _partial_file_for(target))

    def remove(self, path: str) -> None:
        """Remove one file, if it exists. A folder is left alone."""
        if self.stat(path):
            os.unlink(path)

    def remove_partial_file(self, path: str) -> None:
        """Remove the temporary file that an interrupted `publish` of this path left behind."""
        self.remove(str(_partial_file_for(Path(path))))

    def write_stream(self, path: str, content: BinaryIO) -> None:
        """Copy a stream into a file. This is not atomic: a crash may leave half of the file."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            shutil.copyfileobj(content, file)

    def remove_tree(self, path: str) -> None:
        """Remove a folder, file or link, even while other processes add or remove files in it."""
        retries = 0
        while os.path.lexists(path):
            try:
                if os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                else:
                    os.unlink(path)
            except FileNotFoundError:
                continue  # another process is removing it too
            except OSError as error:
                # A Spark task that outlived its run may have added a file meanwhile.
                retries += 1
                if error.errno != errno.ENOTEMPTY or retries > _MAX_REMOVAL_RETRIES:
                    raise

    def try_rename(self, source: str, target: str) -> bool:
        """Move a folder in one step, and return whether it was moved.

        The move fails if the target is on another disk, or holds files already.
        """
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.rename(source, target)
        except OSError:
            return False
        _sync_folder(Path(target).parent)
        return True


def _stat_or_none(path: str) -> os.stat_result | None:
    """Return a path's status, or None if it is missing or is a link that dangles or loops."""
    try:
        return os.stat(path)
    except OSError as error:
        if isinstance(error, _MISSING_ERRORS) or error.errno == errno.ELOOP:
            return None
        raise


def _describe_file(path: str, name: str, status: os.stat_result) -> FileInfo:
    """Return a file's FileInfo, under the relative `name` that a listing gives it.

    The `mark`, by which a later listing notices a rewrite, is the ctime. Unlike the modification
    time, a writer cannot set that back.
    """
    return FileInfo(path, name, status.st_size, status.st_mtime, str(status.st_ctime_ns))


def _folder_id(status: os.stat_result) -> _FolderId:
    return status.st_dev, status.st_ino


def _is_link_to_folder_above(path: str) -> bool:
    """Tell whether a path is a link to a folder that contains it, so that a walk would loop."""
    if not os.path.islink(path):
        return False
    containing_folder = Path(path).parent.resolve()
    return containing_folder.is_relative_to(Path(path).resolve())


def _partial_file_for(target: Path) -> Path:
    """Return the hidden file that `publish` fills before it renames that file to the target.

    The name is always the same for one target, so that what a crash left can be found.
    """
    digest = uuid.uuid5(uuid.NAMESPACE_URL, target.name).hex
    return target.with_name(f".{digest}.tmp")


def _replace_atomically(target: Path, content: BinaryIO, partial_file: Path) -> None:
    """Write the content to `partial_file`, flush it to disk, and rename it to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial_file.open("wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        partial_file.replace(target)
    finally:
        partial_file.unlink(missing_ok=True)
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, so that a rename in it survives a power cut."""
    with suppress(OSError):  # Windows and some network mounts cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
