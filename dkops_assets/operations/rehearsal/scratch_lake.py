"""Gives a rehearsal a project in which a run can write nothing but copies in scratch space.

A copy has the id, log and state of its table, so a planner decides for it just what it would
for the table. Every table that was not copied is read where it is, and the gate refuses to write
it. The locks, the control table and the history of the rehearsal lie in scratch space too.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from dkops_assets.bronze.staging.placement import has_cluster
from dkops_assets.contracts.settings import Settings, is_url
from dkops_assets.engine.failures import mask_partition_values
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, EngineError
from dkops_assets.graph.model import Entity, Key, Place
from dkops_assets.graph.table_references import TableReference
from dkops_assets.operations.rehearsal.needed_files import list_needed_table_files
from dkops_assets.state.ledger.retractions import retractions_folder
from dkops_assets.state.moves.detection import find_move, find_old_quarantine
from dkops_assets.state.store import load_state, save_state, state_path
from dkops_assets.storage.files import FileInfo, Storage
from dkops_assets.tables.log.folder import LogFolder
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import Staging, own_state_folder, staging_outside_lake
from dkops_assets.validation.erasure_list import erasure_folder, load_erasure_list

# A Parquet file or a deletion vector is never written again, so a link can stand in for a copy.
_LINKED_SUFFIXES = (".parquet", ".bin")
# Hadoop's checksums of data files, which are optional.
_SKIPPED_SUFFIXES = (".parquet.crc", ".bin.crc")
# Of an entity's state folder: a run's own scratch space, the checkpoints of streams, which are
# never rehearsed, and the environment's claim on the table.
_SKIPPED_STATE = ("staging/", "stream/", "owner.json")


class ScratchLake:
    """The copies of one rehearsal, and the engine that finds them. See `open_scratch_lake`.

    Attributes:
        staging: The scratch space. Its engine is `real`.
        real: The engine of the lake itself, which is only for reading.
        engine: The engine with which to run a copy, or to read tables as the rehearsal left them.
    """

    def __init__(self, staging: Staging) -> None:
        self.staging = staging
        self.real = staging.engine
        project = self.real.project
        # The rehearsal's project holds this very dict, and so finds each copy once it is made.
        self._references: dict[Key, TableReference] = {
            key: replace(project.reference_to(entity), is_read_only=True)
            for key, entity in project.graph.known.items()
        }
        self._originals: dict[Key, Snapshot | None] = {}
        # The real location of each table and quarantine, by that of its copy.
        self._real_locations: dict[str, str] = {}
        settings = _build_scratch_settings(project.settings, staging.folder)
        scratch_project = replace(project, settings=settings, redirects=self._references)
        self.engine = Engine(scratch_project, self.real.spark)
        self.engine.privacy = self.real.privacy

    def copy(self, entity: Entity) -> Entity:
        """Copy an entity's table, quarantine and state, unless that has been done.

        Returns:
            The entity to run with `engine`. Its places are those of the copies.

        Raises:
            StateError: The table or its state is damaged.
            EngineError: A file cannot be copied, or a run wrote the table meanwhile.
        """
        if not self.has_copy(entity.key):
            self._copy_table_and_state(entity)
        reference = self._references[entity.key]
        assert reference.quarantine
        return replace(entity, place=reference.place, quarantine=reference.quarantine)

    def has_copy(self, key: Key) -> bool:
        return key in self._originals

    def original_of(self, entity: Entity) -> Snapshot | None:
        """Return an entity's copy as it was before any write, or None if it had no table."""
        return self._originals[entity.key]

    def restore_paths(self, message: str) -> str:
        """Return a message of the rehearsal with the paths that a real run would name."""
        for copy, real in self._real_locations.items():
            message = message.replace(copy, real)
        for name in ("checkpoint", "ops"):
            message = message.replace(
                self.engine.settings.path(name), self.real.settings.path(name)
            )
        return self.real.settings.redact(message)

    def _copy_table_and_state(self, entity: Entity) -> None:
        """Make the copies, and point the rehearsal's project at them."""
        real = self.real
        key = entity.key
        # After a rename, the data is copied from where it still is. The run then has none to move.
        stored = entity
        move = find_move(real, entity, load_state(real, key), open_table(real, entity.place))
        if move:
            quarantine = find_old_quarantine(real, move)
            stored = replace(entity, key=move.key, place=move.place, quarantine=quarantine)

        # No lock is held, so it must show afterwards that no write came in between.
        progress = _read_progress(real, stored)
        is_being_written = f"A run is writing {entity.name}. Try again when it has ended."
        try:
            table_files = list_needed_table_files(real, stored.place, key)
            quarantine_files = list_needed_table_files(real, stored.quarantine, None)
            place = self._copy_table(table_files, entity.place)
            quarantine = self._copy_table(quarantine_files, entity.quarantine)
            self._copy_state(stored, key, place)
        except FileNotFoundError as error:  # A file was removed after it had been listed.
            raise EngineError(is_being_written) from error
        except (EngineError, OSError) as error:
            # The error names a file, whose folders may be named after values that are protected.
            raise EngineError(
                f"{entity.name} could not be copied: {mask_partition_values(str(error))}\n"
                'If scratch space is at fault, set "paths.scratch" to another folder.'
            ) from None
        if _read_progress(real, stored) != progress:
            raise EngineError(is_being_written)

        self._originals[key] = open_table(self.engine, place)
        folder = own_state_folder(self.engine, key)
        self._references[key] = TableReference(
            key, place, entity.format, quarantine, folder, is_read_only=False
        )

    def _copy_table(self, files: list[FileInfo], declared: Place) -> Place:
        """Copy a table's files, if any, to stand in for `declared`. Return the new place."""
        location = self.staging.new_folder()
        _mirror_files(self.real.storage, files, location)
        self._real_locations[location] = str(declared.location)
        return Place(location)

    def _copy_state(self, stored: Entity, key: Key, place: Place) -> None:
        """Copy the state folder of `stored` to that of `key`, for the copy at `place`."""
        storage = self.real.storage
        listing = storage.list(own_state_folder(self.real, stored.key))
        files = [file for file in listing if not file.name.startswith(_SKIPPED_STATE)]
        _mirror_files(storage, files, own_state_folder(self.engine, key))
        state = load_state(self.engine, key)
        if state:  # Left as it is, the state would lead a run to the real table.
            save_state(self.engine, key, replace(state, location=place.location, name=None))


@contextmanager
def open_scratch_lake(engine: Engine) -> Iterator[ScratchLake]:
    """Yield a scratch lake that has no copy yet, and delete it with all its copies afterwards.

    Raises:
        ContractError: The tables cannot be copied, or Spark could not reach the copies.
        StateError: The list of erased subjects is damaged.
    """
    _require_scratch_space(engine)
    load_erasure_list(engine)  # Only here, beside its marks, can a loss of entries be noticed.
    with staging_outside_lake(engine) as staging:
        lake = ScratchLake(staging)
        with closing(lake.engine):
            for folder_of in (erasure_folder, retractions_folder):
                files = engine.storage.list(folder_of(engine))
                _mirror_files(engine.storage, files, folder_of(lake.engine))
            yield lake


def _require_scratch_space(engine: Engine) -> None:
    """Raise ContractError unless tables can be copied to a place that Spark reaches too."""
    settings = engine.settings
    if settings.platform.manages_tables:
        raise ContractError(
            "--rows needs copies of the tables' files, which only the catalog may read on "
            "Databricks.\nLeave out --rows."
        )
    if "scratch" not in settings.placeholders.paths and has_cluster(engine):
        raise ContractError(
            f"{engine.project.label(settings.file)}: --rows needs scratch space, and Spark's "
            "cluster cannot reach this machine's disk.\n"
            f'Set "paths.scratch" of the environment "{settings.env}" to a folder that both reach.'
        )


def _build_scratch_settings(settings: Settings, folder: str) -> Settings:
    """Return settings that keep states, locks and the control table in a scratch folder."""
    moved = settings.with_paths(checkpoint=f"{folder}/checkpoint", ops=f"{folder}/ops")
    return replace(moved, is_scratch=True)


def _read_progress(engine: Engine, entity: Entity) -> tuple[bytes | None, list[int]]:
    """Return an entity's state, and the versions of its table and quarantine.

    Each step of a write changes one of them. The state alone stays the same during the commit.
    """
    versions = [
        LogFolder.read(engine.storage, str(place.location)).newest_version
        for place in (entity.place, entity.quarantine)
    ]
    return engine.storage.read(state_path(engine, entity.key)), versions


def _mirror_files(storage: Storage, files: Iterable[FileInfo], target: str) -> None:
    """Give the folder `target` some listed files, in such a way that no write reaches those."""
    for file in files:
        if file.name.endswith(_SKIPPED_SUFFIXES):
            continue
        path = f"{target}/{file.name}"
        if is_url(file.path) or is_url(target):
            with storage.open(file.path) as content:
                storage.publish(path, content)
        else:
            _link_or_copy(file, Path(path))


def _link_or_copy(file: FileInfo, path: Path) -> None:
    """Put a link to a data file at a path on the disk, or a copy of any other file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_in_log = "_delta_log" in file.name.split("/")
    if file.name.endswith(_LINKED_SUFFIXES) and not is_in_log:
        path.symlink_to(file.path)
    else:
        shutil.copyfile(file.path, path)
