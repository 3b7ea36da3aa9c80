"""Carries a ledger's names over to a `source.path` that is wider, narrower or somewhere else."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, takewhile

from dkops_assets.bronze.landing.digests import digest_in_landing
from dkops_assets.bronze.landing.listing import gives_same_values, root_of, walk_landing
from dkops_assets.contracts.settings import resolve_path
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.environments import portable
from dkops_assets.state.ledger.model import UNKNOWN_SIZE, Entry, Ledger, Unloaded
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.outcome import Remarking, Remarks

_SAMPLE = 200  # files whose content shows how the names have changed
_Shift = tuple[str, str]  # the folders that a name loses at its start, and those that it gains


def relocated(view: TableView[Ledger], ingest: Ingest, ledger: Ledger) -> Remarking[Ledger]:
    """The ledger with its names relative to today's folder. A file that now lies outside it starts with `../`."""
    settings, storage, root = view.engine.settings, view.engine.storage, root_of(str(ingest.path))
    if ledger.folder is not None and ledger.folder == portable(settings, root):
        return ledger
    if storage.stat(root):  # the source is one file
        root = root.rpartition("/")[0]
    if ledger.folder == (folder := portable(settings, root)):
        return ledger
    is_unchanged = ledger.folder is None and _is_found(view, root, ledger)
    if not is_unchanged and (ledger.files or ledger.pages or ledger.superseded or ledger.unloaded):
        if not any(_files(view, ingest)):
            return ledger  # the path may be mistyped, and nothing shows yet where the files went
        ledger = view.archive.whole(ledger)
        old = None if ledger.folder is None else resolve_path(ledger.folder, settings.root)
        ledger.rename((yield from _new_names(view, ingest, ledger, old, root)))
    ledger.folder = folder
    return ledger


def seen_from(old: str, new: str) -> Callable[[str], str]:
    """The names of files that stayed where they were."""
    return lambda name: posixpath.relpath(f"/{old}/{name}", f"/{new}")


def is_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")


def _is_found(view: TableView[Ledger], root: str, ledger: Ledger) -> bool:
    """For a ledger that does not know its folder: whether a recent file is where its name says."""
    recent = islice(reversed(ledger.files.items()), 5)
    found = ((view.engine.storage.stat(f"{root}/{name}"), entry) for name, entry in recent)
    return any(
        file and (file.size, file.modified) == (entry.size, entry.modified) for file, entry in found
    )


def _files(view: TableView[Ledger], ingest: Ingest) -> Iterator[FileInfo]:
    return walk_landing(view.engine.storage, str(ingest.path), ingest.contract.source)[1]


def _new_names(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger, old: str | None, new: str
) -> Remarking[Callable[[str], str]]:
    """Either the files stayed and the path changed, or they were moved too. Their content tells which."""
    stayed = seen_from(old, new) if old else str
    pairs = list(islice(_same_files(view, ingest, ledger, stayed), _SAMPLE))
    if any(stayed(name) == file.name for name, file in pairs):
        return stayed
    shifts = Counter(_shift(name, file.name) for name, file in pairs)
    if old and is_nested(
        old, new
    ):  # the files stayed, unless they were moved along under the same names
        return str if ("", "") in shifts else stayed
    for (lost, gained), _ in shifts.most_common():
        if old is None and lost and gained:
            continue  # nothing says that the path has changed, and a feed may well repeat a file in a new subfolder
        if lost or gained:
            yield Remarks(
                warnings=[
                    f'Loaded files were found at a new place: "{lost}" is now "{gained}" in their names.'
                ]
            )
        return partial(_shifted, lost=lost, gained=gained)
    if not old or not any(view.engine.storage.list(old)):
        return str
    return stayed  # this is another folder, and a loaded file that follows later is recognized as moved


def _shifted(name: str, lost: str, gained: str) -> str:
    return (
        name if name.startswith("../") else posixpath.normpath(gained + seen_from("", lost)(name))
    )


def _same_files(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger, stayed: Callable[[str], str]
) -> Iterator[tuple[str, FileInfo]]:
    """Names in the ledger, each with the file in Landing that has its content."""
    known: dict[str, list[tuple[str, Entry | Unloaded]]] = {}
    everything: list[tuple[str, Entry | Unloaded]] = [
        *ledger.loaded(),
        *ledger.with_fate("retracted", "refused", "lifted"),
    ]
    for name, delivery in everything:
        known.setdefault(posixpath.basename(name), []).append((name, delivery))
    hashes = Ledger()  # the real one's names do not fit these files yet
    for file in _files(view, ingest):
        alike = [
            (name, delivery)
            for name, delivery in known.get(posixpath.basename(file.name), ())
            if delivery.size in (file.size, UNKNOWN_SIZE)
            and _may_be_moved(name, delivery, file, stayed, ingest)
        ]
        digest = digest_in_landing(view.engine.storage, file, hashes) if alike else None
        if names := [name for name, delivery in alike if delivery.digest in (digest, None)]:
            yield (
                min(
                    names,
                    key=lambda name: (stayed(name) != file.name, len(_shift(name, file.name)[0])),
                ),
                file,
            )


def _may_be_moved(
    name: str,
    delivery: Entry | Unloaded,
    file: FileInfo,
    stayed: Callable[[str], str],
    ingest: Ingest,
) -> bool:
    """The same bytes under a path that gives other column values are other rows, unless it is the very same file."""
    is_same_file = stayed(name) == file.name or (
        isinstance(delivery, Entry) and delivery.modified == file.modified
    )
    return is_same_file or gives_same_values(name, file.name, ingest.contract.source)


def _shift(old: str, new: str) -> _Shift:
    before, after = old.split("/"), new.split("/")
    shared = len(
        list(
            takewhile(lambda pair: pair[0] == pair[1], zip(before[::-1], after[::-1], strict=False))
        )
    )
    lost, gained = (
        "".join(f"{segment}/" for segment in name[:-shared]) for name in (before, after)
    )
    return lost, gained
