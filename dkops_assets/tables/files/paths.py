"""Finds the files to which an action in a table's log refers, to sync them or check for damage."""

import base64
import uuid
from typing import Any
from urllib.parse import unquote

# The log spells a deletion vector's id in Z85. Python's base 85 differs only in its alphabet.
_Z85_TO_BASE85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_ID_LENGTH = 20


def list_needed_files(add: dict[str, Any]) -> dict[str, int]:
    """Return the files that an `add` or `cdc` action needs: its data file and deletion vector.

    An `add` is the log's entry for a data file, and a `cdc` that for a file of the change feed. A
    deletion vector lists the rows of a data file that count as deleted.

    Returns:
        The least size that each file must have, by its path in the table's folder. A file outside
        that folder, as of a shallow clone, is left out.
    """
    sizes = {}
    if ":/" not in add["path"] and not add["path"].startswith("/"):
        sizes[unquote(add["path"])] = add["size"]
    vector = add.get("deletionVector")
    if vector and vector["storageType"] == "u":  # "u": in a file that is named by a UUID.
        # The field holds an optional folder name, followed by the encoded UUID.
        folder = vector["pathOrInlineDv"][:-_ID_LENGTH]
        encoded_id = vector["pathOrInlineDv"][-_ID_LENGTH:]
        vector_id = uuid.UUID(bytes=base64.b85decode(encoded_id.translate(_Z85_TO_BASE85)))
        path = f"{folder}/deletion_vector_{vector_id}.bin".lstrip("/")
        sizes[path] = (vector.get("offset") or 0) + vector["sizeInBytes"]
    return sizes
