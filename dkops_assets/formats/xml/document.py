"""Parses an XML file piece by piece into a tree, with expat. Nothing is fetched or expanded.

Expat calls ElementTree's builder directly, so no Python runs for an element. The caller keeps the
tree small by deleting what it has read. The *open edge* of the tree is its last child, that
child's last child, and so on. Only the elements on that edge can still grow.
"""

import re
from collections import Counter
from functools import partial
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.encoding_guess import NAME_THE_ENCODING
from dkops_assets.formats.limits import MAX_RECORD_SIZE, UnreadableFile
from dkops_assets.formats.xml.names import NAME_SEPARATOR

MAX_DEPTH = 200  # of elements below the root
MAX_ELEMENTS = 500_000  # in a record, each of which takes up to 400 bytes of memory
MAX_NAMES = 100_000  # different ones in a file, since expat keeps each until the end
_MAX_NAMES_LENGTH = 2**24  # characters of all those names together
# Expat copies a namespace into every name in it, and a DTD's default attributes into every element
# of their kind. Without these two limits, a small file could expand almost without end.
_MAX_NAMESPACE_LENGTH = 1000
_MAX_DEFAULTS_LENGTH = 200

_LOOK_DEEPER = "If it holds the real records, set source.records to their path"

_PIECE_SIZE = 2**16
_LARGEST_PIECE_SIZE = 2**20
# Group 1 is the start of a file up to the root's name in its DOCTYPE, with any declaration and
# comments before that. Group 2 is the address of an external DTD, as in ` SYSTEM "orders.dtd"`.
_EXTERNAL_DTD = re.compile(
    rb"((?>\s+|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE\s++[^\s\[>]++)"
    rb"""(\s+(?:SYSTEM|PUBLIC)(?:\s*(?:"[^"]*"|'[^']*')){1,2})""",
    re.DOTALL,
)
# The errors that expat gives when the text ends too early.
_CUT_SHORT = (
    expat.errors.XML_ERROR_NO_ELEMENTS,
    expat.errors.XML_ERROR_UNCLOSED_TOKEN,
    expat.errors.XML_ERROR_PARTIAL_CHAR,
    expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
)


class Document:
    """An XML file that is being parsed.

        document = Document(text)
        while not document.is_complete:
            document.parse_piece()

    Attributes:
        is_complete: Whether the whole file has been parsed, and was well formed.
        bytes_parsed: How much of the file has been parsed.

    Raises:
        UnreadableFile: The file has bytes that are not in its encoding.
    """

    def __init__(self, text: Text) -> None:
        if text.damaged:
            raise UnreadableFile(f"the file has bytes that are not UTF-8. {NAME_THE_ENCODING}")
        self.is_complete = False
        self.bytes_parsed = 0
        self._text = text
        self._blank_lines = 0  # before the first tag
        self._names: dict[str, str] = {}  # Expat's wrapper adds each name that it meets.
        self._names_checked = 0
        self._unfinished: Element | None = None
        self._unfinished_since = 0

        builder = TreeBuilder()
        # The builder gives its tree only at the end, so the root is put inside an element of ours.
        self._holder = builder.start("", {})
        # `text` is UTF-8 by now, whatever encoding the file declares.
        self._parser = expat.ParserCreate("utf-8", NAME_SEPARATOR, self._names)
        self._parser.namespace_prefixes = True
        self._parser.buffer_text = True
        self._parser.StartElementHandler = builder.start
        self._parser.EndElementHandler = builder.end
        self._parser.CharacterDataHandler = builder.data
        self._parser.StartNamespaceDeclHandler = _check_namespace
        self._parser.AttlistDeclHandler = partial(_check_declared_attribute, Counter())
        self._parser.EntityDeclHandler = _refuse_entities
        self._parser.SkippedEntityHandler = _refuse_entities
        self._parser.NotStandaloneHandler = _refuse_entities

    @property
    def root(self) -> Element | None:
        """The root element with what has been parsed of it, or None if it has not started."""
        if not len(self._holder):
            return None
        return self._holder[0]

    def parse_piece(self) -> None:
        """Add the next piece of the file to the tree, or set `is_complete` at the file's end.

        Raises:
            UnreadableFile: The file is not well formed, has entities, or exceeds a limit.
        """
        # Expat scans an unfinished tag or comment anew for each piece. Larger pieces bound that.
        unfinished_size = self.bytes_parsed - self._unfinished_since
        size = min(max(_PIECE_SIZE, unfinished_size // 4), _LARGEST_PIECE_SIZE)
        self._text.stream.seek(self._text.start + self.bytes_parsed)
        piece = self._text.stream.read(size)
        is_first = not self.bytes_parsed
        is_last = len(piece) < size
        self.bytes_parsed += len(piece)
        if is_first:
            piece = self._prepare_start(piece)
        is_blank_file = is_first and is_last and not piece
        if not is_blank_file:
            self._parse(piece, is_last)
        self._check_names()
        self.is_complete = is_last

    def check_growth(self, open_record: Element | None) -> None:
        """Raise UnreadableFile if the tree is too deep, or one part of it has grown too long.

        Args:
            open_record: The record on the open edge, if there is one. Else the part that is
                measured is the last element, with any text and comments after it.
        """
        last = self._holder
        depth = -1
        while len(last):
            last = last[-1]
            depth += 1
            if depth > MAX_DEPTH:
                raise too_deep_error()
        unfinished = last if open_record is None else open_record
        if unfinished is not self._unfinished:
            self._unfinished = unfinished
            self._unfinished_since = self.bytes_parsed
        size = self.bytes_parsed - self._unfinished_since
        # Counting takes time, so it waits until the record is long enough to have too many.
        if size > MAX_ELEMENTS * len("<a/>") and len(list(unfinished.iter())) > MAX_ELEMENTS:
            raise UnreadableFile(f"a record has over {MAX_ELEMENTS:,} elements. {_LOOK_DEEPER}")
        if size > MAX_RECORD_SIZE:
            raise UnreadableFile(
                f"a record, text or comment is longer than the limit of {MAX_RECORD_SIZE // 2**20} "
                f"MiB. {_LOOK_DEEPER}"
            )

    def _prepare_start(self, piece: bytes) -> bytes:
        """Return the file's first piece without leading white space and an external DTD's address.

        Templates often leave a blank line before the declaration, which XML forbids. The DTD is
        never read. If expat knew of one, it would drop an undefined entity from an attribute's
        value in silence, where it now reports an error.
        """
        content = piece.lstrip()
        self._blank_lines = piece.count(b"\n", 0, len(piece) - len(content))
        doctype = _EXTERNAL_DTD.match(content)
        if not doctype:
            return content
        line_breaks = b"\n" * doctype[2].count(b"\n")
        return doctype[1] + line_breaks + content[doctype.end() :]

    def _parse(self, piece: bytes, is_last: bool) -> None:
        """Give a piece to expat. Raise UnreadableFile, with the line, if expat finds an error."""
        try:
            self._parser.Parse(piece, is_last)
        except expat.ExpatError as error:
            cause = expat.errors.messages[error.code]
            if cause in _CUT_SHORT:
                raise UnreadableFile(
                    "the file ends before its XML does, so it was probably cut short. "
                    "Deliver it again"
                ) from error
            raise UnreadableFile(
                f"the file is not valid XML at line {error.lineno + self._blank_lines}, "
                f"column {error.offset + 1}: {cause}. Mend the file"
            ) from error

    def _check_names(self) -> None:
        """Raise UnreadableFile if the file has more different names than memory should hold."""
        if len(self._names) == self._names_checked:
            return
        self._names_checked = len(self._names)
        # The default namespace's prefix is None.
        length = sum(len(name or "") for name in self._names)
        if len(self._names) > MAX_NAMES or length > _MAX_NAMES_LENGTH:
            raise UnreadableFile(
                f"the file has over {MAX_NAMES:,} different names, or over "
                f"{_MAX_NAMES_LENGTH // 2**20} MiB of them. Put names that are data in attributes"
            )


def too_deep_error() -> UnreadableFile:
    """Return the error for a file whose elements nest deeper than MAX_DEPTH."""
    return UnreadableFile(
        f"the file's elements are nested more than {MAX_DEPTH} levels deep. Mend the file"
    )


def _check_namespace(prefix: str | None, namespace: str | None) -> None:
    """Raise UnreadableFile for a namespace that is too long to be a real one."""
    if len(namespace or "") > _MAX_NAMESPACE_LENGTH:
        raise UnreadableFile(
            f"the file has a namespace of over {_MAX_NAMESPACE_LENGTH:,} characters. Mend the file"
        )


def _check_declared_attribute(
    lengths: Counter[str], element: str, name: str, kind: str, default: str | None, is_required: int
) -> None:
    """Raise UnreadableFile if a DTD adds too much to every element of one kind.

    `lengths` has the characters added so far, by element. Expat passes the other arguments.
    """
    # Expat also spends time on an attribute that has no default, so that counts as 1.
    lengths[element] += 1 if default is None else len(name) + len(default)
    if lengths[element] > _MAX_DEFAULTS_LENGTH:
        raise UnreadableFile(
            f"the file's DTD gives an element over {_MAX_DEFAULTS_LENGTH} characters of "
            "default attributes. Deliver it without the DTD"
        )


def _refuse_entities(*details: object) -> NoReturn:
    """Stop the parser as soon as a DTD declares an entity, or refers to one."""
    raise UnreadableFile(
        "the file's DTD has entities, which are never expanded or fetched. "
        "Deliver it with their text written out"
    )
