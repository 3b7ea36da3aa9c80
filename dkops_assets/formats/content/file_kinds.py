"""Tells what a file is from its first bytes, so that a reader can name a file of the wrong kind.

A kind is a phrase for a message, such as "a PDF document". Most kinds are not formats that a
contract can name.
"""

import re

from dkops_assets.formats.limits import UnreadableFile

AVRO_MAGIC = b"Obj\x01"
PARQUET_MAGIC = b"PAR1"
WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods are zip archives; then xls
JSON_KIND = "JSON"
HTML_KIND = "an HTML page"

# The first pattern that matches gives the kind.
_BINARY_KINDS = {
    rb"PK\x03\x04.*(xl/|\[Content_Types\])": "an Excel workbook (xlsx) or another Office document",
    rb"PK\x03\x04.*opendocument": "an OpenDocument spreadsheet (ods)",
    rb"PK(\x03\x04|\x05\x06)": "a ZIP archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook (xls) or another Office document",
    rb"%PDF-": "a PDF document",
    rb"PAR1[\x00-\x08\x15\x19]": "a Parquet file",
    rb"Obj\x01": "an Avro file",
    rb"ORC[\x00-\x08\x11]": "an ORC file",
    rb"ARROW1\x00": "an Arrow file",
    rb"SQLite format 3\x00": "an SQLite database",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "an archive",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "an archive other than gzip, bz2, xz, zstd or zip",
    rb".{257}ustar(\x0000|  \x00)": "a tar archive",
}


def detect_binary_kind(head: bytes) -> str | None:
    """Return the kind of binary file that starts with these bytes, or None if none is known to."""
    for signature, kind in _BINARY_KINDS.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    return None


def detect_text_kind(head: bytes) -> str | None:
    """Return the kind of a UTF-8 text that starts as HTML, XML or JSON, and None for any other."""
    if re.match(rb"\s*<(!doctype|html|head|body|table|meta)\b", head, re.IGNORECASE):
        return HTML_KIND
    # An XML declaration, or a tag directly followed by another, as in <rows><row>.
    if re.match(rb"\s*<(\?xml|\w+>\s*<)", head):
        return "an XML document"
    # An object's first key, as in {"id": or [{"id":
    if re.match(rb'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:', head):
        return JSON_KIND
    return None


def wrong_kind_error(kind: str, expected: str) -> UnreadableFile:
    """Return the error for a file that is not in its contract's format.

    Args:
        kind: What the file is, such as "a PDF document".
        expected: The title of the contract's format, such as "CSV".
    """
    return UnreadableFile(
        f"the file is {kind}, not {expected}. "
        f"Deliver it as {expected}, or take it out of the folder"
    )
