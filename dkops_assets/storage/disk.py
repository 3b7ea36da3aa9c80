"""Files on a local or mounted disk."""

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

_MISSING = (FileNotFoundError, NotADirectoryError)
_MOST_REFILLS = 100


class Disk:
    def walk(self, root: str, broken_links: list[str] | None = None) -> Iterator[FileInfo]:
        """Yield the files under a folder, following links. Those that loop or dangle are added to `broken_links`."""
        if file := self.stat(root):
            yield file
            return
        try:
            status = os.stat(root)
        except _MISSING:
            return
        yield from self._walk(
            root, "", frozenset([_identity(status)]), [] if broken_links is None else broken_links
        )

    def _walk(
        self,
        folder: str,
        prefix: str,
        ancestors: frozenset[tuple[int, int]],
        broken_links: list[str],
    ) -> Iterator[FileInfo]:
        try:
            names = sorted(os.listdir(folder))
        except _MISSING:
            return
        for name in names:
            path = os.path.join(folder, name)
            status = _status_of(path)
            if status is None:
                if os.path.islink(path):  # else it was removed meanwhile
                    broken_links.append(prefix + name)
            elif stat.S_ISREG(status.st_mode):
                yield _file_info(path, prefix + name, status)
            elif not stat.S_ISDIR(status.st_mode):
                continue
            elif _identity(status) in ancestors or _is_link_to_folder_above(path):
                broken_links.append(prefix + name)
            else:
                yield from self._walk(
                    path, f"{prefix}{name}/", ancestors | {_identity(status)}, broken_links
                )

    def folders(self, root: str) -> list[str]:
        try:
            return sorted(
                name for name in os.listdir(root) if os.path.isdir(os.path.join(root, name))
            )
        except _MISSING:
            return []

    def stat(self, path: str) -> FileInfo | None:
        status = _status_of(path)
        if status is None or not stat.S_ISREG(status.st_mode):
            return None
        return _file_info(path, os.path.basename(path), status)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def read(self, path: str) -> bytes | None:
        try:
            return Path(path).read_bytes()
        except _MISSING:
            return None

    def write(self, path: str, data: bytes) -> None:
        _replace(Path(path), io.BytesIO(data), Path(path).with_name(f".{uuid.uuid4().hex}.tmp"))

    def publish(self, path: str, content: BinaryIO) -> None:
        _replace(Path(path), content, _partial_of(Path(path)))

    def remove(self, path: str) -> None:
        if self.stat(path):
            os.unlink(path)

    def abandon(self, path: str) -> None:
        self.remove(str(_partial_of(Path(path))))

    def receive(self, path: str, content: BinaryIO) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            shutil.copyfileobj(content, file)

    def remove_tree(self, path: str) -> None:
        refills = 0
        while os.path.lexists(path):
            try:
                if os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                else:
                    os.unlink(path)
            except FileNotFoundError:
                continue  # another process is removing it too
            except OSError as error:
                refills += 1  # a task that outlived its run may add a file meanwhile
                if error.errno != errno.ENOTEMPTY or refills > _MOST_REFILLS:
                    raise

    def rename(self, source: str, target: str) -> bool:
        """Moves a folder in one step. False where that cannot be done: to another disk, or onto files."""
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.rename(source, target)
        except OSError:
            return False
        _sync_folder(Path(target).parent)
        return True


def _status_of(path: str) -> os.stat_result | None:
    """Return None if there is no such file, or a link leads to nothing or back to itself."""
    try:
        return os.stat(path)
    except OSError as error:
        if isinstance(error, _MISSING) or error.errno == errno.ELOOP:
            return None
        raise


def _file_info(path: str, name: str, status: os.stat_result) -> FileInfo:
    return FileInfo(path, name, status.st_size, status.st_mtime, str(status.st_ctime_ns))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _is_link_to_folder_above(path: str) -> bool:
    return os.path.islink(path) and Path(path).parent.resolve().is_relative_to(Path(path).resolve())


def _partial_of(target: Path) -> Path:
    """Always the same, so that what a crash left can be found."""
    return target.with_name(f".{uuid.uuid5(uuid.NAMESPACE_URL, target.name).hex}.tmp")


def _replace(target: Path, content: BinaryIO, partial: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network mounts cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
