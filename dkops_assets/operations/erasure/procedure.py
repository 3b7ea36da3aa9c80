"""Erases subjects from the whole lake: lists them, deletes their rows, updates what follows, and purges.

Once the list is saved, no step needs a value, and each is safe to repeat.
"""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError, OwnershipError, StateError
from dkops_assets.graph.commands import resume_erasure_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.subjects import upstream_first
from dkops_assets.operations.erasure.exports import erase_from_exports
from dkops_assets.operations.erasure.kept_keys import (
    delete_lost_keys,
    forget_keys,
    has_remembered_keys,
    kept_keys,
    remember_keys,
)
from dkops_assets.operations.erasure.limits import beyond_reach
from dkops_assets.operations.erasure.purge import has_data, purge_all, under_lock
from dkops_assets.operations.erasure.remaining_data import remaining_data
from dkops_assets.operations.erasure.request import ErasureRequest
from dkops_assets.runner.erased_rows import SubjectRows, delete_erased
from dkops_assets.runner.flow_run import read_only_view
from dkops_assets.runner.gate import admit
from dkops_assets.runner.materialize import materialize
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.erasures import (
    Found,
    UnfinishedErasure,
    load_unfinished,
    mark_finished,
    save_unfinished,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.lock import locked
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.erasure_list import ErasureList, load_erasure_list, save_erasure_list

_LOCK = "_erasure"


@dataclass
class Receipt:
    tables: dict[Key, Found] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # what `--resume` has yet to do
    limits: list[str] = field(default_factory=list)  # what lies beyond the project


def erase(
    engine: Engine, request: ErasureRequest | None, dry_run: bool, note: Callable[[str], None]
) -> Receipt:
    """With no request, goes through every subject on the list again."""
    with engine.errors(masked=True), ExitStack() as stack:
        values = request.spelt(engine) if request else []
        if not dry_run:
            stack.enter_context(locked(engine.settings, _LOCK))
        stored, unfinished = load_erasure_list(engine), load_unfinished(engine)
        if not request and unfinished and unfinished.list_size > (stored.size if stored else 0):
            raise StateError(
                "The last erasure stopped before it had saved its values.\nRepeat it, with the values."
            )
        if not (request or stored):
            raise ContractError(
                "Nobody has been erased from this lake, so there is nothing to resume."
            )
        stored = stored or ErasureList()
        asked = stored.only(request.subject, values) if request else stored
        subjects = {*asked.hashes, *(unfinished.subjects if unfinished else ())}
        erasure = _Erasure(engine, subjects, note)
        erasure.require_own_lake()
        return erasure.preview(asked) if dry_run else erasure.perform(stored, asked, unfinished)


class _Erasure:
    def __init__(
        self, engine: Engine, subjects: Collection[str], note: Callable[[str], None]
    ) -> None:
        self._engine, self._subjects, self._note = engine, subjects, note
        self._errors: dict[Key, str] = {}
        project, affected = engine.project, dict[Key, Entity]()
        self._holding = {
            key for key, own in project.subjects.items() if any(c.subject in subjects for c in own)
        }
        for entity in upstream_first(project.graph):
            if entity.key in self._holding or not affected.keys().isdisjoint(entity.upstream):
                affected[entity.key] = entity
        self._affected = list(affected.values())
        self._ours = [
            entity
            for entity in self._affected
            if engine.project.graph.is_managed_here(entity) and has_data(engine, entity)
        ]

    def require_own_lake(self) -> None:
        """Raise before anything is changed if a table is another environment's, whose runs would obey our list too."""
        engine = self._engine
        # While no table of these subjects is written, the other tables say whose lake this is.
        entities = self._ours or engine.project.graph.known.values()
        for entity in entities:
            try:
                with engine.errors(masked=True):
                    if engine.project.graph.is_managed_here(entity):
                        admit(engine, entity, only_removes=True)
            except OwnershipError as error:
                raise OwnershipError(f"Nothing was erased. {error}") from error
            except (
                DkopsError
            ) as error:  # a damaged table must not keep the subject in all the others
                self._errors[entity.key] = str(error)

    def preview(self, asked: ErasureList) -> Receipt:
        self._note(f"This would end time travel on {self._names}.")
        found = self._find(asked)
        return self._receipt(found, [f"{key}: {error}" for key, error in self._errors.items()])

    def perform(
        self, stored: ErasureList, asked: ErasureList, unfinished: UnfinishedErasure | None
    ) -> Receipt:
        engine = self._engine
        self._note(f"This ends time travel on {self._names}.")
        self._remember_kept_keys(is_resumed=bool(unfinished))
        found = self._list(stored, asked, unfinished)
        erased = load_erasure_list(engine)
        assert erased
        self._errors.clear()
        undeleted = {
            entity.key for entity in self._ours if not self._erase_from(entity, erased, found)
        }
        affected = {entity.key for entity in self._affected}
        self._errors |= erase_from_exports(engine, affected, set(self._errors), self._note)
        purged = purge_all(engine, self._ours, self._note)
        failures = [
            f"{key}: {error.removeprefix(f'{key.entity}: ')}"
            for key, error in (purged.errors | self._errors).items()
        ]
        failures += remaining_data(engine, self._subjects, self._ours, failed=self._errors)
        receipt = self._receipt(
            {key: own for key, own in found.items() if key not in map(str, undeleted)}, failures
        )
        remains = "keeps statistics of its rows, and the erasure's hashes, until it expires"
        receipt.limits += [
            f"The log of {key} cannot be cleaned, and {remains}." for key in purged.kept_logs
        ]
        if not receipt.failures:
            mark_finished(engine)
        return receipt

    @property
    def _names(self) -> str:
        return (
            ", ".join(str(entity.key) for entity in self._ours)
            or "no table, as none is written yet"
        )

    def _find(self, erased: ErasureList) -> dict[str, Found]:
        engine, found = self._engine, {}
        for entity in self._ours:
            try:
                with engine.errors(masked=True):
                    table = open_table(engine, entity.place)
                    table = table or (
                        read_only_view(engine, entity)[0].table if entity.producer else None
                    )
                    found[str(entity.key)] = SubjectRows(engine, entity, table, erased).find()
            except DkopsError as error:
                self._errors[entity.key] = str(error)
        return found

    def _list(
        self, stored: ErasureList, asked: ErasureList, unfinished: UnfinishedErasure | None
    ) -> dict[str, Found]:
        """Saves the list, and what it is going to take. A repeated request counts no row twice."""
        engine, found = self._engine, self._find(asked)
        columns = engine.project.subjects.items()
        tables = {
            s: [str(key) for key, own in columns if any(c.subject == s for c in own)]
            for s in self._subjects
        }
        extended = stored.extended(replace(asked, tables=tables))
        is_repeat = extended.size == stored.size
        for key, earlier in unfinished.found.items() if unfinished else ():
            found[key] = earlier if is_repeat else earlier + found.get(key, Found())
        # Marked before the list is saved, so that runs warn of any crash; counted after, as only then will rows go.
        begun = replace(
            unfinished or UnfinishedErasure(),
            subjects=sorted(self._subjects),
            list_size=extended.size,
        )
        save_unfinished(engine, begun)
        save_erasure_list(engine, extended)
        save_unfinished(engine, replace(begun, found=found))
        return found

    def _remember_kept_keys(self, is_resumed: bool) -> None:
        """What is upstream is brought up to date first, so that only the erasure tells the two sets of keys apart."""
        engine = self._engine
        keeping = [
            e
            for e in self._ours
            if kept_keys(e) and not (is_resumed and has_remembered_keys(engine, e))
        ]
        above = engine.project.graph.ancestry(entity.key for entity in keeping)
        for entity in (entity for entity in self._ours if entity.key in above):
            if not self._update(entity) and entity in keeping:
                under_lock(
                    engine, entity, remember_keys
                )  # a flow that cannot run is reported when it is updated

    def _erase_from(self, entity: Entity, erased: ErasureList, found: dict[str, Found]) -> bool:
        """Returns whether its own rows were deleted."""
        engine, key = self._engine, entity.key
        self._note(f"Erasing from {key}.")

        def delete(run: TableRun) -> None:
            delete_erased(run, erased)

        def delete_kept(run: TableRun) -> None:
            found.setdefault(str(key), Found()).rows += delete_lost_keys(run)

        if error := under_lock(engine, entity, delete):
            self._errors[key] = error
            return False
        if kept_keys(entity) and not self._obstacle(entity):
            error = under_lock(engine, entity, delete_kept)
        if error := error or self._update(entity):
            self._errors[key] = f"it was not brought up to date. {error}"
        elif self._errors.keys().isdisjoint(engine.project.graph.ancestry([key])):
            forget_keys(engine, entity)
        return True

    def _update(self, entity: Entity) -> str | None:
        """Runs a Silver or Gold flow. Returns the error, if any."""
        if not entity.kind.derives_rows:
            return None
        if obstacle := self._obstacle(entity):
            return obstacle
        return materialize(self._engine, entity, RunOptions.of_today()).error

    def _obstacle(self, entity: Entity) -> str | None:
        """Say why the entity's flow cannot be run, if it cannot. An erasure loads nothing that a run would refuse."""
        if entity.paused:
            return "Its flow is disabled. Enable it."
        try:
            admit(self._engine, entity)
        except DkopsError as error:
            return str(error)
        return None

    def _receipt(self, found: dict[str, Found], failures: list[str]) -> Receipt:
        project = self._engine.project
        counts = {entity.key: found.get(str(entity.key), Found()) for entity in self._ours}
        failures += [
            f"The contracts of {domain} cannot all be loaded: {errors[0]}"
            for domain, errors in project.unloadable.items()
        ]
        return Receipt(
            {
                key: own
                for key, own in counts.items()
                if key in self._holding or own.rows or own.quarantined
            },
            [f"{failure}\nThen run {resume_erasure_command(project)}." for failure in failures],
            list(beyond_reach(self._engine, self._subjects, self._affected, found)),
        )
