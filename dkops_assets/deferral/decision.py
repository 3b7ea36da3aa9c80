"""Decides which tables an environment reads in production, and which it builds itself.

A flow's table is deferred if production built it by the same recipe, and all that it reads is
production's too. The decision reads production's state files and nothing else, one entity at a
time and only when it is asked. It then holds for as long as its engine lives: one command, one
Dagster run or one tick of a sensor.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from threading import RLock

from dkops_assets.deferral.differences import find_differences, find_read_time
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.graph.model import Consumer, Entity, Input, Key, Place
from dkops_assets.graph.project import Project
from dkops_assets.graph.table_references import TableReference, state_folder_of
from dkops_assets.state.moves.detection import Move, find_old_quarantine
from dkops_assets.state.moves.stored_tables import stored_place
from dkops_assets.state.store import State, load_state


@dataclass(frozen=True)
class _Verdict:
    """Where one table is read. With neither field, there is no second table to choose.

    Attributes:
        reference: Production's table, if the entity is deferred.
        reason: Why the table is this environment's own, in words that follow "as".
    """

    reference: TableReference | None = None
    reason: str | None = None


class Deferral:
    """The decisions of one engine. `project.reference_to` asks them.

    Args:
        project: An environment that has `defer_to`, as it was loaded.

    Attributes:
        env: The name of the environment that is deferred to.
    """

    def __init__(self, project: Project) -> None:
        self.env = str(project.settings.environment.defer_to)
        self._project = project
        self._verdicts: dict[Key, _Verdict] = {}
        self._states: dict[Key, State | None] = {}
        self._lock = RLock()  # Flows that run side by side must get the same answers.

    @property
    def production(self) -> Project:
        """Today's contracts with production's paths, and this environment's credentials."""
        return _load_production(self._project)

    @cached_property
    def production_engine(self) -> Engine:
        """An engine for reading production's states. Nothing may be written through it."""
        return Engine(self.production)

    def forget(self) -> None:
        """Drop the decisions so far, for a reader that lives longer than a command."""
        with self._lock:
            self._verdicts.clear()
            self._states.clear()

    def find_reference(self, key: Key) -> TableReference | None:
        """Return production's table if the entity is deferred, and otherwise None."""
        return self._decide(key).reference

    def explain(self, key: Key) -> str | None:
        """Return why an entity's table is this environment's own, or None if it is not."""
        return self._decide(key).reason

    def state_of(self, key: Key) -> State | None:
        """Return the state of production's table, as it was when it was first asked for."""
        with self._lock:
            if key not in self._states:
                self._states[key] = load_state(self.production_engine, key)
            return self._states[key]

    def locate_state(self, key: Key, state: State) -> TableReference:
        """Return where the table is that production's state describes."""
        engine = self.production_engine
        place = stored_place(engine, state)
        quarantine = find_old_quarantine(engine, Move(key, place))
        return self._build_reference(key, place, quarantine, "delta")

    def locate_path(self, source: Input) -> Place | None:
        """Return production's place of an input that is read by its path, or None for our own."""
        theirs = self._input_places.get(source.place)
        if not theirs or not source.place:
            return None
        if source.lies_in:
            return theirs if self.find_reference(source.lies_in) else None
        return theirs if self._has_files(theirs) else None

    def _decide(self, key: Key) -> _Verdict:
        """Return an entity's verdict, after those of all that it reads."""
        graph = self._project.graph
        with self._lock:
            # A stack of our own, as a chain of tables may be longer than Python's may get.
            pending = [key]
            while pending:
                entity = graph.known.get(pending[-1])
                if not entity or entity.key in graph.cyclic:
                    self._verdicts[pending.pop()] = _Verdict()
                    continue
                undecided = [other for other in entity.upstream if other not in self._verdicts]
                undecided = [other for other in undecided if other not in pending]
                if undecided:
                    pending.append(undecided[0])
                    continue
                if entity.key not in self._verdicts:
                    self._verdicts[entity.key] = self._judge(entity)
                pending.pop()
            return self._verdicts[key]

    def _judge(self, entity: Entity) -> _Verdict:
        """Decide on an entity whose inputs are decided."""
        if entity.is_view:  # It is evaluated here, and an edit of it is in its readers' recipes.
            return self._judge_inputs(entity)
        if entity.external:
            return self._judge_unbuilt_table(entity)
        state = self.state_of(entity.key)
        if not state or not state.table_id:
            return _Verdict(reason=f"{self.env} has no such table")
        if not state.cursor:
            return _Verdict(reason=f"{self.env} has yet to build it")
        if entity.kind.ingest and not state.contract:
            return _Verdict(reason=f"{self.env} has not completed a run under its present contract")
        differences = find_differences(self._project, self.production, entity, state)
        if differences:
            keys = ", ".join(sorted(differences))
            return _Verdict(reason=f"it differs from {self.env}'s ({keys})")
        verdict = self._judge_inputs(entity)
        if verdict.reason:
            return verdict
        edited = self._find_unfollowed_edit(entity, state)
        if edited:
            return _Verdict(reason=f"{self.env}'s has yet to follow an edit of {edited.entity}")
        return _Verdict(self.locate_state(entity.key, state))

    def _find_unfollowed_edit(self, entity: Entity, state: State) -> Key | None:
        """Return an input that production has changed by an edit since its table last read it."""
        for source in entity.dependencies:
            if not source.decides_rows:
                continue
            for stored in self._project.graph.list_stored_inputs([source]):
                # An older state has only a view's own time, which is that of its newest input.
                read_at = find_read_time(state, stored.key) or find_read_time(state, source.key)
                theirs = self.state_of(stored.origin)
                if theirs and read_at and read_at < theirs.built_since:
                    return stored.origin
        return None

    def _judge_inputs(self, entity: Entity) -> _Verdict:
        """Return a verdict with a reason if one of the entity's inputs is an own table."""
        for key in _list_deciding_inputs(entity):
            if self._verdicts.get(key, _Verdict()).reason:
                return _Verdict(reason=f"it reads {key.entity}")
        return _Verdict()

    def _judge_unbuilt_table(self, entity: Entity) -> _Verdict:
        """Decide on a table that no flow of this project builds, and that so has no recipe.

        It is production's if that has one. Only hand-written code can have a table of its own.
        """
        twin = self.production.graph.known.get(entity.key)
        if not twin or twin.place == entity.place:
            return _Verdict()
        is_handwritten = self._project.graph.is_managed_here(entity) and not entity.paused
        has_own_table = bool(entity.place.location) and self._has_files(entity.place)
        if has_own_table and (is_handwritten or not self._has_files(twin.place)):
            return _Verdict(reason="it was written here")
        if not self._has_files(twin.place):
            return _Verdict()
        return _Verdict(self._build_reference(twin.key, twin.place, twin.quarantine, twin.format))

    def _has_files(self, place: Place) -> bool:
        """Tell whether a place holds anything. A table that only a catalog knows is taken to."""
        if not place.location:
            return True
        storage = self.production_engine.storage
        return any(storage.list(place.location)) or bool(storage.stat(place.location))

    def _build_reference(
        self, key: Key, place: Place, quarantine: Place, format: str
    ) -> TableReference:
        """Return a reference to production's table. It has no catalog name if a path will do."""
        if self._project.settings.platform.manages_tables:
            quarantine = replace(quarantine, location=None)
        elif place.location:
            place = Place(place.location)
            quarantine = Place(quarantine.location)
        folder = state_folder_of(self.production.settings, key)
        return TableReference(key, place, format, quarantine, folder, deferred_to=self.env)

    @cached_property
    def _input_places(self) -> dict[Place | None, Place | None]:
        """Production's place for each of our inputs' paths that is another one there."""
        twins = {reader.node: reader for reader in _list_readers(self.production)}
        places = {}
        for reader in _list_readers(self._project):
            twin = twins.get(reader.node)
            theirs = {source.key: source.place for source in twin.inputs} if twin else {}
            for source in reader.inputs:
                if theirs.get(source.key) != source.place:
                    places[source.place] = theirs.get(source.key)
        return places


def _list_readers(project: Project) -> list[Entity | Consumer]:
    return [*project.graph.known.values(), *project.graph.consumers]


def _list_deciding_inputs(entity: Entity) -> list[Key]:
    """Return the entities that decide a table's rows. The parent of a mere warning does not."""
    parents = [parent.origin for parent in entity.parents if parent.decides_rows]
    return [*entity.row_sources, *parents]


@lru_cache(maxsize=4)
def _load_production(project: Project) -> Project:
    """Return the contracts with the paths of the environment that a project defers to.

    All else, such as credentials and Spark, stays the deferring environment's. So production's
    secrets need not be set.

    Raises:
        ContractError: The paths of production's lake cannot be worked out.
    """
    settings = project.settings
    name = settings.environment.defer_to
    production = project.production
    assert production
    for key in ("lake", "checkpoint", "ops"):
        if "${" in production.settings.path(key):
            raise ContractError(
                f'{project.label(settings.file)}: "{settings.env}" defers to "{name}", whose '
                f'"paths.{key}" needs an environment variable that is not set. Set it here too.'
            )
    environment = settings.environment.model_copy(update={"defer_to": None})
    return replace(production, settings=replace(production.settings, environment=environment))
