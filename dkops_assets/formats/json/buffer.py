"""A window on a JSON file's text, which grows as far as the scanner needs to see.

It lets `scanner` go through a file of any size while holding little more than one record.
"""

import re
from collections.abc import Iterator

# So many characters are kept on either side of the position: ahead so that a short pattern is
# not cut off by the window's end, and behind to show a record's indentation.
MARGIN = 256
# Besides whitespace: commas, the byte order marks of joined files, and the record separator.
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff\x1e]*")


class TextBuffer:
    """The part of a text around a position that only moves forwards.

    Args:
        pieces: The whole text, in pieces.

    Attributes:
        text: The part that is held.
        position: The place in `text` up to which the text has been dealt with.
        is_complete: Whether `text` reaches the end of the file.
    """

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self.text = ""
        self.position = 0
        self.is_complete = False

    @property
    def size_ahead(self) -> int:
        """The number of characters that are held from the position on."""
        return len(self.text) - self.position

    def peek(self, size: int = 1) -> str:
        """Return the next characters, as far as they are held, without moving."""
        return self.text[self.position : self.position + size]

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Match a pattern at the position, without moving."""
        return pattern.match(self.text, self.position)

    def read_more(self) -> bool:
        """Double what is held ahead, and drop most of what is behind.

        This changes `text` and `position`, so offsets into the old text no longer hold.

        Returns:
            False if the end of the file had been reached already.
        """
        if self.is_complete:
            return False
        dropped = max(0, self.position - MARGIN)
        parts = [self.text[dropped:]]
        wanted = max(1, self.size_ahead)
        while wanted > 0:
            piece = next(self._pieces, None)
            if piece is None:
                self.is_complete = True
                break
            parts.append(piece)
            wanted -= len(piece)
        self.text = "".join(parts)
        self.position -= dropped
        return True

    def read_ahead(self, size: int) -> None:
        """Hold at least `size` characters from the position on, or all that the file has left."""
        while self.size_ahead < size and not self.is_complete:
            self.read_more()

    def skip_to_value(self) -> bool:
        """Advance past whitespace and commas. Return False if that reaches the end of the file."""
        while True:
            between = _BETWEEN_VALUES.match(self.text, self.position)
            assert between  # The pattern also matches nothing.
            self.position = between.end()
            if len(self.text) - self.position > MARGIN or not self.read_more():
                return self.position < len(self.text)

    def skip_past(self, boundary: re.Pattern[str]) -> None:
        """Advance past the next match of a boundary, or to the end of the file."""
        while True:
            match = boundary.search(self.text, self.position)
            if match:
                self.position = match.end()
                return
            # The last character may be the start of a match, so it is searched again.
            self.position = max(self.position, len(self.text) - 1)
            if not self.read_more():
                self.position = len(self.text)
                return

    def skip_rest(self) -> None:
        """Give up the rest of the file without reading it."""
        self.text = ""
        self.position = 0
        self.is_complete = True
