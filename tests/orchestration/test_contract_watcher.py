"""Which changes of files make `dkops dev` reload."""

import shutil
from concurrent.futures import wait
from itertools import islice

from dkops_assets.background import in_background
from dkops_assets.orchestration.local.contract_watcher import ContractWatcher


def start_watching(shop):
    shop.bronze("a", "id LONG")
    shop.write("dkops.yaml", {"timezone": "UTC"})
    changes = ContractWatcher(shop.project()).watch()
    next(changes)
    return changes


def is_noticed(changes):
    """Tell whether a change is reported, and read on until all is quiet again."""
    noticed = any(islice(changes, 3))
    while next(changes):
        pass
    return noticed


def test_edits_and_contracts_in_new_folders_are_noticed(shop):
    changes = start_watching(shop)
    shop.write("dkops.yaml", {"timezone": "Europe/Madrid"})
    assert is_noticed(changes)
    consumer = shop.write("consumers/web/site.yaml", "{}")
    assert is_noticed(changes)
    consumer.unlink()
    assert is_noticed(changes)


def test_data_and_an_editors_files_are_not(shop):
    changes = start_watching(shop)
    for name in ("landing/a/1.json", "notes.yaml", "tables/.a.yaml", "tables/__pycache__/a.pyc"):
        shop.write(name, "{}")
    assert not is_noticed(changes)


def test_a_folder_that_was_replaced_is_still_watched(shop):
    changes = start_watching(shop)
    tables = shop.root / "tables"
    copy = shutil.copytree(tables, shop.root / ".copy")
    shutil.rmtree(tables)  # As a switch of git branches may do.
    copy.rename(tables)
    assert is_noticed(changes)
    shop.write("tables/bronze/b.yaml", "{}")
    assert is_noticed(changes)


def test_a_new_contract_deep_in_a_linked_folder_is_noticed(shop, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    (shared / "web").mkdir()
    (shop.root / "consumers").mkdir(parents=True)
    (shop.root / "consumers" / "shared").symlink_to(shared)
    changes = start_watching(shop)
    (shared / "web" / "site.yaml").write_text("{}")
    assert is_noticed(changes)


def test_a_busy_log_beside_the_project_file_does_not_hold_up_the_watcher(shop):
    changes = start_watching(shop)
    answer = in_background(lambda: next(changes))
    for line in range(100):
        shop.write("dev.log", str(line))
        if wait([answer], 0.2).done:
            break
    assert answer.result(timeout=0) is False


def test_a_first_function_and_its_edit_are_noticed(shop):
    changes = start_watching(shop)
    for value in (1, 2):
        shop.write("functions/one.sql", f"CREATE FUNCTION one() RETURNS INT RETURN {value}")
        assert is_noticed(changes)
