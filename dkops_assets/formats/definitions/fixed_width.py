"""The format `fixed_width`: text with each column in a set place. See `formats.fixed_width`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dkops_assets.formats.file_format import TextFormat
from dkops_assets.formats.limits import MAX_RECORD_SIZE

if TYPE_CHECKING:
    from dkops_assets.contracts.models.source import Source
    from dkops_assets.formats.content.encoding import Text
    from dkops_assets.formats.plan import ReadingPlan
    from dkops_assets.formats.records import Records
    from dkops_assets.formats.samples import Sample

# The options that count characters, in lower case, each with its highest value.
_HIGHEST_COUNTS = {"tabsize": 16, "recordlength": MAX_RECORD_SIZE}


class FixedWidthFormat(TextFormat):
    name = "fixed_width"
    title = "fixed-width text"
    suffixes = ("txt", "dat", "prn", "fwf")
    source_keys = ("null_values", "trailer")
    options = (
        "comment",
        "nullValue",
        "header",
        "skipRows",
        "encoding",
        "charset",
        "lineSep",
        "tabSize",
        "recordLength",
    )
    has_only_text = True
    may_end_with_totals = True

    def find_mistakes(self, source: Source) -> Iterator[str]:
        """Yield a message for each wrong option. `graph.checks.positions` checks the columns."""
        yield from super().find_mistakes(source)
        for key, value in source.options.items():
            highest = _HIGHEST_COUNTS.get(key.lower())
            if not highest or "${" in value:
                continue
            if not re.fullmatch(r"[1-9][0-9]{0,8}", value) or int(value) > highest:
                yield (
                    f"source.options.{key}: must be a whole number from 1 to {highest:,}, "
                    f'not "{value}".'
                )

    def decode(
        self, content: IO[bytes], plan: ReadingPlan, scratch: Path
    ) -> AbstractContextManager[Text]:
        """Open a file as text with ordinary line ends, even if it has none or EBCDIC's."""
        from dkops_assets.formats.fixed_width.line_ends import open_with_line_ends

        return open_with_line_ends(super().decode(content, plan, scratch), plan.source, scratch)

    def read_text(self, text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
        """Yield a file's records in batches, and add warnings about it to `notes`."""
        from dkops_assets.formats.fixed_width.reader import read_fixed_width

        return read_fixed_width(text, plan, notes)

    def sample(self, text: Text, location: Source | None) -> Sample | None:
        """Return None: only a contract can say where the columns of such a file are."""
        return None
