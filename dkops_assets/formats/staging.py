"""The one way from a file and its contract to typed Parquet. Bronze calls it on this machine, or on executors."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.background import results_in_order
from dkops_assets.formats.columns.conversion import Converter
from dkops_assets.formats.columns.path_values import captured_values, folder_values
from dkops_assets.formats.columns.survey import Decisions, Survey
from dkops_assets.formats.content.archives import Contents, unpacked
from dkops_assets.formats.content.streams import private_copy, size_of
from dkops_assets.formats.file_format import FileFormat, list_names
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.output import RowFile, StagedOutput
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.pulls.layout import PullLayout
from dkops_assets.formats.pulls.reader import read_pull
from dkops_assets.formats.records import Records, unreadable_records
from dkops_assets.formats.registry import FORMATS
from dkops_assets.formats.staged import FAULTS, StagedFile, StagedMember
from dkops_assets.graph.technical_columns import RESCUED

_PATH_MISMATCH = (
    "its path does not match source.columns_from_path. Rename it, or correct that pattern"
)


@dataclass
class _Pass:
    """What came of typing a file's records once."""

    decisions: list[tuple[set[str], Decisions]] = field(
        default_factory=list
    )  # that were used, by a batch's fields
    faulty: int = 0
    rescued: int = 0


class Stager:
    """Stages the files of a delivery in one folder:

        stager = Stager(plan, Path("staging"))
        with open("orders.csv", "rb") as stream:
            staged = stager.stage_file(0, "orders.csv", stream)
        stager.close()

    The folder then holds Parquet files with a row for each record, valid or not, as `staged` describes them.
    """

    def __init__(self, plan: ReadingPlan, folder: Path) -> None:
        self._plan = plan
        self._converter = Converter(plan)
        self._output = StagedOutput(folder)

    def stage_file(self, index: int, name: str, stream: IO[bytes]) -> StagedFile:
        """Stage one file, and return what it has shown. A file that cannot be read gives one invalid record.

        Args:
            index: The file's position in its delivery, which its rows carry.
            name: Its path below the source's. It may give columns, but the content alone decides how the file is read.
            stream: Its bytes, which are read once.
        """
        with private_copy(stream, self._output.folder) as (copy, digest):
            if self._plan.pull:
                return self._stage_pull(index, self._plan.pull, copy, digest)
            try:
                if captured_values(name, self._plan.source) is None:
                    raise UnreadableFile(_PATH_MISMATCH)
                with unpacked(copy, self._output.folder) as contents:
                    return self._stage_members(index, name, contents, digest)
            except UnreadableFile as error:
                return StagedFile(
                    digest, (self._stage_unreadable(index, 0, name, str(error)),), error=str(error)
                )

    def stage_records(
        self, index: int, position: int, read: Callable[[], Iterable[Records]], survey: Survey
    ) -> StagedMember:
        """Stage the records of one file, or of one member of an archive. `read` starts a pass over them.

        Each batch is typed by what the file has shown so far. That is nearly always what it shows in the end. If a
        later batch proves otherwise, as by the first date that has a day over 12, the file is typed once more.
        """
        with self._output.attempt() as rows:
            first = self._convert(_surveyed(read(), survey), survey, index, position, rows)
            final = first
            if any(survey.decide(names) != decisions for names, decisions in first.decisions):
                rows.discard()
                final = self._convert(read(), survey, index, position, rows)
        member = survey.summary()
        member.position, member.faulty, member.rescued = position, final.faulty, final.rescued
        return member

    def close(self) -> None:
        self._output.close()

    def _stage_pull(
        self, index: int, layout: PullLayout, content: IO[bytes], digest: str
    ) -> StagedFile:
        """Stage a part of a pull. No invalid record can stand in for it, as nobody could deliver it again."""
        read = partial(read_pull, content, layout, self._plan.source)
        try:
            member = self.stage_records(index, 0, read, Survey(self._plan, {}, {}, is_a_file=False))
        except UnreadableFile as error:
            return StagedFile(digest, (), error=str(error))
        return StagedFile(digest, (member,))

    def _stage_members(self, index: int, name: str, contents: Contents, digest: str) -> StagedFile:
        members, errors, notes = [], [], []
        if contents.skipped:
            notes.append(f"{list_names(contents.skipped)} in it: not read, because of the name.")
        for position, (member_name, content) in enumerate(contents):
            where = f"in {list_names([member_name])}, " if member_name else ""
            own_notes: list[str] = []
            try:
                members.append(self._stage_content(index, position, name, content, own_notes))
                notes += [f"{where}{note}" for note in dict.fromkeys(own_notes)]
            except UnreadableFile as error:
                errors.append(f"{where}{error}")
                members.append(self._stage_unreadable(index, position, name, errors[-1]))
        return StagedFile(digest, tuple(members), tuple(notes), errors[0] if errors else None)

    def _stage_content(
        self, index: int, position: int, name: str, content: IO[bytes], notes: list[str]
    ) -> StagedMember:
        if not size_of(content) and self._format.may_be_empty:
            return StagedMember(position)
        return self.stage_records(
            index, position, partial(self._format.read, content, notes), self._new_survey(name)
        )

    def _stage_unreadable(self, index: int, position: int, name: str, error: str) -> StagedMember:
        """Stage one invalid record in place of the content. The file's name stands in for its text."""
        record = unreadable_records(0, [name.encode(errors="backslashreplace").decode()], error)
        return self.stage_records(index, position, lambda: [record], self._new_survey(name))

    @cached_property
    def _format(self) -> FileFormat:
        return FORMATS[self._plan.source.format](self._plan, self._output.folder)

    def _new_survey(self, name: str) -> Survey:
        return Survey(
            self._plan, captured_values(name, self._plan.source) or {}, folder_values(name)
        )

    def _convert(
        self, batches: Iterable[Records], survey: Survey, index: int, position: int, rows: RowFile
    ) -> _Pass:
        """Type batches on several threads, and add them to `rows` in their order."""
        result = _Pass()

        def conversions() -> Iterator[Callable[[], pa.RecordBatch]]:
            for batch in batches:
                own = survey.own_fields(batch)
                decisions = survey.decide(own)
                if (set(own), decisions) not in result.decisions:
                    result.decisions.append((set(own), decisions))
                yield partial(self._converter.convert, batch, own, decisions, index, position)

        for staged in results_in_order(conversions()):
            rows.add(staged)
            result.faulty += staged.num_rows - staged[FAULTS].null_count
            if staged[RESCUED].null_count < staged.num_rows:
                result.rescued += pc.and_(
                    staged[RESCUED].is_valid(), staged[FAULTS].is_null()
                ).true_count
        return result


def _surveyed(batches: Iterable[Records], survey: Survey) -> Iterator[Records]:
    for batch in batches:
        survey.add(batch)
        yield batch
