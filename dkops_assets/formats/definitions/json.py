"""The format `json`: JSON lines, arrays or whole documents. `formats.json` has its reader."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

from dkops_assets.formats.content.file_kinds import JSON_KIND, detect_text_kind
from dkops_assets.formats.file_format import TextFormat

if TYPE_CHECKING:
    from dkops_assets.contracts.models.source import Source
    from dkops_assets.formats.content.encoding import Text
    from dkops_assets.formats.plan import ReadingPlan
    from dkops_assets.formats.records import Records
    from dkops_assets.formats.samples import Sample

# \x1e is the record separator that JSON text sequences put before each record.
_STARTS_WITH_RECORDS = rb"[\s\x1e]*(\{|\[\s*[{\]])"
# Any line that starts with [ or {. A text that has one may be JSON with a broken first record.
_LINE_STARTS_WITH_BRACKET = rb"(?m)^[\s\x1e]*[\[{]"


class JsonFormat(TextFormat):
    name = "json"
    title = "JSON"
    suffixes = ("json", "jsonl", "ndjson")
    diff_suffixes = suffixes
    source_keys = ("records", "null_values", "trailer")
    options = ("encoding", "charset", "lineSep", "multiLine")
    locating_key = "records"
    has_json_types = True
    has_fixed_fields = False
    auto_loader_options: ClassVar[Mapping[str, str]] = {}

    def takes_option(self, option: str) -> bool:
        """Tell whether JSON honours an option. Spark's `allow...` options relax its syntax."""
        return option.lower().startswith("allow") or super().takes_option(option)

    def recognises(self, head: bytes) -> bool:
        """Tell whether a text starts with an object, or with an array of objects."""
        return re.match(_STARTS_WITH_RECORDS, head) is not None

    def describe_other_kind(self, head: bytes) -> str | None:
        """Return what a text is, such as "an HTML page", if its start is plainly not JSON."""
        kind = detect_text_kind(head)
        if kind == JSON_KIND:
            return None
        if not kind and head.strip() and not re.search(_LINE_STARTS_WITH_BRACKET, head):
            return "CSV or other text"
        return kind

    def read_text(self, text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
        """Yield a JSON file's records in batches."""
        from dkops_assets.formats.json.reader import read_json

        return read_json(text, plan)

    def sample(self, text: Text, location: Source | None) -> Sample:
        """Return a JSON file's records for `dkops infer`, and the array that wraps them if any."""
        from dkops_assets.formats.json.reader import sample_json

        return sample_json(text, location)
