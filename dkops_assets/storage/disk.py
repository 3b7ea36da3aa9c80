"""Files on a local or mounted disk."""

import io
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from dkops_assets.storage.base import FileInfo

_MISSING = (FileNotFoundError, NotADirectoryError)


class Disk:
    def walk(self, root: str) -> Iterator[FileInfo]:
        if file := self.stat(root):
            yield file
        else:
            yield from self._walk(root, "", frozenset())

    def _walk(self, folder: str, prefix: str, ancestors: frozenset[tuple[int, int]]) -> Iterator[FileInfo]:
        try:
            status = os.stat(folder)
            if (identity := (status.st_dev, status.st_ino)) in ancestors:
                return  # a link back to a folder above
            names = sorted(os.listdir(folder))
        except _MISSING:
            return
        for name in names:
            try:
                status = os.stat(path := os.path.join(folder, name))
            except _MISSING:
                continue  # removed meanwhile, or a link to nothing
            if stat.S_ISDIR(status.st_mode):
                yield from self._walk(path, f"{prefix}{name}/", ancestors | {identity})
            elif stat.S_ISREG(status.st_mode):
                yield FileInfo(path, prefix + name, status.st_size, status.st_mtime)

    def folders(self, root: str) -> list[str]:
        try:
            with os.scandir(root) as scan:
                return sorted(entry.name for entry in scan if entry.is_dir())
        except _MISSING:
            return []

    def stat(self, path: str) -> FileInfo | None:
        try:
            status = os.stat(path)
        except _MISSING:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return FileInfo(path, os.path.basename(path), status.st_size, status.st_mtime)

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
        while os.path.lexists(path):
            with suppress(FileNotFoundError):  # another process is removing it too
                if os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                else:
                    os.unlink(path)

    def rename(self, source: str, target: str) -> bool:
        """Moves a folder in one step. False where that cannot be done: to another disk, or onto files."""
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.rename(source, target)
        except OSError:
            return False
        _sync_folder(Path(target).parent)
        return True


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
