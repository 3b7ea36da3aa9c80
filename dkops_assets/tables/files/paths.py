"""Where the files lie that a table's log names."""

import base64
import uuid
from typing import Any
from urllib.parse import unquote

# The log spells a deletion vector's id in Z85, which differs from Python's base 85 only in its alphabet.
_Z85_TO_BASE85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_ID_LENGTH = 20


def needed_sizes(add: dict[str, Any]) -> dict[str, int]:
    """Return the least size of each file that an `add` or `cdc` action needs, by its path in the table's folder.

    Those are the data file and its deletion vector. A file outside the folder, as of a shallow clone, is left out.
    """
    sizes = {}
    if ":/" not in add["path"] and not add["path"].startswith("/"):
        sizes[unquote(add["path"])] = add["size"]
    vector = add.get("deletionVector")
    if vector and vector["storageType"] == "u":
        folder, encoded = (
            vector["pathOrInlineDv"][:-_ID_LENGTH],
            vector["pathOrInlineDv"][-_ID_LENGTH:],
        )
        id = uuid.UUID(bytes=base64.b85decode(encoded.translate(_Z85_TO_BASE85)))
        path = f"{folder}/deletion_vector_{id}.bin".lstrip("/")
        sizes[path] = (vector.get("offset") or 0) + vector["sizeInBytes"]
    return sizes
