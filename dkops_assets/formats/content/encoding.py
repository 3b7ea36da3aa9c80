"""Gives a text file as UTF-8, whatever it was saved in. Text formats read through `open_as_text`.

A byte order mark, the `encoding` option or an XML declaration names the encoding, in that order.
Well-formed UTF-8 needs no name. For any other file, `encoding_guess` chooses. The whole file must
then fit the encoding, or is refused. A wide encoding is UTF-16 or UTF-32.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from dkops_assets.contracts.models.reader_options import find_codec
from dkops_assets.formats.content.encoding_guess import (
    NAME_THE_ENCODING,
    guess_encoding,
    sample_wide_characters,
)
from dkops_assets.formats.content.streams import (
    CHUNK_SIZE,
    measure_size,
    open_temporary,
    read_chunks,
    read_head,
)
from dkops_assets.formats.limits import UnreadableFile

NOT_UTF8 = (
    "the record has bytes that are not UTF-8, unlike the rest of the file. "
    "Save the file in one encoding"
)
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Python's "surrogateescape" decodes each byte that is not UTF-8 to a character in this range.
_BAD_BYTE = re.compile("[\udc80-\udcff]")
# Group 1 is the name in <?xml version="1.0" encoding="ISO-8859-1"?>.
_XML_ENCODING = re.compile(rb"""\s*<\?xml\s[^>]*?encoding\s*=\s*["']([\w.:-]{1,40})["']""")


@dataclass(frozen=True)
class Text:
    """A file's text as UTF-8.

    Attributes:
        stream: Holds the text, from the position `start` on.
        start: The position after any byte order mark.
        encoding: Python's name for the encoding of the original file.
        is_ascii: Whether the original file is plain ASCII.
        damaged: Whether some bytes are not UTF-8. The records that hold such bytes are invalid.
    """

    stream: IO[bytes]
    start: int
    encoding: str
    is_ascii: bool
    damaged: bool

    def head(self, size: int = 4096) -> bytes:
        """Return the first `size` bytes of the text."""
        self.stream.seek(self.start)
        return self.stream.read(size)

    def pieces(self) -> Iterator[str]:
        """Yield the whole text in pieces. A byte that is not UTF-8 becomes a lone surrogate."""
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self.stream.seek(self.start)
        while chunk := self.stream.read(2**16):
            yield decoder.decode(chunk)
        yield decoder.decode(b"", final=True)


def has_bad_bytes(record: str) -> bool:
    """Tell whether a record from `Text.pieces` holds bytes that are not UTF-8."""
    return _BAD_BYTE.search(record) is not None


def escape_bad_bytes(record: str) -> str:
    """Return a record from `Text.pieces` with each byte that is not UTF-8 as a backslash escape."""
    return record.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


@contextmanager
def open_as_text(content: IO[bytes], charset: str | None, directory: Path | None) -> Iterator[Text]:
    """Open a file's bytes as UTF-8 text: `with open_as_text(copy, None, None) as text: ...`.

    Args:
        content: A private copy of the file. Padding is cut off its end, in place.
        charset: The contract's `encoding` option, if it has one.
        directory: Where a large converted copy is kept. None means the system's temporary folder.

    Raises:
        UnreadableFile: The encoding cannot be told, or the file does not fit it.
    """
    head = read_head(content)
    start, encoding = _find_declared_encoding(head, charset)
    is_wide = bool(sample_wide_characters(head))
    if encoding is not None:
        is_wide = encoding.startswith(("utf-16", "utf-32"))

    is_ascii = False
    is_utf8 = False
    if not is_wide:
        _cut_padding(content)
        is_ascii, is_utf8 = _validate_utf8(content)

    if encoding is None and is_utf8:
        encoding = "utf-8"
    elif encoding is None:
        encoding = guess_encoding(content, is_wide)
    elif encoding != "utf-8" and is_utf8 and not is_ascii:
        if not charset:
            raise UnreadableFile(
                "the file is UTF-8, but its XML declaration names another encoding. "
                'Set "encoding" to "utf-8" in source.options, or mend the declaration'
            )
        raise UnreadableFile(
            f"the file is UTF-8, not {charset}. "
            'Remove "encoding" from source.options, or convert the file'
        )

    with ExitStack() as stack:
        if encoding != "utf-8":
            converted = stack.enter_context(open_temporary(directory, measure_size(content)))
            _convert_to_utf8(content, start, encoding, converted)
            _cut_padding(converted)
            content = converted
            start = 0
        # A file that was converted twice may have more byte order marks.
        while read_head(content, start + 3)[start:] == codecs.BOM_UTF8:
            start += 3
        yield Text(content, start, encoding, is_ascii, damaged=encoding == "utf-8" and not is_utf8)


def _find_declared_encoding(head: bytes, charset: str | None) -> tuple[int, str | None]:
    """Return the length of a file's byte order mark, and the encoding that is declared for it.

    The mark wins over the contract's option, and that over an XML declaration. The encoding is None
    if there is none of these.
    """
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return len(mark), encoding
    if not charset:
        return 0, _find_xml_encoding(head)
    codec = find_codec(charset)
    if codec not in ("utf-16", "utf-32"):
        return 0, codec
    # The option names no byte order. A plain first character starts with a zero only in big-endian.
    if head.startswith(b"\0"):
        return 0, f"{codec}-be"
    return 0, f"{codec}-le"


def _find_xml_encoding(head: bytes) -> str | None:
    """Return the encoding that a file's XML declaration names, or None if it names none.

    Raises:
        UnreadableFile: The encoding is unknown.
    """
    declaration = _XML_ENCODING.match(head)
    if not declaration:
        return None
    name = declaration[1].decode()
    codec = find_codec(name)
    if not codec:
        raise UnreadableFile(
            f'the file declares the unknown encoding "{name}". {NAME_THE_ENCODING}'
        )
    # The declaration was just read as ASCII, so it cannot be in such an encoding as UTF-16. .NET
    # declares that one for any document that it has built in memory.
    if "<?xml".encode(codec) != b"<?xml":
        return None
    # Windows programs declare ISO-8859-1 and write "€", where that has only control characters.
    return "cp1252" if codec == "iso8859-1" else codec


def _cut_padding(content: IO[bytes]) -> None:
    """Cut off the Ctrl-Z with which old exporters end a file, and any zeros that pad its end.

    The stream is truncated in place. A file of nothing but zeros raises UnreadableFile.
    """
    size = measure_size(content)
    end = size
    # Go backwards in steps of 4 kB, until a step holds something besides padding.
    while end:
        start = content.seek(max(0, end - 4096))
        end = start + len(content.read(end - start).rstrip(b"\0\x1a"))
        if end > start:
            break
    if size and not end and read_head(content, 1) == b"\0":
        raise UnreadableFile(
            "the file holds only zero bytes, as after a failed copy. Deliver it again"
        )
    if end < size:
        content.truncate(end)


def _validate_utf8(content: IO[bytes]) -> tuple[bool, bool]:
    """Return whether all bytes are ASCII, and whether all are well-formed UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    is_ascii = True
    try:
        for chunk in read_chunks(content):
            is_ascii = is_ascii and chunk.isascii()
            if not is_ascii:
                decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False, False
    return is_ascii, True


def _convert_to_utf8(content: IO[bytes], start: int, encoding: str, target: IO[bytes]) -> None:
    """Write `content`, from the position `start` on, to `target` as UTF-8."""
    decoder = codecs.getincrementaldecoder(encoding)()
    content.seek(start)
    try:
        while chunk := content.read(CHUNK_SIZE):
            target.write(decoder.decode(chunk).encode())
        target.write(decoder.decode(b"", final=True).encode())
    except UnicodeError as error:
        raise UnreadableFile(
            f"the file is cut short, or is not {encoding} throughout. {NAME_THE_ENCODING}"
        ) from error
