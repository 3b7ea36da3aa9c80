"""Reads the small JSON files that are kept beside a table's state, each as a dataclass."""

from typing import TypeVar

from pydantic import TypeAdapter

from dkops_assets.errors import StateError
from dkops_assets.storage.files import Storage

_Record = TypeVar("_Record")


def read_record(storage: Storage, path: str, kind: type[_Record], way_out: str) -> _Record | None:
    """Return the content of a JSON file as a `kind`, or None if there is no such file.

        claim = read_record(storage, f"{folder}/owner.json", Claim, "Delete it.")

    Args:
        way_out: What to tell the user to do if the file is damaged.

    Raises:
        StateError: The file is no JSON, or does not have the fields of `kind`.
    """
    data = storage.read(path)
    if data is None:
        return None
    try:
        return TypeAdapter(kind).validate_json(data)
    except ValueError as error:
        raise StateError(f"{path} is damaged.\n{way_out}") from error
