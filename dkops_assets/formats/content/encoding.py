"""Decides a text file's encoding from all of its bytes, and gives the text as UTF-8."""

import codecs
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from dkops_assets.contracts.options import codec_of
from dkops_assets.formats.content.streams import CHUNK_SIZE, chunks, head_of, scratch, size_of
from dkops_assets.formats.limits import UnreadableFile

NOT_UTF8 = "the record has bytes that are not UTF-8, unlike the rest of the file. Save the file in one encoding"
_SET_IT = 'Name its encoding in source.options, as in "encoding": "windows-1250"'
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_ASCII = bytes(range(128))
_CONTROLS = bytes([*range(1, 9), *range(14, 26)])
_BAD_BYTE = re.compile("[\udc80-\udcff]")
# Accents, quotes and emoji in UTF-8. As Windows-1252 these would be sequences that nobody writes.
_SURELY_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]|\xf0\x9f|\xef\xbb\xbf")
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4,}")
_SYMBOL_IN_WORD = re.compile(rb"[a-z][\x82-\x84\x86-\x89\x8b\x8e\xa1-\xa5\xb3\xb9][a-z]")


@dataclass(frozen=True)
class Text:
    """`stream` holds UTF-8 from `start` on. If `damaged`, some bytes are not, and their records are invalid."""

    stream: IO[bytes]
    start: int
    encoding: str  # of the original
    is_ascii: bool
    damaged: bool

    def head(self, size: int = 4096) -> bytes:
        self.stream.seek(self.start)
        return self.stream.read(size)

    def pieces(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self.stream.seek(self.start)
        while chunk := self.stream.read(2**16):
            yield decoder.decode(chunk)
        yield decoder.decode(b"", final=True)


def has_bad_bytes(record: str) -> bool:
    return _BAD_BYTE.search(record) is not None


def with_bad_bytes_shown(record: str) -> str:
    return record.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


@contextmanager
def decoded(content: IO[bytes], charset: str | None, directory: Path | None) -> Iterator[Text]:
    """Padding is cut off the end of `content`, which must be a private copy if it has any."""
    head = head_of(content)
    start, marked = next(((len(mark), codec) for mark, codec in _MARKS if head.startswith(mark)), (0, None))
    wanted = codec_of(charset) if charset else None
    if wanted in ("utf-16", "utf-32"):
        wanted = f"{wanted}-be" if head.startswith(b"\0") else f"{wanted}-le"
    # A byte order mark is proof, so it wins even over the option.
    encoding = marked or wanted or _wide_encoding(head)
    is_ascii = is_utf8 = False
    if not (encoding or "").startswith(("utf-16", "utf-32")):
        _cut_padding(content)
        is_ascii, is_utf8 = _survey(content)
    if not encoding:
        if len(head) - len(head.translate(None, _CONTROLS)) > max(8, len(head) // 25) and not is_utf8:
            raise UnreadableFile("the file is binary data, not text. Take it out of the folder")
        encoding = "utf-8" if is_utf8 else _eight_bit_encoding(content)
    elif encoding != "utf-8" and is_utf8 and not is_ascii:
        raise UnreadableFile(
            f'the file is UTF-8, not {charset}. Remove "encoding" from source.options, or convert the file'
        )
    with ExitStack() as stack:
        if encoding != "utf-8":
            converted = stack.enter_context(scratch(directory, size_of(content)))
            _convert(content, start, encoding, converted)
            _cut_padding(converted)
            content, start = converted, 0
        while head_of(content, start + 3)[start:] == codecs.BOM_UTF8:
            start += 3
        yield Text(content, start, encoding, is_ascii, encoding == "utf-8" and not is_utf8)


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 without a mark shows in the zero half of each ASCII character."""
    head = head.rstrip(b"\0")
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) <= len(head) // 8 or min(even, odd) * 4 > max(even, odd):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _cut_padding(content: IO[bytes]) -> None:
    """Old exporters end a file with Ctrl-Z, or fill its last block with zeros."""
    end = size = size_of(content)
    while end:
        start = content.seek(max(0, end - 4096))
        end = start + len(content.read(end - start).rstrip(b"\0\x1a"))
        if end > start:
            break
    if size and not end and head_of(content, 1) == b"\0":
        raise UnreadableFile("the file holds only zero bytes, as after a failed copy. Deliver it again")
    if end < size:
        content.truncate(end)


def _survey(content: IO[bytes]) -> tuple[bool, bool]:
    """Whether the bytes are ASCII, and whether they are UTF-8."""
    decoder, is_ascii = codecs.getincrementaldecoder("utf-8")(), True
    try:
        for chunk in chunks(content):
            is_ascii = is_ascii and chunk.isascii()
            if not is_ascii:
                decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False, False
    return is_ascii, True


def _eight_bit_encoding(content: IO[bytes]) -> str:
    """For bytes that are not all UTF-8: damaged UTF-8, or else Windows-1252 if they read well as that."""
    high = invalid = in_runs = odd_words = 0
    surely_utf8, last = False, b""
    for chunk in chunks(content):
        high += len(chunk.translate(None, _ASCII))
        invalid += len(chunk) - len(chunk.decode("utf-8", "ignore").encode())
        in_runs += sum(len(run) for run in _OTHER_SCRIPT.findall(chunk) if len(set(run)) > 2)
        odd_words += len(_SYMBOL_IN_WORD.findall(chunk))
        surely_utf8, last = surely_utf8 or bool(_SURELY_UTF8.search(chunk)), chunk
    cut_in_a_character = high <= 3 and re.search(rb"([\xc2\xc3]|\xe2[\x80-\x84]?|\xf0\x9f.?)\Z", last[-3:])
    if invalid * 3 < high or cut_in_a_character:
        return "utf-8"
    if in_runs * 2 > high:
        raise UnreadableFile(f"the file is neither UTF-8, UTF-16 nor Windows-1252. {_SET_IT}")
    if surely_utf8:
        return "utf-8"
    if odd_words:
        raise UnreadableFile(f"the file is not UTF-8, and some of its words look wrong in Windows-1252. {_SET_IT}")
    return "cp1252"


def _convert(content: IO[bytes], start: int, encoding: str, target: IO[bytes]) -> None:
    decoder = codecs.getincrementaldecoder(encoding)()
    content.seek(start)
    try:
        while chunk := content.read(CHUNK_SIZE):
            target.write(decoder.decode(chunk).encode())
        target.write(decoder.decode(b"", final=True).encode())
    except UnicodeError as error:
        raise UnreadableFile(f"the file is cut short, or is not {encoding} throughout. {_SET_IT}") from error
