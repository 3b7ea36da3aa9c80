"""The format `csv`: text with any separator. `formats.csv` has its reader."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

from dkops_assets.formats.file_format import TextFormat

if TYPE_CHECKING:
    from dkops_assets.contracts.models.source import Source
    from dkops_assets.formats.content.encoding import Text
    from dkops_assets.formats.plan import ReadingPlan
    from dkops_assets.formats.records import Records
    from dkops_assets.formats.samples import Sample


class CsvFormat(TextFormat):
    name = "csv"
    title = "CSV"
    suffixes = ("csv", "tsv", "psv", "txt", "dat")
    diff_suffixes = ("csv", "tsv", "txt")
    source_keys = ("null_values", "trailer")
    options = (
        "sep",
        "delimiter",
        "quote",
        "escape",
        "comment",
        "emptyValue",
        "nullValue",
        "ignoreLeadingWhiteSpace",
        "ignoreTrailingWhiteSpace",
        "header",
        "skipRows",
        "encoding",
        "charset",
        "lineSep",
        "multiLine",
    )
    has_only_text = True
    may_end_with_totals = True
    auto_loader_options: ClassVar[Mapping[str, str]] = {
        "header": "true",
        "escape": '"',
        "multiLine": "true",
    }

    def may_have_decimal_commas(self, source: Source) -> bool:
        """Tell whether the separator may be a semicolon, which goes with decimal commas."""
        return source.option("sep", "delimiter") in (None, ";")

    def read_text(self, text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
        """Yield a CSV file's records in batches, and add warnings about it to `notes`."""
        from dkops_assets.formats.csv.reader import read_csv

        return read_csv(text, plan, notes)

    def sample(self, text: Text, location: Source | None) -> Sample | None:
        """Return a CSV file's rows and options for `dkops infer`, or None if it has no rows."""
        from dkops_assets.formats.csv.reader import sample_csv

        return sample_csv(text)
