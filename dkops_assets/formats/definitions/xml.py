"""The format `xml`: one document a file, with its records at a path. See `formats.xml`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

from dkops_assets.formats.content.file_kinds import HTML_KIND, detect_text_kind
from dkops_assets.formats.file_format import TextFormat

if TYPE_CHECKING:
    from dkops_assets.contracts.models.source import Source
    from dkops_assets.formats.content.encoding import Text
    from dkops_assets.formats.plan import ReadingPlan
    from dkops_assets.formats.records import Records
    from dkops_assets.formats.samples import Sample

# As `source.records`, this has the records looked for in each file. Only `dkops diff` may use it,
# since a table's rows must not depend on a guess.
FIND_RECORDS = "*"
SKIP_ELEMENTS = "skipElements"  # the option that lists the elements which hold no records

# A declaration, a comment, a DOCTYPE, a tag with an attribute, an empty root, or a tag that is
# followed by another. A tab may not be all that is between the two, as in the header <DATE> <TIME>.
_STARTS_AS_XML = rb"\s*<(\?xml|!--|!DOCTYPE|[^\s<>]+(\s+[^\s<>=]+\s*=|\s*/>|\s*>(?!\t<)\s*<))"
# The DOCTYPE or the root of a web page, after any declaration and comments.
_STARTS_AS_HTML = rb"(?is)(?>\s+|<\?.*?\?>|<!--.*?-->)*+<(!doctype\s+)?html[\s>]"
_HAS_HTML_TAGS = rb"(?i)<(tr|td|title|meta|p|div|h1)[\s>]"
# One dot for the root, or names joined by dots.
_PATH = r"\.|[^\s./\\:@*<>\[\]]+(\.[^\s./\\:@*<>\[\]]+)*"
_HOW_TO_WRITE_A_PATH = (
    'Join their names with dots, without the root and without prefixes, as in "day.order".'
)


def list_skipped_paths(source: Source) -> list[str]:
    """Return the paths that the option `skipElements` lists, with commas between them."""
    paths = (source.option(SKIP_ELEMENTS) or "").split(",")
    return [path.strip() for path in paths if path.strip()]


class XmlFormat(TextFormat):
    name = "xml"
    title = "XML"
    suffixes = ("xml",)
    diff_suffixes = suffixes
    diff_settings: ClassVar[Mapping[str, str]] = {"records": FIND_RECORDS}
    source_keys = ("records", "null_values")
    options = ("encoding", "charset", SKIP_ELEMENTS)
    locating_key = "records"
    has_only_text = True
    has_elements = True
    has_fixed_fields = False

    def find_mistakes(self, source: Source) -> Iterator[str]:
        """Yield a message for each wrong option, and for a `records` that is no path."""
        options = {key: value for key, value in source.options.items() if key.lower() != "rowtag"}
        if len(options) < len(source.options):
            yield (
                "source.options.rowTag: is not supported. "
                'Set source.records to the element\'s path below the root, such as "day.order".'
            )
        yield from super().find_mistakes(source.model_copy(update={"options": options}))
        path = source.records
        if path and "${" not in path and not re.fullmatch(_PATH, path):
            yield (
                f'source.records: "{path}" is not a path of elements. {_HOW_TO_WRITE_A_PATH} '
                'Write "." if each file is one record.'
            )
        for skipped in list_skipped_paths(source):
            if "${" not in skipped and not re.fullmatch(_PATH, skipped):
                yield (
                    f'source.options.{SKIP_ELEMENTS}: "{skipped}" is not a path of elements. '
                    f"{_HOW_TO_WRITE_A_PATH} Put commas between paths."
                )

    def recognises(self, head: bytes) -> bool:
        """Tell whether a text starts as XML does, and is not a web page or a piece of one."""
        if not re.match(_STARTS_AS_XML, head) or self.describe_other_kind(head):
            return False
        return not (detect_text_kind(head) == HTML_KIND and re.search(_HAS_HTML_TAGS, head))

    def describe_other_kind(self, head: bytes) -> str | None:
        """Return what a text is, such as "an HTML page", if its start is plainly not XML."""
        if re.match(_STARTS_AS_HTML, head):
            return HTML_KIND
        if not head.strip() or head.lstrip().startswith(b"<"):
            return None
        return detect_text_kind(head) or "CSV or other text"

    def read_text(self, text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
        """Yield an XML file's records in batches, and add warnings about it to `notes`."""
        from dkops_assets.formats.xml.reader import read_xml

        return read_xml(text, plan, notes)

    def sample(self, text: Text, location: Source | None) -> Sample | None:
        """Return an XML file's records and their path for `dkops infer`, or None if it is empty."""
        from dkops_assets.formats.xml.reader import sample_xml

        return sample_xml(text, location)
