"""Erases subjects from the whole lake, for `dkops erase`.

The steps are: add the subjects' hashes to the *erasure list*, which every later run obeys; delete
their rows and update each table downstream; export again; purge; and look for what may remain.
Once the list is saved, no step needs a value, and each is safe to repeat. That is how
`dkops erase --resume` finishes an erasure that has failed.

To *purge* a table is to delete the old files and log entries from which its deleted rows could
still be recovered.

An environment with `defer_to` has no list of its own, and so can only resume: it takes the other
environment's list through the same steps, on the tables that it has built itself.
"""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError, OwnershipError, StateError
from dkops_assets.governance.broken_flows import BrokenFlows
from dkops_assets.graph.commands import drop_table_command, resume_erasure_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.subjects import sort_upstream_first
from dkops_assets.operations.erasure.exports import erase_from_exports
from dkops_assets.operations.erasure.kept_keys import (
    delete_lost_keys,
    forget_keys,
    get_upsert_keys,
    has_remembered_keys,
    remember_keys,
)
from dkops_assets.operations.erasure.limits import describe_limits
from dkops_assets.operations.erasure.purge import has_data, purge_all, run_removal
from dkops_assets.operations.erasure.remaining_data import find_marked_tables, find_remaining_data
from dkops_assets.operations.erasure.request import ErasureRequest
from dkops_assets.runner.environments.deferred_run import discard_leftover
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.gate import admit
from dkops_assets.runner.materialize import materialize
from dkops_assets.runner.preparation.erased_rows import SubjectRows, delete_erased
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.erasures import (
    ErasureFindings,
    UnfinishedErasure,
    is_unfinished,
    load_unfinished,
    mark_finished,
    save_unfinished,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.lock import ERASURE_LOCK, locked
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.erasure_list import ErasureList, load_erasure_list, save_erasure_list


@dataclass
class Receipt:
    """What an erasure did, or in a dry run would do.

    Attributes:
        tables: How many rows and quarantined records of the subjects each table held.
        failures: What `--resume` has yet to do, each with its way out.
        limits: The places beyond the project's reach that may still hold the subjects.
    """

    tables: dict[Key, ErasureFindings] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)


def erase(
    engine: Engine, request: ErasureRequest | None, dry_run: bool, note: Callable[[str], None]
) -> Receipt:
    """Erase subjects from every table and export. A table that fails is named in the receipt.

        request = ErasureRequest("customer", [("The first value", "1042")])
        receipt = erase(engine, request, dry_run=False, note=print)

    Args:
        request: Whom to erase. None resumes: it goes through everyone on the list again.
        dry_run: Only count the rows that would be deleted.
        note: Is called with each line of progress.

    Raises:
        ContractError, DataError: The request is invalid, there is nothing to resume, or the
            environment defers to another, in which people must be erased.
        StateError: The erasure to be resumed had not saved its values.
        OwnershipError: A table belongs to another environment.
    """
    if request:
        _refuse_deferring_environment(engine)
    with engine.errors(masked=True), ExitStack() as stack:
        values = request.spell_values(engine) if request else []
        if not dry_run:
            stack.enter_context(locked(engine.settings, ERASURE_LOCK))
        stored = load_erasure_list(engine)
        unfinished = load_unfinished(engine)
        if not request:
            _require_resumable(stored, unfinished)
        if not stored:
            stored = ErasureList()
        requested = stored.make_list_of(request.subject, values) if request else stored
        subjects = set(requested.hashes)
        if unfinished:
            subjects.update(unfinished.subjects)

        erasure = _Erasure(engine, subjects, note)
        erasure.require_own_lake()
        if dry_run:
            return erasure.preview(requested)
        return erasure.perform(stored, requested, unfinished)


def _refuse_deferring_environment(engine: Engine) -> None:
    """Raise ContractError under `defer_to`, as the tables read elsewhere would keep the person."""
    deferral = engine.project.deferral
    if deferral:
        raise ContractError(
            f'Nothing was erased. "{engine.settings.env}" reads the tables of "{deferral.env}", '
            "which it never changes, and follows the erasures that are made there.\n"
            f"Erase with --env {deferral.env}. Then run {resume_erasure_command(engine.project)}."
        )


def _require_resumable(stored: ErasureList | None, unfinished: UnfinishedErasure | None) -> None:
    """Raise unless there is a saved erasure list, and it has the last erasure's values."""
    saved_size = stored.size if stored else 0
    if unfinished and unfinished.list_size > saved_size:
        raise StateError(
            "The last erasure stopped before it had saved its values.\nRepeat it, with the values."
        )
    if not stored:
        raise ContractError("Nobody has been erased from this lake, so there is nothing to resume.")


def _describe_unfinished_production(engine: Engine) -> list[str]:
    """Return a failure if the tables that this environment reads may still hold the subjects."""
    deferral = engine.project.deferral
    if not deferral or not is_unfinished(deferral.production_engine):
        return []
    return [
        f'The erasure in "{deferral.env}" has not finished, so what is built on its tables may '
        f"still hold the subject. Finish it there, with --resume --env {deferral.env}."
    ]


def _is_changed_here(engine: Engine, entity: Entity) -> bool:
    """Tell whether this environment may change an entity's table: it is ours, and not deferred."""
    project = engine.project
    return project.graph.is_managed_here(entity) and not project.is_deferred(entity)


def _require_no_unused_table(engine: Engine, entity: Entity) -> None:
    """Raise StateError if this environment has a table or quarantine of a deferred entity."""
    if open_table(engine, entity.place) or open_table(engine, entity.quarantine):
        raise StateError(
            f"it is deferred, and its unused table at {entity.place} may hold the subject.\n"
            f"Delete that with {drop_table_command(engine.project, entity.key)}."
        )


class _Erasure:
    """The steps of one erasure, for some kinds of subject such as "customer".

    In its methods, `stored` is the erasure list as it was saved before, `requested` is a list of
    only the people to erase now, and `counts` says what each table held, by `domain.entity`.
    """

    def __init__(
        self, engine: Engine, subjects: Collection[str], note: Callable[[str], None]
    ) -> None:
        self._engine = engine
        self._subjects = subjects
        self._note = note
        self._errors: dict[Key, str] = {}
        graph = engine.project.graph

        # The tables that have a column which identifies one of the subjects.
        self._marked_keys: set[Key] = set()
        for subject in subjects:
            self._marked_keys.update(find_marked_tables(engine.project, subject))
        # Those tables and all that are downstream of them, upstream first.
        affected: dict[Key, Entity] = {}
        for entity in sort_upstream_first(graph):
            if entity.key in self._marked_keys or any(key in affected for key in entity.upstream):
                affected[entity.key] = entity
        self._affected = list(affected.values())
        # The affected tables that this project manages, and that have been written.
        self._tables = [
            entity
            for entity in self._affected
            if _is_changed_here(engine, entity) and has_data(engine, entity)
        ]

    def require_own_lake(self) -> None:
        """Raise OwnershipError if a table is another environment's. Call this before any change.

        That environment's runs would read our erasure list, and delete the same people's rows.
        """
        engine = self._engine
        # While no table of these subjects is written, the other tables say whose lake this is.
        entities = self._tables or engine.project.graph.known.values()
        for entity in entities:
            try:
                with engine.errors(masked=True):
                    if _is_changed_here(engine, entity):
                        admit(engine, entity, only_removes=True)
            except OwnershipError as error:
                raise OwnershipError(f"Nothing was erased. {error}") from error
            except DkopsError as error:
                # One damaged table must not keep the subject in all the others.
                self._errors[entity.key] = str(error)

    def preview(self, requested: ErasureList) -> Receipt:
        """Return the receipt of a dry run, which changes nothing."""
        self._note(f"This would end time travel on {self._format_table_names()}.")
        counts = self._count_rows(requested)
        failures = [f"{key}: {error}" for key, error in self._errors.items()]
        return self._build_receipt(counts, failures)

    def perform(
        self, stored: ErasureList, requested: ErasureList, unfinished: UnfinishedErasure | None
    ) -> Receipt:
        """Run all the steps, and mark the erasure as finished if none of them failed."""
        engine = self._engine
        self._note(f"This ends time travel on {self._format_table_names()}.")
        self._remember_kept_keys(is_resumed=bool(unfinished))
        counts = self._save_list(stored, requested, unfinished)
        erasure_list = load_erasure_list(engine)
        assert erasure_list

        self._errors.clear()  # a fault that lasts is met again below
        self._discard_leftovers()
        for entity in self._tables:
            is_deleted = self._erase_from(entity, erasure_list, counts)
            if not is_deleted:
                counts.pop(str(entity.key), None)  # the receipt counts only rows that are gone
        affected_keys = {entity.key for entity in self._affected}
        self._errors |= erase_from_exports(engine, affected_keys, set(self._errors), self._note)
        purge_result = purge_all(engine, self._tables, self._note)

        failures = []
        for key, error in (purge_result.errors | self._errors).items():
            cause = error.removeprefix(f"{key.entity}: ")
            failures.append(f"{key}: {cause}")
        failures += find_remaining_data(engine, self._subjects, self._tables, failed=self._errors)
        failures += _describe_unfinished_production(engine)
        receipt = self._build_receipt(counts, failures)
        for key in purge_result.kept_logs:
            receipt.limits.append(
                f"The log of {key} cannot be cleaned, and keeps statistics of its rows, "
                "and the erasure's hashes, until it expires."
            )
        if not receipt.failures:
            mark_finished(engine)
        return receipt

    def _discard_leftovers(self) -> None:
        """Delete the tables that this environment once built of entities that it now defers.

        A table from before the environment had `defer_to` is not ours to delete, and is an error.
        """
        engine = self._engine
        affected_keys = {entity.key for entity in self._affected}
        for key, entity in engine.project.graph.known.items():
            try:
                with engine.errors(masked=True):
                    if not engine.project.is_deferred(entity):
                        continue
                    if discard_leftover(engine, entity):
                        self._note(f"Deleted this environment's earlier table of {key}.")
                    if key in affected_keys and engine.project.graph.is_managed_here(entity):
                        _require_no_unused_table(engine, entity)
            except DkopsError as error:
                self._errors[key] = str(error)

    def _format_table_names(self) -> str:
        if not self._tables:
            return "no table, as none is written yet"
        return ", ".join(str(entity.key) for entity in self._tables)

    def _count_rows(self, requested: ErasureList) -> dict[str, ErasureFindings]:
        """Return what each table holds of the requested people. Record the tables that fail."""
        engine = self._engine
        counts = {}
        for entity in self._tables:
            try:
                with engine.errors(masked=True):
                    table = open_table(engine, entity.place)
                    if not table and entity.producer:  # it may still lie at an old place
                        view, _ = load_read_only_view(engine, entity)
                        table = view.table
                    counts[str(entity.key)] = SubjectRows(engine, entity, table, requested).find()
            except DkopsError as error:
                self._errors[entity.key] = str(error)
        return counts

    def _save_list(
        self, stored: ErasureList, requested: ErasureList, unfinished: UnfinishedErasure | None
    ) -> dict[str, ErasureFindings]:
        """Add the requested people to the erasure list, and save and return their row counts.

        The counts include those of an unfinished erasure. A repeated request counts no row twice.
        """
        engine = self._engine
        counts = self._count_rows(requested)
        tables_by_subject = {}
        for subject in self._subjects:
            marked_keys = find_marked_tables(engine.project, subject)
            tables_by_subject[subject] = [str(key) for key in marked_keys]
        extended = stored.combine_with(replace(requested, tables=tables_by_subject))

        is_repeat = extended.size == stored.size
        earlier_counts = unfinished.found if unfinished else {}
        for name, earlier in earlier_counts.items():
            if is_repeat:
                counts[name] = earlier
            else:
                counts[name] = earlier + counts.get(name, ErasureFindings())

        # The erasure is marked as begun before the list is saved, so that runs warn after any
        # crash. The counts are saved after the list, since only then are the rows sure to go.
        begun = replace(
            unfinished or UnfinishedErasure(),
            subjects=sorted(self._subjects),
            list_size=extended.size,
        )
        save_unfinished(engine, begun)
        if not engine.project.deferral:
            save_erasure_list(engine, extended)
        save_unfinished(engine, replace(begun, found=counts))
        return counts

    def _remember_kept_keys(self, is_resumed: bool) -> None:
        """Save the keys that each upsert's query returns now, to see later which ones are gone.

        The upserts and all upstream of them are first brought up to date, so that nothing but the
        erasure tells the two sets of keys apart.
        """
        engine = self._engine
        upserts: list[Key] = []
        for entity in self._tables:
            if not get_upsert_keys(entity):
                continue
            if is_resumed and has_remembered_keys(engine, entity):
                continue  # those keys are from before any deletion, and cannot be computed again
            upserts.append(entity.key)
        upserts_and_ancestors = engine.project.graph.ancestry(upserts)
        for entity in self._tables:
            if entity.key not in upserts_and_ancestors:
                continue
            # Errors are ignored here. A flow that cannot run is reported by `_erase_from`.
            error = self._run_flow(entity)
            if not error and entity.key in upserts:
                run_removal(engine, entity, remember_keys)

    def _erase_from(
        self, entity: Entity, erasure_list: ErasureList, counts: dict[str, ErasureFindings]
    ) -> bool:
        """Delete the listed people's rows from one table, and then run its flow. Record any error.

        An upsert never deletes a row just because its query no longer returns the row's key, so it
        would keep rows that were derived from the erased people. A second step deletes those rows,
        and adds their number to `counts`.

        Returns:
            Whether the people's own rows were deleted, even if the flow then failed.
        """
        engine = self._engine
        key = entity.key
        self._note(f"Erasing from {key}.")

        def delete_listed_rows(run: TableRun) -> None:
            delete_erased(run, erasure_list)

        def delete_kept_rows(run: TableRun) -> None:
            """Delete the rows that the upsert kept, though the erasure took away their keys."""
            counts.setdefault(str(key), ErasureFindings()).rows += delete_lost_keys(run)

        error = run_removal(engine, entity, delete_listed_rows)
        if error:
            self._errors[key] = error
            return False
        if get_upsert_keys(entity) and not self._find_obstacle(entity):
            error = run_removal(engine, entity, delete_kept_rows)
        if not error:
            error = self._run_flow(entity)
        if error:
            self._errors[key] = f"it was not brought up to date. {error}"
        elif self._errors.keys().isdisjoint(engine.project.graph.ancestry([key])):
            forget_keys(engine, entity)  # after a failure upstream, `--resume` needs them
        return True

    def _run_flow(self, entity: Entity) -> str | None:
        """Bring a Silver or Gold table up to date, and return the error, if any. Skip others."""
        if not entity.kind.derives_rows or entity.is_view:
            return None
        obstacle = self._find_obstacle(entity)
        if obstacle:
            return obstacle
        return materialize(self._engine, entity, RunOptions.of_today()).error

    def _find_obstacle(self, entity: Entity) -> str | None:
        """Return why a run would refuse an entity's flow, or None. An erasure refuses it too."""
        if entity.paused:
            return "Its flow is disabled. Enable it."
        try:
            admit(self._engine, entity)
        except DkopsError as error:
            return str(error)
        return None

    def _build_receipt(self, counts: dict[str, ErasureFindings], failures: list[str]) -> Receipt:
        """Return the receipt. Each mistake that may hide a table's mark is one more failure."""
        project = self._engine.project
        receipt = Receipt()
        for entity in self._tables:
            count = counts.get(str(entity.key), ErasureFindings())
            if entity.key in self._marked_keys or count.rows or count.quarantined:
                receipt.tables[entity.key] = count
        for failure in [*failures, *self._describe_mistakes()]:
            receipt.failures.append(f"{failure}\nThen run {resume_erasure_command(project)}.")
        receipt.limits.extend(describe_limits(self._engine, self._subjects, self._affected, counts))
        return receipt

    def _describe_mistakes(self) -> list[str]:
        """Return a failure for each mistake in the contracts that may hide where the people are."""
        failures = []
        for domain, errors in self._engine.project.unloadable.items():
            failures.append(f"The contracts of {domain} cannot all be loaded: {errors[0]}")
        broken_flows = BrokenFlows(self._engine.privacy.review)
        for key in broken_flows.list_obstacles_to_erasure(self._subjects):
            if key not in self._errors:
                failures.append(
                    f"{key}: its flow has a mistake, so it is not known which tables hold the "
                    "subject. Mend what `dkops check` reports."
                )
        return failures
