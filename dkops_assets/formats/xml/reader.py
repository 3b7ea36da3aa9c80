"""Reads an XML file's records, for a run or for `dkops infer`. `XmlFormat` calls it.

Each record becomes the text of a JSON object, which the reader of JSON then parses into fields.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import islice

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.definitions.xml import FIND_RECORDS, SKIP_ELEMENTS, list_skipped_paths
from dkops_assets.formats.json.decoding import TOO_DEEP, is_too_deep
from dkops_assets.formats.json.reader import parse_in_batches
from dkops_assets.formats.limits import UnreadableFile, list_paths
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Records
from dkops_assets.formats.samples import JsonSample
from dkops_assets.formats.xml.document import Document
from dkops_assets.formats.xml.names import RecordKeys
from dkops_assets.formats.xml.outline import find_records_path
from dkops_assets.formats.xml.record_search import RecordSearch

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))
_RECORDS_SEARCHED_FOR_CLASHES = 10_000
_LONGEST_PATH_SHOWN = 100


def read_xml(text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
    """Yield the records of a decoded XML file in batches, and add warnings about it to `notes`."""
    path = plan.source.records
    if path == FIND_RECORDS:
        path = find_records_path(text)
    search = RecordSearch(path, RecordKeys(plan.expected), list_skipped_paths(plan.source))
    records = ((record, None) for record in _write_records(text, search, path))
    yield from parse_in_batches(records, 0, plan)
    # `dkops diff` has no contract in which to settle the doubt.
    if search.outside.strays and plan.source.records != FIND_RECORDS:
        raise UnreadableFile(
            f'the file seems to have records that are not at "{path}", and would be lost. '
            f"Correct source.records, or mend the file. If they are not this table's, "
            f"{_advise_skipping(search.outside.strays)}"
        )
    notes += search.list_notes()


def sample_xml(text: Text, location: Source | None) -> JsonSample | None:
    """Return the records of an XML file that has no contract, or None if its root is empty.

    Args:
        text: The decoded file.
        location: A source whose `records` is the records' path. Without one, it is looked for.
    """
    path = location.records if location else None
    path = path or find_records_path(text)
    if not path:
        return None
    # The proposed contract will declare the qualified names, such as "@id", that some records
    # need. A run then uses them in all records, and so must the sample.
    first_keys = RecordKeys(())
    first_records = RecordSearch(path, first_keys).read_records(Document(text))
    for _ in islice(first_records, _RECORDS_SEARCHED_FOR_CLASHES):
        pass
    search = RecordSearch(path, RecordKeys((), always_qualified=first_keys.qualified))
    records = (
        (record, TOO_DEEP if is_too_deep(record) else None)
        for record in _write_records(text, search, path)
    )
    return JsonSample(records, location={"records": path})


def _write_records(text: Text, search: RecordSearch, path: str | None) -> Iterator[str]:
    """Yield each record as JSON. Raise UnreadableFile if `path` seems to have missed them all."""
    yield from map(_ENCODER.encode, search.read_records(Document(text)))
    if not search.has_missed_records:
        return
    message = f'the file has no element at "{path}" below its root, but has others. '
    likely_path = find_records_path(text)
    if likely_path and likely_path != path:
        message += f'Its records may be at "{likely_path[:_LONGEST_PATH_SHOWN]}". '
    raise UnreadableFile(
        f"{message}Correct source.records, or mend the file. If it rightly has no records, "
        f"{_advise_skipping(search.outside.unexplained)}"
    )


def _advise_skipping(paths: Iterable[str]) -> str:
    """Return the end of a message, which says how to leave out the elements at these paths."""
    return f'add "{list_paths(list(paths))}" to "{SKIP_ELEMENTS}" in source.options'
