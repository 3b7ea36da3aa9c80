"""Finds out whether, and by which settings, a run could read a column's texts as dates or times.

`evidence` feeds in the texts, and the run's own `read_column` judges them. A run reads the usual
forms by itself. For a few others, it needs a pattern in the column's `format`.

The values of a file with a schema, such as Parquet, are not otherwise read. `survey` asks here
whether a run could load their local times as a TIMESTAMP.
"""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.types.spark_types import TIMESTAMP, Type
from dkops_assets.formats.arrays import matches_whole
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field
from dkops_assets.formats.values.columns import TypedColumn, read_column
from dkops_assets.formats.values.model import DAY_FIRST, MONTH_FIRST, Convention, Misfit
from dkops_assets.formats.values.patterns import read_by_pattern
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.zones import find_zone

# No pattern letter reads a weekday's name, so each name is optional text.
_WEEKDAY = "['Mon']['Tue']['Wed']['Thu']['Fri']['Sat']['Sun']"
# The patterns that are tried on a text in no usual form. None may give a text two meanings: where
# the day and the month are both numbers, those who write so all use the same order.
_DATE_PATTERNS = (
    "yyyy-MMM-d",
    "yyyy/MMM/d",
    "yyyy MMM d",
    "MMM-d-yyyy",
    "MMM/d/yyyy",
    "d MMM, yyyy",
    "d. MMM yyyy",
    "d.MMM.yyyy",
    "ddMMMyyyy",
    "d. M. yyyy",
    "yyyy. M. d[.]",
    "yyyy年M月d日",
    f"{_WEEKDAY}, d MMM yyyy",
)
_TIME_PATTERNS = (
    "yyyyMMddHHmm[ss]",
    "yyyyMMdd'T'HHmmss[X]",
    "yyyyMMdd_HHmmss",
    "yyyyMMdd-HHmmss",
    "yyyyMMdd HHmmss",
    "yyyyMMdd-HH:mm:ss[.SSSSSS]",
    "yyyy-MM-dd-HH.mm.ss[.SSSSSS]",
    "yyyy-MM-dd HH.mm[.ss]",
    "yyyy-MM-dd_HH-mm-ss",
    "yyyy-MM-dd_HH:mm:ss",
    "yyyy:MM:dd HH:mm:ss",
    "d.M.yyyy H.mm[.ss]",
    "d. M. yyyy H:mm[:ss]",
    "yyyy年M月d日 H:mm[:ss]",
    "yyyy-MMM-d H:mm[:ss]",
    "dd/MMM/yyyy:HH:mm:ss[ Z]",
    "ddMMMyyyy:HH:mm:ss",
    f"{_WEEKDAY}, d MMM yyyy HH:mm[:ss] Z",
    f"{_WEEKDAY}, d MMM yyyy HH:mm[:ss] 'GMT'",
)
_ORDER_DEPENDENT = r"^[0-9]{1,2}[-/.][0-9]{1,2}[-/.]"  # the start of 01/02/2026
_FULL_YEAR = r"^[^:]*[0-9]{4}"  # Four digits after a colon are an offset or a fraction.
_UNLIKELY_YEAR = r"(?:0[1-9]|1[0-4]|2[2-8]|[3-8][0-9]|9[0-8])[0-9]{2}"
# Dates that are as likely to be ids, versions or part numbers.
_CODE_LIKE = "|".join(
    (
        r"[0-9]+(?:[-_ ][0-9]{6})?",  # 20260325 or 20260325-140000
        r"[0-9]{1,2}[-.][0-9]{1,2}[-.][0-9]{2}",  # 10.11.12 or 20-11-45
        r"[0-9]{4}\.(?:[0-9]\.[0-9]+|[0-9]+\.[0-9])",  # 2024.1.5
        rf"{_UNLIKELY_YEAR}[-/.][0-9]+[-/.][0-9]+",  # 4711-01-02
        rf"[0-9]+[-/.][0-9]+[-/.]{_UNLIKELY_YEAR}",
    )
)
_STRICT_SOURCE = Source()
_LENIENT_SOURCE = Source(clock_changes="earlier")


@dataclass
class TimeEvidence:
    """What the values of one column of one file have shown of being dates or times.

    Attributes:
        time_zone: The project's time zone.
        orders: The orders of day and month with which a run reads every value. Empty if the values
            are no dates.
        patterns: For each pattern that the column's `format` needs, the first value that needs it.
        has_time: Whether some date has a time of day.
        order_dependent: The first value that starts with day and month as numbers. A run does not
            read such a value in a column that has a `format`.
        ambiguous: The first value, such as 01/02/2026, that is another date in each order.
        short_year: The first value whose year has only two digits.
        clock_changes: For each order, the first local time that the clocks repeat or skip.
        code_like_lead: How many more of the values are as likely to be codes, than are not.
    """

    time_zone: str = "UTC"
    orders: set[str] = field(default_factory=lambda: {DAY_FIRST, MONTH_FIRST})
    patterns: dict[str, str] = field(default_factory=dict)
    has_time: bool = False
    order_dependent: str | None = None
    ambiguous: str | None = None
    short_year: str | None = None
    clock_changes: dict[str, str] = field(default_factory=dict)
    code_like_lead: int = 0

    def add_texts(self, texts: pa.Array) -> int:
        """Take note of some trimmed texts, and return how many in a row could still be dates."""
        if not self.orders:
            return 0
        # Trying one text first spares a column of words a pass over all of them.
        readable_count = self._narrow_orders(texts.slice(0, 1))
        if readable_count and len(texts) > 1:
            readable_count = self._narrow_orders(texts)
        if not self.orders:
            return readable_count

        if not self.has_time:
            has_colon = pc.any(pc.match_substring(texts, ":")).as_py()
            self.has_time = has_colon or not self.patterns.keys().isdisjoint(_TIME_PATTERNS)
        if not self.short_year:
            position = pc.index(pc.match_substring_regex(texts, _FULL_YEAR), False).as_py()
            self.short_year = texts[position].as_py() if position >= 0 else None
        code_like_count = matches_whole(texts, _CODE_LIKE).true_count
        self.code_like_lead += code_like_count - (len(texts) - code_like_count)
        return readable_count

    def _narrow_orders(self, texts: pa.Array) -> int:
        """Drop each order in which a run cannot read all texts, adding patterns where that helps.

        Returns:
            The most texts in a row that some order reads.
        """
        order_dependent = texts.filter(pc.match_substring_regex(texts, _ORDER_DEPENDENT))
        while True:
            columns = self._read_in_each_order(texts, does_order_matter=len(order_dependent) > 0)
            counts = {
                order: min(column.misfits, default=len(texts)) for order, column in columns.items()
            }
            readable_count = max(counts.values())
            if readable_count == len(texts) or not self._add_pattern(texts[readable_count].as_py()):
                break

        self.orders = {order for order, count in counts.items() if count == len(texts)}
        if len(order_dependent) and not self.patterns and not self.order_dependent:
            self.order_dependent = order_dependent[0].as_py()
        if len(self.orders) > 1 and not self.ambiguous:
            differs = pc.not_equal(columns[DAY_FIRST].values, columns[MONTH_FIRST].values)
            if differs.true_count:
                self.ambiguous = texts.filter(differs)[0].as_py()
        for order in self.orders - self.clock_changes.keys():
            self._find_clock_change(texts, order)
        return readable_count

    def _read_in_each_order(
        self, texts: pa.Array, does_order_matter: bool
    ) -> dict[str, TypedColumn]:
        """Return the texts as a run reads them in each remaining order, clock changes aside."""
        if not does_order_matter:
            return dict.fromkeys(self.orders, self._read(texts, DAY_FIRST, _LENIENT_SOURCE))
        return {order: self._read(texts, order, _LENIENT_SOURCE) for order in self.orders}

    def _find_clock_change(self, texts: pa.Array, order: str) -> None:
        """Note the first of some readable texts that a run refuses without `clock_changes`."""
        if not _may_change_clocks(self.time_zone):
            return
        misfits = self._read(texts, order, _STRICT_SOURCE).misfits
        if misfits:
            self.clock_changes[order] = misfits[min(misfits)]

    def _read(self, texts: pa.Array, order: str, source: Source) -> TypedColumn:
        """Convert texts as a run does for a TIMESTAMP column with the patterns found so far."""
        reader = ValueReader(source, self.time_zone, Convention(order=order), list(self.patterns))
        return read_column(Field(texts), TIMESTAMP, reader)

    def _add_pattern(self, text: str) -> bool:
        """Add a new pattern by which a run reads a text, and tell whether there is one."""
        for pattern in (*_DATE_PATTERNS, *_TIME_PATTERNS):
            if pattern not in self.patterns and _fits_pattern(text, pattern):
                self.patterns[pattern] = text
                return True
        return False


def keep_doubtful_times_local(
    types: dict[str, Type], file_format: FileFormat, content: IO[bytes], time_zone: str
) -> dict[str, Type]:
    """Return the file's own type for each column with a time that the clocks repeat or skip.

    That type has TIMESTAMP_NTZ for the local times, which every run can read.

    Args:
        types: The type that would otherwise be proposed for each of the file's columns.
        content: The file, unpacked.

    Raises:
        UnreadableFile: The file is damaged.
    """
    timed = {name: kind for name, kind in types.items() if kind.contains("TIMESTAMP")}
    if not timed or not _may_change_clocks(time_zone):
        return {}
    source = Source(format=file_format.name)
    plan = ReadingPlan(source, columns=(), expected=(), time_zone=time_zone)
    reader = ValueReader(source, time_zone)
    local_types = {}
    with TemporaryDirectory() as scratch:
        for batch in file_format.read(content, plan, Path(scratch), []):
            for name in timed.keys() & batch.fields.keys():
                field = batch.fields[name]
                has_local_times = field.kind.contains("TIMESTAMP_NTZ")
                if has_local_times and read_column(field, timed[name], reader).clock_changes:
                    local_types[name] = field.kind
    return local_types


def _may_change_clocks(time_zone: str) -> bool:
    """Tell whether a zone's offset is not always the same, as that of UTC is."""
    return find_zone(time_zone).utcoffset(None) is None


def _fits_pattern(text: str, pattern: str) -> bool:
    try:
        read_by_pattern(text, pattern, TIMESTAMP, find_zone("UTC"))
    except Misfit:
        return False
    return True
