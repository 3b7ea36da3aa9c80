"""Recognizes a loaded file under a new name, so that moving or renaming it loads nothing twice.

A file is the same delivery as a loaded one that has left its name, if both have the same content, the same columns
from their paths, and the same modified time. Object storage gives a moved file a new time, so there a move can only be
suspected, and a person has to decide.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from dkops_assets.bronze.landing.digests import digest_in_landing, has_content_of, is_on_record
from dkops_assets.bronze.landing.globs import matching
from dkops_assets.bronze.landing.listing import Listing, gives_same_values
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.settings import is_url
from dkops_assets.errors import DataError
from dkops_assets.graph.commands import reload_command, retract_command
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.storage.files import FileInfo

_Loaded = tuple[str, Entry]  # a name in the ledger, and its newest delivery
_Clue = (
    tuple[int, float] | tuple[int, str] | str
)  # a size and a time; a size and a base name; or a base name
_NO_TIME = -1.0
_NAMED = 50  # files in a refusal


@dataclass(frozen=True)
class Move:
    old_name: str
    file: FileInfo
    is_proven: bool


def follow_moves(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
) -> list[Move]:
    """Give moved deliveries their new names in the ledger, and return the suspected moves that are still undecided.

    A person confirms a suspected move by retracting the file under its new name.
    """
    decided, undecided = [], []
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
    """Give moved deliveries their new names in the ledger, and leave every suspected move as it is."""
    moves = MoveSearch(view, listing, ledger, contract).moves()
    ledger.move({move.old_name: move.file.name for move in moves if move.is_proven})


def refuse_suspected_moves(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, moves: list[Move]
) -> Plan[Ledger]:
    """Record each file as a refused delivery, and raise DataError. `--reload` lets in one that was refused before."""
    glob, today = view.options.reload, view.options.date.isoformat()
    reloaded = (
        set(matching(listing.root, {file.name for file in listing.files}, glob))
        if glob and moves
        else set()
    )
    refused: dict[int, Move] = {}
    for move in moves:
        name, digest = move.file.name, digest_in_landing(view.engine.storage, move.file, ledger)
        record = ledger.find(name, digest, "held", "refused")
        if record and name in reloaded:
            continue
        record = record or Unloaded(ledger.new_id(), "refused", digest, move.file.size, today)
        ledger.note(name, record._replace(fate="refused"))
        refused[record.id] = move
    if not refused:
        return view
    yield PlannedWrite(None, ledger)
    raise DataError(_refusal(view, listing, refused))


def _refusal(view: TableView[Ledger], listing: Listing, refused: dict[int, Move]) -> str:
    project, entity, numbers = view.engine.project, view.entity, sorted(refused)[:_NAMED]
    lines = [
        f"{entity.name}: nothing was written, as it is not known whether these files were moved or are new."
    ]
    for number in numbers:
        move = refused[number]
        lines.append(
            f"  {listing.label(move.file.name)} may be {listing.label(move.old_name)}, which was loaded."
        )
    if len(refused) > _NAMED:
        lines.append(
            f"  And {len(refused) - _NAMED:,} more. `dkops retract --file` and --reload both take a glob."
        )
    example = reload_command(project, entity, refused[numbers[0]].file.name)
    lines.append(
        f"If they were moved, run {retract_command(project, entity, numbers)}. The loaded rows stay."
    )
    lines.append(f"If one is new, load it as in {example}.")
    return "\n".join(lines)


def _take_confirmation(
    view: TableView[Ledger], ledger: Ledger, contract: IngestionContract, move: Move
) -> bool:
    """Tell whether the file was retracted before it was ever loaded. If so, the move takes that retraction's place."""
    if contract.source.snapshot == "latest_file":
        return False  # it has to stay retracted, or its new time would make it the latest
    name, digest = move.file.name, digest_in_landing(view.engine.storage, move.file, ledger)
    retraction = ledger.find(name, digest, "retracted")
    if not retraction or retraction.load:
        return False
    ledger.strike(name, retraction.id)
    ledger.retractions += 1
    return True


class MoveSearch:
    """Pairs the files that a ledger does not know with its deliveries. Only a file that resembles one is read."""

    def __init__(
        self, view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
    ) -> None:
        self._view, self._listing, self._ledger, self._source = (
            view,
            listing,
            ledger,
            contract.source,
        )
        self._keeps_times = not is_url(listing.root)
        self._has_left: dict[str, bool] = {}

    def moves(self) -> list[Move]:
        """Return the moves, each loaded file in at most one. The pages that hold them are reopened in the ledger."""
        unknown = [file for file in self._listing.files if self._is_unknown(file)]
        if not unknown:
            return []
        resembling = self._resembling(
            {clue for file in unknown for clue in self._clues_of_file(file)}
        )
        moves: dict[str, Move] = {}
        for file in unknown:
            candidates = chain.from_iterable(
                resembling.get(clue, ()) for clue in self._clues_of_file(file)
            )
            try:
                move = self._best_move(
                    file, (loaded for loaded in candidates if loaded[0] not in moves)
                )
            except FileNotFoundError:
                continue  # a file left Landing after the listing
            if move:
                moves[move.old_name] = move
        self._view.archive.reopen_files(self._ledger, moves)
        return list(moves.values())

    def files_to_hash(self) -> list[FileInfo]:
        """Return the files that `moves` would read because they resemble a delivery. This reads none."""
        unknown = [file for file in self._listing.files if not self._has_own_size_and_time(file)]
        if not unknown:
            return []
        resembling = self._resembling(
            {clue for file in unknown for clue in self._clues_of_file(file)}
        )
        return [
            file
            for file in unknown
            if any(clue in resembling for clue in self._clues_of_file(file))
        ]

    def _has_own_size_and_time(self, file: FileInfo) -> bool:
        own = self._ledger.newest(file.name)
        return own is not None and (own.size, own.modified) == (file.size, file.modified)

    def _is_unknown(self, file: FileInfo) -> bool:
        own = self._ledger.newest(file.name)
        if not own or not self._has_own_size_and_time(file):
            return True
        if (
            is_on_record(own, file) or self._source.snapshot == "latest_file"
        ):  # which leaves older files unread
            return False
        try:
            return not has_content_of(
                own, file, digest_in_landing(self._view.engine.storage, file, self._ledger)
            )
        except FileNotFoundError:
            return False  # it left Landing after the listing

    def _clues_of_file(self, file: FileInfo) -> list[_Clue]:
        """Return what the file would share with the delivery that it was, the strongest clue first."""
        base_name = posixpath.basename(file.name)
        if not file.size:  # empty files are all alike, so only their time tells
            return [(file.size, file.modified)]
        if self._keeps_times:
            return [(file.size, file.modified), base_name]
        return [(file.size, file.modified), (file.size, base_name), base_name]

    def _resembling(self, clues: set[_Clue]) -> dict[_Clue, list[_Loaded]]:
        found: dict[_Clue, list[_Loaded]] = defaultdict(list)
        for name, entry in self._newest_deliveries():
            base_name = posixpath.basename(name)
            own: list[_Clue] = [(entry.size, entry.modified), (entry.size, base_name)]
            if entry.digest is None:  # a rebuilt ledger knows neither its size nor its time
                own = [base_name]
            for clue in clues.intersection(own):
                found[clue].append((name, entry))
        return found

    def _newest_deliveries(self) -> Iterator[_Loaded]:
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
                yield (
                    name,
                    Entry(
                        record.size, _NO_TIME, record.digest, record.id, record.load, record.date
                    ),
                )

    def _best_move(self, file: FileInfo, candidates: Iterator[_Loaded]) -> Move | None:
        ledger = self._ledger
        for name, entry in candidates:
            if name == file.name or self._has_left.get(name) is False:
                continue
            digest = digest_in_landing(self._view.engine.storage, file, ledger)
            if not has_content_of(entry, file, digest) or not gives_same_values(
                name, file.name, self._source
            ):
                continue
            if not self._has_left_its_name(name, entry, file):
                continue
            if entry.digest and entry.modified == file.modified:
                return (
                    None
                    if ledger.find(file.name, digest, "retracted")
                    else Move(name, file, is_proven=True)
                )
            own = ledger.newest(file.name)
            is_settled = (own and has_content_of(own, file, digest)) or ledger.find(
                file.name, digest, "lifted"
            )
            return None if is_settled else Move(name, file, is_proven=False)
        return None

    def _has_left_its_name(self, name: str, entry: Entry, neighbour: FileInfo) -> bool:
        """Tell whether a delivery's name is gone, or now belongs to another file, as when files are rotated."""
        if name not in self._has_left:
            path = _path_in_feed(name, neighbour)
            file = self._view.engine.storage.stat(path) if path else None
            self._has_left[name] = not file or not self._holds(file._replace(name=name), entry)
        return self._has_left[name]

    def _holds(self, file: FileInfo, entry: Entry) -> bool:
        if is_on_record(entry, file):
            return True
        if self._keeps_times and entry.digest and file.modified != entry.modified:
            return False
        return has_content_of(
            entry, file, digest_in_landing(self._view.engine.storage, file, self._ledger)
        )


def _path_in_feed(name: str, neighbour: FileInfo) -> str | None:
    """Return the path of a ledger's name, which may start with `../`. None if it leads out of the bucket."""
    folder = neighbour.path.removesuffix(neighbour.name)
    if not is_url(folder):
        return posixpath.normpath(folder + name)
    scheme, _, location = folder.partition("://")
    path = posixpath.normpath(location + name)
    bucket = location.partition("/")[0]
    return f"{scheme}://{path}" if path.startswith(f"{bucket}/") else None
