"""Recognizes a loaded file under a new name, so that moving or renaming it loads nothing twice.

A file is the same delivery as a loaded one that has left its name, if both have the same content,
the same columns from their paths, and the same modified time. Object storage gives a moved file a
new time, so there a move can only be suspected, and a person has to decide.

The ledger is the table's list of deliveries, by file name. A *digest* is a hash of content.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from dkops_assets.bronze.landing.digests import has_content_of, is_on_record, take_landing_digest
from dkops_assets.bronze.landing.globs import match_feed_files
from dkops_assets.bronze.landing.listing import Listing, gives_same_values
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.settings import is_url
from dkops_assets.errors import DataError
from dkops_assets.graph.commands import reload_command, retract_command
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.storage.files import FileInfo

_Loaded = tuple[str, Entry]  # a name in the ledger, and its newest delivery
# What a file may share with a delivery: size and time, size and base name, or the base name alone.
_Clue = tuple[int, float] | tuple[int, str] | str
# The modified time of a delivery for which the ledger has none. It equals no file's.
_NO_TIME = -1.0
_MOST_FILES_NAMED = 50  # files in a refusal


@dataclass(frozen=True)
class Move:
    """A loaded file under a new name. Unless `is_proven`, the move is only suspected."""

    old_name: str
    file: FileInfo
    is_proven: bool


def follow_moves(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
) -> list[Move]:
    """Rename moved deliveries in the ledger, and return the suspected moves that stay undecided.

    A person confirms a suspected move by retracting the file under its new name.
    """
    decided = []
    undecided = []
    for move in MoveSearch(view, listing, ledger, contract).moves():
        if move.is_proven or _take_confirmation(view, ledger, contract, move):
            decided.append(move)
        else:
            undecided.append(move)
    ledger.move({move.old_name: move.file.name for move in decided})
    return undecided


def follow_proven_moves(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
) -> None:
    """Rename the deliveries in the ledger whose move is proven, and leave the suspected ones.

    `dkops retract` calls this, so that a moved file can be retracted under its new name.
    """
    moves = MoveSearch(view, listing, ledger, contract).moves()
    ledger.move({move.old_name: move.file.name for move in moves if move.is_proven})


def refuse_suspected_moves(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, moves: list[Move]
) -> Plan[Ledger]:
    """Record each file that may have been moved as a refused delivery, and stop the run.

    `--reload` lets in a file that was refused before. If no file is refused, the view is returned.

    Raises:
        DataError: If a file is refused, after the write that saves the ledger has been yielded.
    """
    glob = view.options.reload
    today = view.options.date.isoformat()
    reloaded: set[str] = set()
    if glob and moves:
        reloaded = set(match_feed_files(listing.root, {file.name for file in listing.files}, glob))
    refused: dict[int, Move] = {}
    for move in moves:
        name = move.file.name
        digest = take_landing_digest(view.engine.storage, move.file, ledger)
        record = ledger.find(name, digest, "held", "refused")
        if record and name in reloaded:
            continue
        if not record:
            record = Unloaded(ledger.new_id(), "refused", digest, move.file.size, today)
        ledger.note(name, record._replace(fate="refused"))
        refused[record.id] = move
    if not refused:
        return view
    yield PlannedWrite(None, ledger)
    raise DataError(_describe_refusal(view, listing, refused))


def _describe_refusal(view: TableView[Ledger], listing: Listing, refused: dict[int, Move]) -> str:
    """Return the message that asks a person to decide on suspected moves, given by delivery."""
    project = view.engine.project
    entity = view.entity
    numbers = sorted(refused)[:_MOST_FILES_NAMED]
    lines = [
        f"{entity.name}: nothing was written, "
        "as it is not known whether these files were moved or are new."
    ]
    for number in numbers:
        move = refused[number]
        lines.append(
            f"  {listing.label(move.file.name)} may be {listing.label(move.old_name)}, "
            "which was loaded."
        )
    if len(refused) > _MOST_FILES_NAMED:
        lines.append(
            f"  And {len(refused) - _MOST_FILES_NAMED:,} more. "
            "A reload takes a glob, and so does `dkops retract --file`."
        )
    example = reload_command(project, entity, refused[numbers[0]].file.name)
    lines.append(
        f"If they were moved, run {retract_command(project, entity, numbers)}. "
        "The loaded rows stay."
    )
    lines.append(f"If one is new, load it as in {example}.")
    return "\n".join(lines)


def _take_confirmation(
    view: TableView[Ledger], ledger: Ledger, contract: IngestionContract, move: Move
) -> bool:
    """Tell whether a person has confirmed a move, by retracting the file before any load of it.

    If so, the retraction is struck from the ledger, as the move takes its place.
    """
    if contract.source.snapshot == "latest_file":
        return False  # it has to stay retracted, or its new time would make it the latest
    name = move.file.name
    digest = take_landing_digest(view.engine.storage, move.file, ledger)
    retraction = ledger.find(name, digest, "retracted")
    # `load` is 0 for a delivery that was never in the table.
    if not retraction or retraction.load:
        return False
    ledger.drop_unloaded(name, retraction.id)
    ledger.retractions += 1
    return True


class MoveSearch:
    """Pairs the files that a ledger does not know with its deliveries.

    Only a file that resembles one is read.
    """

    def __init__(
        self, view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
    ) -> None:
        self._view = view
        self._listing = listing
        self._ledger = ledger
        self._source = contract.source
        self._keeps_times = not is_url(listing.root)
        self._has_left: dict[str, bool] = {}

    def moves(self) -> list[Move]:
        """Return the proven and the suspected moves, each loaded file in at most one.

        Old deliveries are kept in an archive. Those that have moved are brought back into the
        ledger.
        """
        unknown = [file for file in self._listing.files if self._is_unknown(file)]
        if not unknown:
            return []
        resembling = self._find_resembling_deliveries(unknown)
        moves: dict[str, Move] = {}
        for file in unknown:
            candidates = chain.from_iterable(
                resembling.get(clue, ()) for clue in self._list_clues(file)
            )
            try:
                unclaimed = ((name, entry) for name, entry in candidates if name not in moves)
                move = self._find_best_move(file, unclaimed)
            except FileNotFoundError:
                continue  # a file left Landing after the listing
            if move:
                moves[move.old_name] = move
        self._view.archive.reopen_files(self._ledger, moves)
        return list(moves.values())

    def files_to_hash(self) -> list[FileInfo]:
        """Return the files that `moves` would read because they resemble a delivery.

        This reads none.
        """
        unknown = [
            file for file in self._listing.files if not self._has_recorded_size_and_time(file)
        ]
        if not unknown:
            return []
        resembling = self._find_resembling_deliveries(unknown)
        return [
            file for file in unknown if any(clue in resembling for clue in self._list_clues(file))
        ]

    def _has_recorded_size_and_time(self, file: FileInfo) -> bool:
        entry = self._ledger.newest(file.name)
        return entry is not None and (entry.size, entry.modified) == (file.size, file.modified)

    def _is_unknown(self, file: FileInfo) -> bool:
        """Tell whether a file is not the delivery that the ledger has under its name."""
        entry = self._ledger.newest(file.name)
        if not entry or not self._has_recorded_size_and_time(file):
            return True
        # `latest_file` leaves older files unread, so they are not hashed here either.
        if is_on_record(entry, file) or self._source.snapshot == "latest_file":
            return False
        try:
            return not has_content_of(entry, file, self._take_digest(file))
        except FileNotFoundError:
            return False  # it left Landing after the listing

    def _take_digest(self, file: FileInfo) -> str:
        return take_landing_digest(self._view.engine.storage, file, self._ledger)

    def _list_clues(self, file: FileInfo) -> list[_Clue]:
        """Return what a moved file would share with its delivery, the strongest clue first.

        A clue picks the deliveries that are worth a comparison of content. The base name alone is
        for deliveries that were rebuilt from the table's rows, and so have no size or time.
        """
        base_name = posixpath.basename(file.name)
        if not file.size:  # empty files are all alike, so only their time tells
            return [(file.size, file.modified)]
        if self._keeps_times:
            return [(file.size, file.modified), base_name]
        return [(file.size, file.modified), (file.size, base_name), base_name]

    def _find_resembling_deliveries(self, files: list[FileInfo]) -> dict[_Clue, list[_Loaded]]:
        """Return the deliveries that share a clue with one of the files, by that clue."""
        clues = set(chain.from_iterable(map(self._list_clues, files)))
        by_clue: dict[_Clue, list[_Loaded]] = defaultdict(list)
        for name, entry in self._yield_newest_deliveries():
            base_name = posixpath.basename(name)
            entry_clues: list[_Clue] = [(entry.size, entry.modified), (entry.size, base_name)]
            if entry.digest is None:  # a rebuilt ledger knows neither its size nor its time
                entry_clues = [base_name]
            for clue in clues.intersection(entry_clues):
                by_clue[clue].append((name, entry))
        return by_clue

    def _yield_newest_deliveries(self) -> Iterator[_Loaded]:
        """Yield each name that a file may have been moved from, with its newest delivery."""
        ledger = self._ledger
        yield from ledger.files.items()
        yield from self._view.archive.entries(ledger)
        if self._source.snapshot != "latest_file":
            return
        # An earlier snapshot that is moved must not pass for the latest.
        for name in ledger.superseded.keys() - ledger.files.keys():
            yield name, ledger.superseded[name][-1]
        for name, record in ledger.with_fate("replaced"):
            if record.digest and not ledger.versions(name):
                entry = Entry(
                    record.size, _NO_TIME, record.digest, record.id, record.load, record.date
                )
                yield name, entry

    def _find_best_move(self, file: FileInfo, candidates: Iterator[_Loaded]) -> Move | None:
        """Return the move from the first candidate that has a file's content and left its name.

        The move is proven if the digest and the modified time are both the same, and else
        suspected. The result is None if no candidate fits, if a proven move's file was retracted,
        or if a suspected move's file is loaded already or had its retraction undone ("lifted").
        """
        ledger = self._ledger
        for name, entry in candidates:
            if name == file.name or self._has_left.get(name) is False:
                continue
            digest = self._take_digest(file)
            if not has_content_of(entry, file, digest):
                continue
            if not gives_same_values(name, file.name, self._source):
                continue
            if not self._has_left_its_name(name, entry, file):
                continue
            if entry.digest and entry.modified == file.modified:
                if ledger.find(file.name, digest, "retracted"):
                    return None
                return Move(name, file, is_proven=True)
            under_new_name = ledger.newest(file.name)
            is_loaded = under_new_name and has_content_of(under_new_name, file, digest)
            if is_loaded or ledger.find(file.name, digest, "lifted"):
                return None
            return Move(name, file, is_proven=False)
        return None

    def _has_left_its_name(self, name: str, entry: Entry, neighbour: FileInfo) -> bool:
        """Tell whether a delivery's name is gone, or belongs to another file, as after rotation.

        `neighbour` is any listed file, whose path shows where the feed's folder is.
        """
        if name not in self._has_left:
            path = _resolve_ledger_name(name, neighbour)
            file = self._view.engine.storage.stat(path) if path else None
            if file:
                self._has_left[name] = not self._holds_delivery(file._replace(name=name), entry)
            else:
                self._has_left[name] = True
        return self._has_left[name]

    def _holds_delivery(self, file: FileInfo, entry: Entry) -> bool:
        """Tell whether a file is still the delivery `entry`. It is hashed only in doubt."""
        if is_on_record(entry, file):
            return True
        if self._keeps_times and entry.digest and file.modified != entry.modified:
            return False
        return has_content_of(entry, file, self._take_digest(file))


def _resolve_ledger_name(name: str, neighbour: FileInfo) -> str | None:
    """Return the full path of a name in the ledger, or None if it leads out of the bucket.

    The name may start with `../`. `neighbour` is any listed file of the same feed.
    """
    folder = neighbour.path.removesuffix(neighbour.name)
    if not is_url(folder):
        return posixpath.normpath(folder + name)
    scheme, _, location = folder.partition("://")
    path = posixpath.normpath(location + name)
    bucket = location.partition("/")[0]
    if not path.startswith(f"{bucket}/"):
        return None
    return f"{scheme}://{path}"
