"""The one way from a file and its contract to typed Parquet.

Bronze calls `Stager` on this machine, or on Spark's executors. A member is one data file in an
archive. A file that is no archive is its own only member.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.background import results_in_order
from dkops_assets.formats.columns.conversion import Converter
from dkops_assets.formats.columns.member_columns import (
    MemberFields,
    list_staged_fields,
    require_one_table,
)
from dkops_assets.formats.columns.path_values import capture_path_values, parse_folder_values
from dkops_assets.formats.columns.survey import Decisions, Survey
from dkops_assets.formats.content.archives import Contents, open_unpacked
from dkops_assets.formats.content.streams import measure_size, private_copy
from dkops_assets.formats.file_format import TextFormat
from dkops_assets.formats.limits import UnreadableFile, UnrecognisedColumns, list_names
from dkops_assets.formats.output import RowFile, StagedOutput
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.pulls.layout import PullLayout
from dkops_assets.formats.pulls.reader import read_pull
from dkops_assets.formats.records import Records, build_unreadable_records
from dkops_assets.formats.registry import FORMATS
from dkops_assets.formats.staged import FAULTS, StagedFile, StagedMember
from dkops_assets.formats.totals.totals_row import ReadBatches, TotalsFilter
from dkops_assets.formats.totals.trailer import TrailerCheck, cut_trailer
from dkops_assets.graph.technical_columns import RESCUED

_PATH_MISMATCH = (
    "its path does not match source.columns_from_path. Rename it, or correct that pattern"
)


@dataclass(frozen=True)
class _Origin:
    """Where some records come from.

    Attributes:
        file_index: The file's position in its delivery.
        file_name: The file's path below the source's.
        member_position: The member's position in its archive.
    """

    file_index: int
    file_name: str
    member_position: int = 0


@dataclass
class _PassResult:
    """What came of typing a member's records once.

    Attributes:
        decisions_used: Each set of field names that a batch had, with how that batch was read.
        faulty: How many records break a rule.
        rescued: How many break none, and have rescued data.
    """

    decisions_used: list[tuple[set[str], Decisions]] = field(default_factory=list)
    faulty: int = 0
    rescued: int = 0


class Stager:
    """Stages the files of a delivery in one folder.

        stager = Stager(plan, Path("staging"))
        with open("orders.csv", "rb") as stream:
            staged = stager.stage_file(0, "orders.csv", stream)
        stager.close()

    The folder then holds Parquet files with a row for each record, valid or not. `formats.staged`
    describes their columns.
    """

    def __init__(self, plan: ReadingPlan, folder: Path) -> None:
        self._plan = plan
        self._converter = Converter(plan)
        self._output = StagedOutput(folder)

    def stage_file(self, index: int, name: str, stream: IO[bytes]) -> StagedFile:
        """Stage one file, and return what it has shown.

        A file that cannot be read raises nothing. It gives one invalid record, and an `error`.

        Args:
            index: The file's position in its delivery, which its rows carry.
            name: Its path below the source's. The path may fill columns, but only the content
                decides how the file is read.
            stream: Its bytes, which are read once.
        """
        origin = _Origin(index, name)
        with private_copy(stream, self._output.folder) as (copy, digest):
            # A pull is no sender's file, but Parquet in which Spark hands over a stream's rows.
            if self._plan.pull:
                return self._stage_pull(origin, self._plan.pull, copy, digest)
            try:
                # None means that the path does not match the pattern in `source.columns_from_path`.
                if capture_path_values(name, self._plan.source) is None:
                    raise UnreadableFile(_PATH_MISMATCH)
                with (
                    open_unpacked(copy, self._output.folder, self._plan.source.members) as contents,
                    self._output.all_or_nothing(),
                ):
                    return self._stage_members(origin, contents, digest)
            except UnreadableFile as error:
                stand_in = self._stage_unreadable(origin, str(error))
                return StagedFile(digest, (stand_in,), error=str(error))

    def close(self) -> None:
        """Finish the Parquet files. The folder is complete only after this."""
        self._output.close()
        # Arrow keeps the memory that typing has freed. The write that follows runs on other
        # threads, which would not reuse it, so it would add to the peak.
        pa.default_memory_pool().release_unused()

    def _stage_pull(
        self, origin: _Origin, layout: PullLayout, content: IO[bytes], digest: str
    ) -> StagedFile:
        """Stage a file of rows that Spark has read from a stream.

        If it cannot be read, no invalid record stands in for it, as nobody could deliver it again.
        """
        read_batches = partial(read_pull, content, layout, self._plan.source)
        survey = Survey(self._plan, captured={}, in_folders={}, is_a_file=False)
        try:
            member = self._stage_records(origin, read_batches, survey)
        except UnreadableFile as error:
            return StagedFile(digest, (), error=str(error))
        return StagedFile(digest, (member,))

    def _stage_members(self, file: _Origin, contents: Contents, digest: str) -> StagedFile:
        """Stage each member of a file. One that cannot be read costs only itself.

        Such a member is staged as one invalid record, and the first such error becomes the file's
        `error`. `digest` is the hash of the file's bytes, which is only passed on.

        Raises:
            UnreadableFile: The members have different columns, so they are not one table.
        """
        source = self._plan.source
        members = []
        fields = []
        errors = []
        notes = []
        if contents.skipped:
            notes.append(f"{list_names(contents.skipped)} in it: not read, because of the name.")
        for position, (member_name, content) in enumerate(contents):
            origin = replace(file, member_position=position)
            prefix = f"in {list_names([member_name])}, " if member_name else ""
            member_notes: list[str] = []
            try:
                members.append(self._stage_member(origin, content, member_notes))
            except UnreadableFile as error:
                errors.append(f"{prefix}{error}")
                members.append(self._stage_unreadable(origin, errors[-1]))
                is_unrecognised = isinstance(error, UnrecognisedColumns)
                fields.append(MemberFields(member_name, 0, {}, is_unrecognised))
            else:
                fields.append(list_staged_fields(member_name, members[-1], source.has_fixed_fields))
                # A member that was read twice has given each note twice.
                notes += [f"{prefix}{note}" for note in dict.fromkeys(member_notes)]
        require_one_table(
            fields,
            self._plan.expected,
            has_fixed_fields=source.has_fixed_fields,
            are_chosen=bool(source.members),
            hides_names=self._plan.hides_records,
        )
        first_error = errors[0] if errors else None
        return StagedFile(digest, tuple(members), tuple(notes), first_error)

    def _stage_member(self, origin: _Origin, content: IO[bytes], notes: list[str]) -> StagedMember:
        """Read one member in the source's format and stage its records, adding to `notes`."""
        file_format = FORMATS[self._plan.source.format]
        plan = self._plan
        if plan.source.trailer is not None and isinstance(file_format, TextFormat):
            with file_format.decode(content, plan, self._output.folder) as text:
                figures = cut_trailer(text, plan)
                read_rows = partial(file_format.read_decoded, text, plan)
                return self._stage_rows(origin, read_rows, notes, figures)
        if not measure_size(content) and file_format.may_be_empty:
            return StagedMember(origin.member_position)
        read_rows = partial(file_format.read, content, plan, self._output.folder)
        return self._stage_rows(origin, read_rows, notes, trailer_figures={})

    def _stage_rows(
        self,
        origin: _Origin,
        read_rows: ReadBatches,
        notes: list[str],
        trailer_figures: Mapping[str, str],
    ) -> StagedMember:
        """Stage the rows that a format's reader gives, except a last row of totals."""
        if FORMATS[self._plan.source.format].may_end_with_totals and not self._plan.keeps_totals:
            read_rows = TotalsFilter(read_rows, self._plan).read
        survey = self._start_survey(origin)
        return self._stage_records(origin, partial(read_rows, notes), survey, trailer_figures)

    def _stage_unreadable(self, origin: _Origin, error: str) -> StagedMember:
        """Stage one invalid record in place of a file or member. Its text is the file's name."""
        printable_name = origin.file_name.encode(errors="backslashreplace").decode()
        batch = build_unreadable_records(0, [printable_name], error)
        return self._stage_records(origin, lambda: [batch], self._start_survey(origin))

    def _start_survey(self, origin: _Origin) -> Survey:
        """Return an empty survey for one member, which knows the values that its path gives.

        A survey gathers what only the whole member can decide: which field fills which column, the
        decimal mark, and the order of day and month.
        """
        captured = capture_path_values(origin.file_name, self._plan.source) or {}
        return Survey(self._plan, captured, parse_folder_values(origin.file_name))

    def _stage_records(
        self,
        origin: _Origin,
        read_batches: Callable[[], Iterable[Records]],
        survey: Survey,
        trailer_figures: Mapping[str, str] | None = None,
    ) -> StagedMember:
        """Type and write the records of one member, and return what they have shown.

        Each batch is typed by what the member has shown so far. That is nearly always what it
        shows in the end. If a later batch proves otherwise, as by the first date that has a day
        over 12, the member is read and typed once more.

        Args:
            origin: The file and the member.
            read_batches: A function that starts a pass over the records.
            survey: An empty survey, which gathers what the records show.
            trailer_figures: What the member's trailer states, if it has one.

        Raises:
            UnreadableFile: The records cannot be trusted, or do not agree with the trailer.
        """
        with self._output.attempt() as rows:
            trailer = TrailerCheck(trailer_figures or {}, self._plan)
            batches = _add_to_survey(read_batches(), survey)
            result = self._write_pass(batches, survey, trailer, origin, rows)
            if any(survey.decide(names) != used for names, used in result.decisions_used):
                rows.discard()
                trailer = TrailerCheck(trailer_figures or {}, self._plan)
                result = self._write_pass(read_batches(), survey, trailer, origin, rows)
            trailer.verify()
        member = survey.summarise()
        member.position = origin.member_position
        member.faulty = result.faulty
        member.rescued = result.rescued
        return member

    def _write_pass(
        self,
        batches: Iterable[Records],
        survey: Survey,
        trailer: TrailerCheck,
        origin: _Origin,
        rows: RowFile,
    ) -> _PassResult:
        """Type a member's batches on several threads, and add them to `rows` in their order.

        The result counts the faulty and the rescued records. It also lists the survey's decisions
        that were used, so that the caller can tell whether a second pass is needed. Each batch is
        also added to `trailer`.
        """
        result = _PassResult()

        def plan_conversions() -> Iterator[Callable[[], pa.RecordBatch]]:
            """Yield a task for each batch, which types it by what the survey has seen so far."""
            for batch in batches:
                fields = survey.name_fields(batch)
                decisions = survey.decide(fields)
                if (set(fields), decisions) not in result.decisions_used:
                    result.decisions_used.append((set(fields), decisions))
                trailer.add(batch, fields, decisions)
                yield partial(
                    self._converter.convert,
                    batch,
                    fields,
                    decisions,
                    origin.file_index,
                    origin.member_position,
                )

        for staged in results_in_order(plan_conversions()):
            rows.add(staged)
            result.faulty += staged.num_rows - staged[FAULTS].null_count
            if staged[RESCUED].null_count < staged.num_rows:
                is_only_rescued = pc.and_(staged[RESCUED].is_valid(), staged[FAULTS].is_null())
                result.rescued += is_only_rescued.true_count
        return result


def _add_to_survey(batches: Iterable[Records], survey: Survey) -> Iterator[Records]:
    """Yield the batches unchanged, showing each one to the survey first."""
    for batch in batches:
        survey.add(batch)
        yield batch
