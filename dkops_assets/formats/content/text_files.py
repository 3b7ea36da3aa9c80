"""Opens a CSV or JSON file as text, or says what it is instead."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.content.encoding import Text, decoded
from dkops_assets.formats.content.streams import binary_kind, head_of, text_kind, wrong_kind


@contextmanager
def opened_text(content: IO[bytes], source: Source, directory: Path | None) -> Iterator[Text]:
    if kind := binary_kind(head_of(content)):
        raise wrong_kind(kind, source.format)
    with decoded(content, source.option("encoding", "charset"), directory) as text:
        head = text.head(2**16)
        kind = text_kind(head)
        if (
            source.format == "json"
            and not kind
            and head.strip()
            and not re.search(rb"(?m)^[\s\x1e]*[\[{]", head)
        ):
            kind = "CSV or other text"
        if kind and kind.lower() != source.format:
            raise wrong_kind(kind, source.format)
        yield text
