"""Which changes of files make `dkops dev` reload."""

from itertools import islice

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
