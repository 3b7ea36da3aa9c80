"""Refuses a load that would put the key "C-1" beside the " C-1" of an earlier release.

*Padding* is the spaces beside a CSV file's separators, as in `Lima, C-1`. Earlier releases kept it
in the values, and so does a contract with `ignoreLeadingWhiteSpace: false`. A delivery that was
stored with its padding is called *stale* here. Loads and reloads call `refuse_stale_padding`.

Only a batch with padded files is checked. Once a table is found to have no stale delivery, its
ledger says so, and it is not searched again.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.landing.digests import has_content_of, take_landing_digest
from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.bronze.landing.skipped_files import MAX_LISTED_NAMES
from dkops_assets.bronze.staging.staged_delivery import StagedDelivery
from dkops_assets.contracts.models.subjects import find_spelling
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.csv.padding import Padding, find_allowed_padding
from dkops_assets.formats.staging import Stager
from dkops_assets.graph.commands import full_refresh_command, reload_command, retract_command
from dkops_assets.graph.technical_columns import FILE_ID, RESCUED
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.verdict import format_list

_COMPARED_VALUES = 1000  # of each column, when a delivery's rows are compared with its file
# A sender who quotes only where needed has quoted a value with one of these, and it has no padding.
_QUOTED_CHARACTERS = (",", ";", "|", "\t", '"', "\n")


class _Suspect(NamedTuple):
    """A stored delivery with values that start or end with a space, which may be real data.

    Attributes:
        number: The delivery's number. 0 stands for all the rows that another tool loaded.
        columns: The columns that have such values.
        mostly_padded: Those in which such values outnumber the plain ones.
    """

    number: int
    columns: list[str]
    mostly_padded: list[str]


@dataclass(frozen=True)
class _Delivery:
    """A stored delivery, and what Landing has under its name.

    Attributes:
        label: How messages call it.
        file: The file in Landing, if it has the content that was loaded.
        is_outdated: This run loads other content in the delivery's place.
        is_reloadable: `--reload` would replace the delivery's rows.
    """

    label: str
    file: FileInfo | None = None
    is_outdated: bool = False
    is_reloadable: bool = False


def refuse_stale_padding(
    view: TableView[Ledger],
    staged: StagedDelivery,
    ledger: Ledger,
    replaced: Collection[int],
    reloading: Collection[FileInfo] = (),
) -> None:
    """Raise DataError if a batch has padded files, and the table would keep a stale delivery.

    Args:
        view: The table before the batch.
        staged: The batch's records.
        ledger: The ledger as it will be after the batch. It is told what has been found.
        replaced: The numbers of the deliveries whose rows the batch takes out.
        reloading: All the files that this run reloads, in this batch or in others.
    """
    if staged.plan.source.format != "csv":
        return
    allowed = find_allowed_padding(staged.plan.source)
    is_first_batch = ledger.batch == 1 and not (view.table and view.table.row_count)
    if is_first_batch or allowed < ledger.readings.free_of_padding:
        _note_free_of(ledger, allowed)
        return
    padding = max((member.staged.padding for member in staged.members), default=Padding.NONE)
    if padding <= ledger.readings.free_of_padding:
        return

    search = _StaleSearch(view, staged, padding)
    suspects = [suspect for suspect in search.list_suspects() if suspect.number not in replaced]
    staying = search.drop_those_replaced_later(suspects, reloading)
    search.refuse_stale(staying)
    # A later batch may yet fail, so the rows that it is to replace leave the question open.
    if len(staying) == len(suspects):
        _note_free_of(ledger, padding)


def _note_free_of(ledger: Ledger, padding: Padding) -> None:
    """Record that no value in the table has kept this padding."""
    ledger.readings = replace(ledger.readings, free_of_padding=int(padding))


class _StaleSearch:
    """Looks for the stale deliveries of one table, without a JVM.

    Args:
        view: The table.
        staged: The batch that is about to be written, whose plan also reads the earlier files.
        padding: The padding that this batch has lost.
    """

    def __init__(self, view: TableView[Ledger], staged: StagedDelivery, padding: Padding) -> None:
        self._view = view
        self._plan = staged.plan
        self._padding = padding
        self._readings = copy_ledger(view).readings
        self._deliveries: dict[int, _Delivery] = {}
        self._is_stale_by_name: dict[str, bool] = {}
        self._number_sql = "0"
        if view.table and view.table.column(FILE_ID):
            self._number_sql = f"coalesce({FILE_ID}, 0)"

    def list_suspects(self) -> list[_Suspect]:
        """Return the deliveries that have a text with a space where padding would be."""
        table = self._view.table
        names = self._list_text_columns()
        if not table or not names:
            return []
        counts = []
        for position, name in enumerate(names):
            is_padded = self._is_padded_sql(name)
            is_plain = f"NOT ({is_padded} OR {_needs_quotes_sql(self._quote_stored(name))})"
            counts.append(f"count(CASE WHEN {is_padded} THEN 1 END) AS padded{position}")
            counts.append(f"count(CASE WHEN {is_plain} THEN 1 END) AS plain{position}")
        query = f"SELECT {self._number_sql} AS delivery, {', '.join(counts)} FROM t GROUP BY 1"

        suspects = []
        for row in table.query(query):
            suspect = _Suspect(row["delivery"], [], [])
            for position, name in enumerate(names):
                if row[f"padded{position}"]:
                    suspect.columns.append(name)
                if row[f"padded{position}"] > row[f"plain{position}"]:
                    suspect.mostly_padded.append(name)
            if suspect.columns:
                suspects.append(suspect)
        return sorted(suspects)

    def drop_those_replaced_later(
        self, suspects: list[_Suspect], reloading: Collection[FileInfo]
    ) -> list[_Suspect]:
        """Look the suspects up in Landing, and return those that no batch of this run replaces."""
        if not suspects:
            return []
        ledger = self._view.archive.whole(copy_ledger(self._view))
        self._find_in_landing(ledger, {suspect.number for suspect in suspects})
        newest_entries = [ledger.newest(file.name) for file in reloading]
        leaving = {entry.id for entry in newest_entries if entry}
        leaving |= {number for number, stored in self._deliveries.items() if stored.is_outdated}
        return [suspect for suspect in suspects if suspect.number not in leaving]

    def refuse_stale(self, suspects: list[_Suspect]) -> None:
        """Raise DataError if any suspect is stale."""
        reloadable = []
        unreachable = []
        for suspect in suspects:
            if self._deliveries[suspect.number].is_reloadable:
                reloadable.append(suspect)
            elif self._is_stale(suspect):
                unreachable.append(suspect)
        # One example is enough, so that a run which stops does not read every file.
        example = next(chain(unreachable, filter(self._is_stale, reloadable)), None)
        if example:
            raise DataError(self._describe_refusal(example, unreachable))

    def _is_stale(self, suspect: _Suspect) -> bool:
        """Tell whether a suspect kept padding. Its file decides, or without one, its rows do."""
        file = self._deliveries[suspect.number].file
        if not file:
            return self._looks_stale(suspect)
        # An unchanged file of a snapshot is a delivery of each day, and is read only once.
        if file.name not in self._is_stale_by_name:
            self._is_stale_by_name[file.name] = self._differs_from_file(suspect, file)
        return self._is_stale_by_name[file.name]

    def _list_text_columns(self) -> list[str]:
        """Return the stored columns that hold text from files, `_rescued_data` included."""
        table = self._view.table
        if not table:
            return []
        stored_types = {name.lower(): kind for name, kind in table.types.items()}
        names = []
        for name in (*(column.name for column in self._plan.columns), RESCUED):
            kind = stored_types.get(name.lower())
            if kind and find_spelling(kind) == "text":
                names.append(name)
        return names

    def _quote_stored(self, name: str) -> str:
        """Return a column's name for SQL, in the table's own spelling."""
        assert self._view.table
        column = self._view.table.column(name)
        assert column
        return quote_name(column.name)

    def _is_padded_sql(self, name: str) -> str:
        """Return SQL that is true where a column's value has a space where padding would be."""
        patterns = [" %", "% "]
        if name == RESCUED:  # It is a JSON object of texts, such as {"customer":" C-1"}.
            patterns = ['%":" %', '% ","%', '% "}']
        if self._padding == Padding.AFTER:
            patterns = patterns[:1]
        conditions = [f"{self._quote_stored(name)} LIKE '{pattern}'" for pattern in patterns]
        return f"({' OR '.join(conditions)})"

    def _find_in_landing(self, ledger: Ledger, numbers: Collection[int]) -> None:
        """Note for each of these deliveries what Landing has of it."""
        view = self._view
        ingest = view.entity.kind.ingest
        assert ingest
        storage = view.engine.storage
        listing = list_landing(storage, str(ingest.path), self._plan.source)
        files_by_name = {file.name: file for file in listing.files}
        for number in numbers:
            self._deliveries[number] = _Delivery("an earlier load")
        for name, entry in ledger.loaded():
            if not entry.id or entry.id not in numbers:
                continue
            label = listing.label(name)
            file = files_by_name.get(name)
            is_newest = entry == ledger.newest(name)
            is_outdated = self._gives_way(entry, bool(file))
            if not file:
                delivery = _Delivery(label, None, is_outdated)
            elif has_content_of(entry, file, take_landing_digest(storage, file, ledger)):
                delivery = _Delivery(label, file, is_outdated and not is_newest, is_newest)
            else:
                is_reloadable = is_newest and self._takes_correction(entry)
                delivery = _Delivery(label, None, is_outdated, is_reloadable)
            self._deliveries[entry.id] = delivery

    def _gives_way(self, entry: Entry, is_overwritten: bool) -> bool:
        """Tell whether this run replaces a delivery whose content has left Landing."""
        contract = self._view.entity.ingestion
        assert contract
        if contract.is_snapshot:
            return entry.date == self._view.options.date.isoformat()
        return is_overwritten and contract.source.on_change == "replace"

    def _takes_correction(self, entry: Entry) -> bool:
        """Tell whether a reload would put a file's new content in this delivery's place."""
        contract = self._view.entity.ingestion
        assert contract
        if contract.source.on_change or contract.is_streaming:
            return False
        return entry.date == self._view.options.date.isoformat()

    def _looks_stale(self, suspect: _Suspect) -> bool:
        """Tell whether a delivery's rows look like a padded file's: most of a column has spaces."""
        columns = set(suspect.mostly_padded)
        readings = self._readings.of_delivery(suspect.number)
        if self._padding == Padding.AFTER and readings:
            # A file's first column follows no separator, so its spaces are its own.
            columns -= set(match_names(readings[0].names[:1], self._plan.columns))
        return bool(columns)

    def _differs_from_file(self, suspect: _Suspect, file: FileInfo) -> bool:
        """Tell whether a delivery's file is padded, and no longer gives some stored value."""
        with self._view.staging.temporary_local_folder() as folder:
            stager = Stager(self._plan, folder)
            with self._view.engine.storage.open(file.path) as stream:
                staged = stager.stage_file(0, file.name, stream)
            stager.close()
            if not any(member.padding for member in staged.members):
                return False
            # The file may have quoted its spaces, which both readings keep.
            for name in suspect.columns:
                if _lacks_any(folder, name, self._sample_padded_values(suspect, name)):
                    return True
        return False

    def _sample_padded_values(self, suspect: _Suspect, name: str) -> list[str]:
        """Return some of a delivery's stored values in one column that have such spaces."""
        assert self._view.table
        rows = self._view.table.query(
            f"SELECT DISTINCT {self._quote_stored(name)} AS padded FROM t "
            f"WHERE {FILE_ID} = {suspect.number} AND {self._is_padded_sql(name)} "
            f"LIMIT {_COMPARED_VALUES}"
        )
        return [row["padded"] for row in rows]

    def _describe_refusal(self, example: _Suspect, unreachable: list[_Suspect]) -> str:
        """Return the error's message, which quotes no value.

        The advice to reload is the last line, which the repair of a damaged table leaves out.
        """
        view = self._view
        columns = format_list(example.mostly_padded or example.columns)
        return (
            f"{view.entity.name}: nothing was written. The spaces beside a separator are no longer "
            f"part of a value, but the rows of {self._deliveries[example.number].label} were "
            f"stored with them, in {columns}. One key would become two.\n"
            'To keep the spaces in every file, set "ignoreLeadingWhiteSpace": false in '
            f"source.options of {view.contract_file}.\n"
            f"{self._advise_on_reload([suspect.number for suspect in unreachable])}"
        )

    def _advise_on_reload(self, unreachable: list[int]) -> str:
        """Return how to get rid of the stale rows, given the deliveries that no reload reaches."""
        project = self._view.engine.project
        entity = self._view.entity
        reload = reload_command(project, entity, "*")
        advice = f"To read the earlier files as the new ones are read, run {reload}."
        if not unreachable:
            return advice

        start_anew = f"delete the table and run {full_refresh_command(project, entity)}"
        if 0 in unreachable:
            return f"--reload cannot replace another tool's rows. To give them up, {start_anew}."
        labels = [f"{self._deliveries[number].label} (delivery {number})" for number in unreachable]
        advice += (
            f" That cannot reach {format_list(labels)}, as it reads only a file's newest delivery, "
            "from Landing."
        )
        # A retraction would also keep out the same content in Landing, which is still wanted.
        if any(self._deliveries[number].file for number in unreachable):
            return f"{advice} To go on with only what Landing has, {start_anew}."
        retract = retract_command(project, entity, unreachable[:MAX_LISTED_NAMES])
        return f"{advice} First put back what has left, or give up those rows with {retract}."


def _needs_quotes_sql(column: str) -> str:
    """Return SQL that is true where a text has a character for which a sender would quote it."""
    conditions = [f"{column} LIKE '%{character}%'" for character in _QUOTED_CHARACTERS]
    return " OR ".join(conditions)


def _lacks_any(folder: Path, column: str, values: Sequence[str]) -> bool:
    """Tell whether some of these values is in no row of a column that was staged in a folder."""
    missing = pa.array(values, pa.string())
    for path in folder.glob("*.parquet"):
        with path.open("rb") as stream, ParquetFile(stream, pre_buffer=False) as file:
            for batch in file.iter_batches(columns=[column]):
                missing = missing.filter(pc.invert(pc.is_in(missing, batch[column])))
    return len(missing) > 0
