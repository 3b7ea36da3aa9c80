"""Guesses the encoding of a text file that declares none and is not UTF-8. `encoding` calls it.

The only answers are Windows-1252 and UTF-16, since more candidates make the guess worse. One call
of charset-normalizer judges a sample. Almost any bytes decode as Windows-1252, so a file is also
refused where that would plainly garble it. A wide file is one that looks like UTF-16.
"""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

from dkops_assets.formats.content.streams import measure_size, read_chunks, read_head
from dkops_assets.formats.limits import UnreadableFile

NAME_THE_ENCODING = 'Name its encoding in source.options, as in "encoding": "windows-1250"'
_UNKNOWN_ENCODING = (
    "the file is not UTF-8 throughout, and does not read as Windows-1252 or UTF-16. "
    f"{NAME_THE_ENCODING}. "
    'With "encoding": "utf-8", only the records that hold other bytes are invalid. '
    "If the file is binary data, take it out of the folder"
)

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
# A common ASCII character beside a zero byte, which is how UTF-16 writes it.
_WIDE_CHARACTER = re.compile(rb'[\w\s,;:"{}|]\0|\0[\w\s,;:"{}|]')

# Windows-1252 forms a UTF-8 character by chance now and then, as in «CAFÉ», but none of these.
_WRITTEN_AS_UTF8 = re.compile(
    "[\x80-\xff\u1ea0-\u1eff\u2000-\u27bf\ufeff\U0001f000-\U0001faff]"  # accents, symbols, emoji
    "|[\u0100-\u021b][a-z]|[a-z][\u0100-\u021b]"  # other Latin letters, in a word
    "|[^\x00-\x7f]{2}"  # other scripts
)
# The first bytes of a common UTF-8 character (an accent, a symbol or an emoji) at a file's end.
_CUT_UTF8_CHARACTER = re.compile(rb"([\xc2\xc3]|\xe2[\x80-\x84]|\xf0\x9f.?)\Z")

# The library passes two kinds of word that are not Western. One has three or more letters, all
# accented, as Cyrillic and Greek come out: "Ìèð". The other has ³ or ¹ between its letters, as
# Polish in Windows-1250 comes out: "Wroc³aw". After an m, as in "m³h", that is a unit.
_WORD_OF_ANOTHER_CODE_PAGE = re.compile(
    rb"(?<![A-Za-z\xc0-\xff])[\xc0-\xff][\xb3\xb8\xbf-\xff]{2,}+(?![A-Za-z])"
    rb"|[A-LN-Za-ln-z\xea\xf3][\xb3\xb9][a-z\xea\xf3]"
)
_LETTERS_OF_TEST_DATA = "äöüßáéíóúñÄÖÜÁÉÍÓÚÑ".encode("cp1252")  # People do type "äöüß" as a word.


def guess_encoding(content: IO[bytes], is_wide: bool) -> str:
    """Return Python's name for the encoding of a file that declares none and is not UTF-8.

    Args:
        content: The file's bytes.
        is_wide: Whether the file's start looks like UTF-16.

    Raises:
        UnreadableFile: The file reads as neither Windows-1252 nor UTF-16.
    """
    from charset_normalizer import from_bytes

    if is_wide:
        candidates = ["utf_16_le", "utf_16_be"]
        sample = sample_wide_characters(read_head(content))
    else:
        candidates = ["cp1252"]
        words = _sample_non_ascii_words(content)
        _refuse_other_code_pages(content, len(words))
        # The library's scores are shares of the sample. In whole lines, a Cyrillic name would
        # vanish among wide columns, and "ação" alone would look like disorder. So one plain word
        # stands for the rest of each word's line.
        sample = _PLAIN_WORD + _PLAIN_WORD.join(words)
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


def sample_wide_characters(head: bytes) -> bytes:
    """Return the pairs of bytes that are a plain character in UTF-16, if a file has many of them.

    Either byte order counts. Only a file with such a sample is offered to the library as UTF-16,
    because almost any bytes decode as that.

    The result is empty if under a quarter of the pairs are such characters, or if many are two
    zeros, as in binary data.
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


def _sample_non_ascii_words(content: IO[bytes]) -> list[bytes]:
    """Return the first distinct words that are not ASCII, wherever their lines are in the file.

    The words are in lower case, because the library counts two accented capitals in a row, as in
    "OPERAÇÃO", as disorder.
    """
    words: dict[bytes, None] = {}
    for chunk in _read_sampled_chunks(content):
        for word in dict.fromkeys(chunk.translate(_BREAKS_TO_SPACES).split()):
            # People type "Gracias¡", for which the library would refuse the whole sample.
            word = word.rstrip(b"\xa1")
            if len(word) >= _SHORTEST_WORD and not word.isascii():
                words[word[:_LONGEST_WORD].translate(_TO_LOWER_CASE)] = None
        if len(words) >= _SAMPLED_WORDS:
            break
    return list(islice(words, _SAMPLED_WORDS))


def _read_sampled_chunks(content: IO[bytes]) -> Iterator[bytes]:
    """Yield the first few chunks of a file that are not plain ASCII."""
    non_ascii_chunks = (chunk for chunk in read_chunks(content) if not chunk.isascii())
    yield from islice(non_ascii_chunks, _SAMPLED_CHUNKS)


def _refuse_other_code_pages(content: IO[bytes], word_count: int) -> None:
    """Refuse a file whose words are plainly Cyrillic, Greek or Polish, and not Windows-1252.

    Args:
        content: The file's bytes.
        word_count: How many words that are not ASCII were sampled. It takes one odd word for every
            ten of those, so that a stray "x³y" does not refuse a Western file.
    """
    odd_words: set[bytes] = set()
    for chunk in _read_sampled_chunks(content):
        words = set(_WORD_OF_ANOTHER_CODE_PAGE.findall(chunk))
        odd_words.update(word for word in words if word.strip(_LETTERS_OF_TEST_DATA))
    if odd_words and len(odd_words) * 10 >= word_count:
        raise UnreadableFile(_UNKNOWN_ENCODING)


def _refuse_damaged_utf8(content: IO[bytes]) -> None:
    """Refuse a file that is partly UTF-8, which Windows-1252 would garble without an error."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    character_count = 0
    for chunk in read_chunks(content):
        well_formed = decoder.decode(chunk)
        character_count += len(well_formed)
        if not well_formed.isascii() and _WRITTEN_AS_UTF8.search(well_formed):
            raise UnreadableFile(_UNKNOWN_ENCODING)
    # A file that is ASCII but for half a UTF-8 character at its end was cut short in transfer.
    unfinished, _ = decoder.getstate()
    is_ascii_until_then = character_count + len(unfinished) == measure_size(content)
    if is_ascii_until_then and _CUT_UTF8_CHARACTER.match(unfinished):
        raise UnreadableFile(_UNKNOWN_ENCODING)
