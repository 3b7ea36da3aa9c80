"""Gives ordinary line ends to a mainframe's file, before anything else reads its lines.

Such a file ends its lines with EBCDIC's own character, or has no line ends at all, since its
records are all of one length. `FixedWidthFormat.decode` calls this.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from dkops_assets.contracts.models.reader_options import unescape_option
from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.lines import decode_line
from dkops_assets.formats.content.streams import measure_size, open_temporary
from dkops_assets.formats.limits import UnreadableFile

_NEXT_LINE = "\x85"  # the usual line end of EBCDIC


@contextmanager
def open_with_line_ends(
    decoded: AbstractContextManager[Text], source: Source, scratch: Path
) -> Iterator[Text]:
    """Open a decoded file, or a copy of it if it lacks the line ends that the readers know.

    Args:
        decoded: The file as text, not yet opened.
        source: The contract's source, for its options `recordLength` and `lineSep`.
        scratch: A folder for a large copy.

    Raises:
        UnreadableFile: The file is to be cut by `recordLength`, but has line ends too.
    """
    line_end = get_line_end(source)
    record_length = int(source.option("recordLength") or 0)
    with decoded as text:
        is_ebcdic = " ".encode(text.encoding) == b"\x40"
        usual_ends = ["\r", "\n", _NEXT_LINE] if is_ebcdic else ["\r", "\n"]
        line_ends = [line_end] if line_end else usual_ends
        if record_length and not _has_early_line_end(text, line_ends, record_length):
            pieces = _cut_into_records(text, record_length, line_end or "\n")
        elif is_ebcdic and not line_end:
            pieces = (piece.replace(_NEXT_LINE, "\n") for piece in text.pieces())
        else:
            yield text
            return
        with open_temporary(scratch, measure_size(text.stream)) as copy:
            for piece in pieces:
                copy.write(piece.encode(errors="surrogateescape"))
            yield replace(text, stream=copy, start=0)


def get_line_end(source: Source) -> str:
    """Return what the option `lineSep` says ends a line, or empty text for CR, LF and CRLF."""
    declared = unescape_option(source.option("lineSep") or "")
    return declared if declared.strip("\r\n") else ""


def _has_early_line_end(text: Text, line_ends: list[str], record_length: int) -> bool:
    """Tell whether a line ends within a file's first record, or directly after it."""
    # A character takes at most four bytes.
    head = decode_line(text.head(4 * (record_length + len(line_ends[0]))))
    return any(end in head[: record_length + len(end)] for end in line_ends)


def _cut_into_records(text: Text, record_length: int, line_end: str) -> Iterator[str]:
    """Yield a text in pieces, with a line end after every `record_length` characters.

    A short last record gets none, and so is seen to be cut off. A line end after the last record
    is dropped, and any other raises UnreadableFile.
    """
    missing_count = record_length  # the characters that the current record still lacks
    has_ended = False
    for whole_piece in text.pieces():
        piece = whole_piece.rstrip(f"\r\n{_NEXT_LINE}")
        if (has_ended and piece) or any(end in piece for end in ("\r", "\n", _NEXT_LINE)):
            raise UnreadableFile(
                f"the file has line ends, but its first line is longer than {record_length:,} "
                'characters. Correct or remove "recordLength" in source.options'
            )
        has_ended = has_ended or piece != whole_piece
        parts = []
        start = 0
        while len(piece) - start >= missing_count:
            parts.append(piece[start : start + missing_count])
            start += missing_count
            missing_count = record_length
        missing_count -= len(piece) - start
        yield line_end.join([*parts, piece[start:]])
