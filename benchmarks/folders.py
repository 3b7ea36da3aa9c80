"""Keeps what is slow to build (data files, environments, lakes) until its sources change."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path


def digest_files(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def build_once(folder: Path, stamp: str, build: Callable[[Path], None]) -> Path:
    """Return `folder`, after building it unless it was already built with the same stamp.

    Args:
        folder: Is emptied before a build.
        stamp: Text that changes when the folder is out of date. It is stored last, so an
            interrupted build restarts.
        build: Fills the folder that it is given.
    """
    if read_stamp(folder) != stamp:
        discard(folder)
        folder.mkdir(parents=True)
        build(folder)
        _locate_stamp(folder).write_text(stamp)
    return folder


def read_stamp(folder: Path) -> str | None:
    """Return the stamp with which a folder was built, or None if no build of it has finished."""
    if folder.is_dir() and _locate_stamp(folder).exists():
        return _locate_stamp(folder).read_text()
    return None


def discard(folder: Path) -> None:
    """Delete a folder and its stamp, if they exist."""
    _locate_stamp(folder).unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)


def copy_lake(source: Path, target: Path) -> None:
    """Copy a folder of tables. Parquet files never change, so they are linked."""

    def copy_file(file: str, destination: str) -> None:
        if file.endswith(".parquet"):
            os.link(file, destination)
        else:
            shutil.copy2(file, destination)

    shutil.copytree(source, target, copy_function=copy_file)


def _locate_stamp(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.stamp")
