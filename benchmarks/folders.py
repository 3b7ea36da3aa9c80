"""Folders that are built once and kept until what built them changes."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path


def digest_of(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def kept(folder: Path, stamp: str, build: Callable[[Path], None]) -> Path:
    """The stamp is written last, so a build that was interrupted starts again."""
    marker = _marker(folder)
    if not (folder.is_dir() and marker.exists() and marker.read_text() == stamp):
        discard(folder)
        folder.mkdir(parents=True)
        build(folder)
        marker.write_text(stamp)
    return folder


def discard(folder: Path) -> None:
    _marker(folder).unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)


def copy_tree(source: Path, target: Path) -> None:
    """Parquet files never change, so they are linked."""

    def copy(file: str, to: str) -> None:
        (os.link if file.endswith(".parquet") else shutil.copy2)(file, to)

    shutil.copytree(source, target, copy_function=copy, dirs_exist_ok=True)


def _marker(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.stamp")
