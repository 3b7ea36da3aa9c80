"""Gives a text file as UTF-8, whatever it was saved in. Every text format reads through `decoded`.

A byte order mark or the `encoding` option names the encoding, and well-formed UTF-8 needs no name.
For any other file, one call of charset-normalizer chooses from a sample. The whole file must then
fit the choice, or is refused. A wide encoding is UTF-16 or UTF-32.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

from dkops_assets.contracts.models.reader_options import find_codec
from dkops_assets.formats.content.streams import (
    CHUNK_SIZE,
    head_of,
    open_temporary,
    read_chunks,
    size_of,
)
from dkops_assets.formats.limits import UnreadableFile

NOT_UTF8 = (
    "the record has bytes that are not UTF-8, unlike the rest of the file. "
    "Save the file in one encoding"
)
_NAME_THE_ENCODING = 'Name its encoding in source.options, as in "encoding": "windows-1250"'
_UNKNOWN_ENCODING = (
    "the file is not UTF-8 throughout, and does not read as Windows-1252 or UTF-16. "
    f"{_NAME_THE_ENCODING}. "
    'With "encoding": "utf-8", only the records that hold other bytes are invalid. '
    "If the file is binary data, take it out of the folder"
)
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_BAD_BYTE = re.compile("[\udc80-\udcff]")

# The library's score for disorder from which a sample is refused. Western words stay under it.
# Cyrillic and Greek words, read as Windows-1252, are nearly all accents, which puts them above it.
_MAX_DISORDER = 0.4
_SAMPLED_CHUNKS = 8
_SAMPLED_WORDS = 200
_SHORTEST_WORD = 4  # "à" or "±½" says nothing about a script, and scores badly.
_LONGEST_WORD = 20  # The library counts a longer word as disorder, though German has many.
_PLAIN_WORD = b" text "
_WORD_BREAKS = bytes(byte for byte in range(128) if not chr(byte).isalpha()) + "¿".encode("cp1252")
_BREAKS_TO_SPACES = bytes.maketrans(_WORD_BREAKS, b" " * len(_WORD_BREAKS))
_CAPITALS = bytes([*range(0x41, 0x5B), *range(0xC0, 0xD7), *range(0xD8, 0xDF)])
_TO_LOWER_CASE = bytes.maketrans(_CAPITALS, bytes(byte + 0x20 for byte in _CAPITALS))
_WIDE_CHARACTER = re.compile(rb'[\w\s,;:"{}|]\0|\0[\w\s,;:"{}|]')

# Windows-1252 forms a UTF-8 character by chance now and then, as in «CAFÉ», but none of these.
_WRITTEN_AS_UTF8 = re.compile(
    "[\x80-\xff\u1ea0-\u1eff\u2000-\u27bf\ufeff\U0001f000-\U0001faff]"  # accents, symbols, emoji
    "|[\u0100-\u021b][a-z]|[a-z][\u0100-\u021b]"  # other Latin letters, in a word
    "|[^\x00-\x7f]{2}"  # other scripts
)
_CUT_UTF8_CHARACTER = re.compile(rb"([\xc2\xc3]|\xe2[\x80-\x84]|\xf0\x9f.?)\Z")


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
def decoded(content: IO[bytes], charset: str | None, directory: Path | None) -> Iterator[Text]:
    """Open a file's bytes as UTF-8 text: `with decoded(copy, None, None) as text: ...`.

    Args:
        content: A private copy of the file. Padding is cut off its end, in place.
        charset: The contract's `encoding` option, if it has one.
        directory: Where a large converted copy is kept. None means the system's temporary folder.

    Raises:
        UnreadableFile: The encoding cannot be told, or the file does not fit it.
    """
    head = head_of(content)
    start, encoding = _find_declared_encoding(head, charset)
    is_wide = bool(_sample_wide_characters(head))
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
        encoding = _choose_encoding(content, is_wide)
    elif encoding != "utf-8" and is_utf8 and not is_ascii:
        raise UnreadableFile(
            f"the file is UTF-8, not {charset}. "
            'Remove "encoding" from source.options, or convert the file'
        )

    with ExitStack() as stack:
        if encoding != "utf-8":
            converted = stack.enter_context(open_temporary(directory, size_of(content)))
            _convert_to_utf8(content, start, encoding, converted)
            _cut_padding(converted)
            content = converted
            start = 0
        # A file that was converted twice may have more byte order marks.
        while head_of(content, start + 3)[start:] == codecs.BOM_UTF8:
            start += 3
        yield Text(content, start, encoding, is_ascii, damaged=encoding == "utf-8" and not is_utf8)


def _find_declared_encoding(head: bytes, charset: str | None) -> tuple[int, str | None]:
    """Return the length of a file's byte order mark, and the encoding that is declared for it.

    The mark wins over the contract's option. The encoding is None if there is neither.
    """
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return len(mark), encoding
    if not charset:
        return 0, None
    codec = find_codec(charset)
    if codec not in ("utf-16", "utf-32"):
        return 0, codec
    if head.startswith(b"\0"):
        return 0, f"{codec}-be"
    return 0, f"{codec}-le"


def _choose_encoding(content: IO[bytes], is_wide: bool) -> str:
    """Have charset-normalizer choose the encoding of a file that declares none and is not UTF-8."""
    from charset_normalizer import from_bytes

    if is_wide:
        candidates = ["utf_16_le", "utf_16_be"]
        sample = _sample_wide_characters(head_of(content))
    else:
        candidates = ["cp1252"]
        sample = _sample_non_ascii_words(content)
    # In one step the library reads all of the sample. By default it would read five pieces of it.
    match = from_bytes(
        sample,
        steps=1,
        chunk_size=len(sample),
        threshold=_MAX_DISORDER,
        cp_isolation=candidates,
        preemptive_behaviour=False,
        enable_fallback=False,
    ).best()
    if match is None:
        raise UnreadableFile(_UNKNOWN_ENCODING)
    if not is_wide:
        _refuse_damaged_utf8(content)
    return codecs.lookup(match.encoding).name


def _sample_wide_characters(head: bytes) -> bytes:
    """Return the pairs of bytes that are a plain character in UTF-16, if a file has many of them.

    Either byte order counts. Only a file with such a sample is offered to the library as UTF-16,
    because almost any bytes decode as that.
    """
    head = head.rstrip(b"\0")
    if b"\0" not in head:
        return b""
    pairs = [head[index : index + 2] for index in range(0, len(head), 2)]
    plain_pairs = [pair for pair in pairs if _WIDE_CHARACTER.fullmatch(pair)]
    is_filled_with_zeros = pairs.count(b"\0\0") * 4 > len(plain_pairs)
    if is_filled_with_zeros or len(plain_pairs) * 4 < len(pairs):
        return b""
    return b"".join(plain_pairs)


def _sample_non_ascii_words(content: IO[bytes]) -> bytes:
    """Return the first distinct words that are not ASCII, wherever their lines are in the file.

    The library's scores are shares of the sample. In whole lines, a Cyrillic name would vanish
    among wide columns, and "ação" alone would look like disorder. So one plain word stands for the
    rest of each word's line. The words are in lower case, because two accented capitals in a row,
    as in "OPERAÇÃO", count as disorder too.
    """
    non_ascii_chunks = (chunk for chunk in read_chunks(content) if not chunk.isascii())
    words: dict[bytes, None] = {}
    for chunk in islice(non_ascii_chunks, _SAMPLED_CHUNKS):
        for word in dict.fromkeys(chunk.translate(_BREAKS_TO_SPACES).split()):
            # People type "Gracias¡", for which the library would refuse the whole sample.
            word = word.rstrip(b"\xa1")
            if len(word) >= _SHORTEST_WORD and not word.isascii():
                words[word[:_LONGEST_WORD].translate(_TO_LOWER_CASE)] = None
        if len(words) >= _SAMPLED_WORDS:
            break
    return _PLAIN_WORD + _PLAIN_WORD.join(islice(words, _SAMPLED_WORDS))


def _refuse_damaged_utf8(content: IO[bytes]) -> None:
    """Refuse a file that is partly UTF-8, which Windows-1252 would garble without an error."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    character_count = 0
    for chunk in read_chunks(content):
        well_formed = decoder.decode(chunk)
        character_count += len(well_formed)
        if not well_formed.isascii() and _WRITTEN_AS_UTF8.search(well_formed):
            raise UnreadableFile(_UNKNOWN_ENCODING)
    unfinished, _ = decoder.getstate()
    is_ascii_until_then = character_count + len(unfinished) == size_of(content)
    if is_ascii_until_then and _CUT_UTF8_CHARACTER.match(unfinished):
        raise UnreadableFile(_UNKNOWN_ENCODING)


def _cut_padding(content: IO[bytes]) -> None:
    """Cut off the Ctrl-Z with which old exporters end a file, and any zeros that pad its end."""
    size = size_of(content)
    end = size
    while end:
        start = content.seek(max(0, end - 4096))
        end = start + len(content.read(end - start).rstrip(b"\0\x1a"))
        if end > start:
            break
    if size and not end and head_of(content, 1) == b"\0":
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
            f"the file is cut short, or is not {encoding} throughout. {_NAME_THE_ENCODING}"
        ) from error
