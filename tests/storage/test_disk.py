"""Listing, writing, moving and removing files on a local disk."""

import os

import pytest

from dkops_assets.errors import EngineError
from dkops_assets.storage.files import Storage

storage = Storage({})


def tree(root, *names):
    for name in names:
        storage.write(f"{root}/{name}", name.encode())
    return str(root)


def names(root):
    return sorted(file.name for file in storage.list(str(root)))


def test_a_listing_follows_links_without_looping(tmp_path):
    landing = tree(tmp_path / "landing", "a [1].csv", "day=1/b.csv")
    os.symlink(tree(tmp_path / "elsewhere", "c.csv"), f"{landing}/linked")
    os.symlink(landing, f"{landing}/day=1/back")
    os.symlink(tmp_path / "nothing", f"{landing}/dangling")
    assert names(landing) == ["a [1].csv", "day=1/b.csv", "linked/c.csv"]
    assert storage.list_folders(landing) == ["day=1", "linked"]
    assert names(f"{landing}/day=1/b.csv") == ["b.csv"]


def test_what_is_missing_is_empty(tmp_path):
    missing = f"{tmp_path}/missing"
    assert (names(missing), storage.list_folders(missing)) == ([], [])
    assert (storage.stat(missing), storage.read(missing)) == (None, None)
    storage.remove_tree(missing)
    with pytest.raises(FileNotFoundError):
        storage.open(missing)


def test_a_failed_write_is_explained_and_leaves_nothing(tmp_path):
    tree(tmp_path, "state/kept")
    with pytest.raises(EngineError, match="cannot be written: Is a directory"):
        storage.write(f"{tmp_path}/state", b"new")
    assert names(tmp_path) == ["state/kept"]


@pytest.mark.parametrize(
    "copied_before_the_crash", [(), ("part-0",), ("part-0", "_delta_log/0.json")]
)
def test_a_move_can_be_repeated(tmp_path, copied_before_the_crash):
    files = ["_delta_log/0.json", "part-0"]
    old, new = tree(tmp_path / "old", *files), tree(tmp_path / "deep/new", *copied_before_the_crash)
    for _ in range(2):
        storage.move_tree(old, new)
        assert (names(old), names(new)) == ([], files)
    assert storage.read(f"{new}/part-0") == b"part-0"


@pytest.mark.parametrize("target", ["table", "table/inner", ""])
def test_a_folder_is_not_moved_into_itself(tmp_path, target):
    table = tree(tmp_path / "table", "part-0")
    with pytest.raises(EngineError, match="one holds the other"):
        storage.move_tree(table, str(tmp_path / target))
    assert names(table) == ["part-0"]


def test_an_unknown_scheme_names_the_known_ones():
    with pytest.raises(EngineError, match="s3://, abfss:// or gs://"):
        storage.stat("ftp://127.0.0.1/landing")
