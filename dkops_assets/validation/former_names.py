"""Remembers a renamed table's earlier names, under which the erasure list may know it.

The list names the tables that had a column for a subject, so that the loss of such a mark is
noticed. A rename cannot edit the list, because an erasure holds its lock while it moves tables.
So each renamed table has a file beside the list, which outlasts the contract's `renamed_from`.
"""

import json

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Key
from dkops_assets.validation.erasure_list import erasure_folder


def load_former_names(engine: Engine, key: Key) -> list[str]:
    """Return the names, as `domain.entity`, that a table has had since the first erasure.

    Raises:
        StateError: The record is damaged.
    """
    path = _record_path(engine, key)
    try:
        return list(json.loads(engine.storage.read(path) or b"[]"))
    except (ValueError, TypeError) as error:
        raise StateError(
            f'{path} is damaged.\nList the table\'s earlier names in it, like ["shop.bronze_old"].'
        ) from error


def note_former_name(engine: Engine, old_key: Key, new_key: Key) -> None:
    """Record that a table is renamed, unless nobody was ever erased."""
    if not engine.storage.stat(f"{erasure_folder(engine)}/list.json"):
        return
    names = {str(old_key), *load_former_names(engine, old_key)}
    engine.storage.write(_record_path(engine, new_key), json.dumps(sorted(names)).encode())


def _record_path(engine: Engine, key: Key) -> str:
    return f"{erasure_folder(engine)}/renamed/{key}.json"
