"""The one list of file formats. Contracts, staging, `dkops infer` and `dkops diff` all ask here.

Loading any contract imports this module, so it must not load Arrow or any reader.
"""

from dkops_assets.formats.definitions.avro import AvroFormat
from dkops_assets.formats.definitions.csv import CsvFormat
from dkops_assets.formats.definitions.fixed_width import FixedWidthFormat
from dkops_assets.formats.definitions.json import JsonFormat
from dkops_assets.formats.definitions.parquet import ParquetFormat
from dkops_assets.formats.definitions.workbooks import OdsFormat, XlsFormat, XlsxFormat
from dkops_assets.formats.definitions.xml import XmlFormat
from dkops_assets.formats.file_format import BinaryFormat, FileFormat, TextFormat

# Messages and the JSON Schema list the formats in this order. Where several formats recognise one
# file, the first wins.
_ALL_FORMATS = (
    JsonFormat(),
    CsvFormat(),
    FixedWidthFormat(),
    XmlFormat(),
    XlsxFormat(),
    XlsFormat(),
    OdsFormat(),
    ParquetFormat(),
    AvroFormat(),
)
FORMATS: dict[str, FileFormat] = {file_format.name: file_format for file_format in _ALL_FORMATS}


def find_binary_format(head: bytes) -> BinaryFormat | None:
    """Return the binary format that recognises a file by its first bytes, if one does."""
    for file_format in FORMATS.values():
        if isinstance(file_format, BinaryFormat) and file_format.recognises(head):
            return file_format
    return None


def find_text_format(head: bytes) -> TextFormat | None:
    """Return the format of a text that starts with these UTF-8 bytes.

    CSV has no mark of its own, so it takes any text that no other format recognises. The result
    is None for text that is plainly not CSV either, such as an HTML page.
    """
    for file_format in FORMATS.values():
        if isinstance(file_format, TextFormat) and file_format.recognises(head):
            return file_format
    csv = CsvFormat()
    if csv.describe_other_kind(head):
        return None
    return csv


def find_format_to_diff(suffix: str) -> FileFormat | None:
    """Return the format in which `dkops diff` reads a file with this suffix, such as "tsv"."""
    for file_format in FORMATS.values():
        if suffix in file_format.diff_suffixes:
            return file_format
    return None


def list_titles() -> list[str]:
    """Return the formats' names for a message, text formats first.

    The workbook formats are left out, since messages call them all "a workbook". So is fixed-width
    text, which cannot be read without a contract.
    """
    text_titles = []
    binary_titles = []
    for file_format in FORMATS.values():
        if isinstance(file_format, FixedWidthFormat):
            continue
        if isinstance(file_format, TextFormat):
            text_titles.append(file_format.title)
        elif not isinstance(file_format, XlsxFormat):
            binary_titles.append(file_format.title)
    return sorted(text_titles) + binary_titles
