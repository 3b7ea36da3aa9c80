"""Tells from the lake how far a table or an export has followed its inputs. Sensors ask this.

It is the part of `dkops status` that needs neither a listing of Landing nor a look at data files.
"""

from dataclasses import dataclass

from dkops_assets.deferral.differences import describe_contract
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, is_outage
from dkops_assets.exports.planner import pin_export_inputs
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.published_files import load_published
from dkops_assets.tables.lock import ERASURE_LOCK, is_locked


@dataclass(frozen=True)
class Progress:
    """How far a flow's table has come.

    Attributes:
        follows_contract: Its rows were made under today's contract.
        has_unread_inputs: An input table has data that it has not read, or a write is unfinished.
    """

    follows_contract: bool
    has_unread_inputs: bool


def find_progress(engine: Engine, entity: Entity) -> Progress:
    """Return the progress of a table of ours.

    A table whose state is damaged, or does not describe it, follows nothing. Its run will say why.

    Raises:
        DkopsError: The storage or Spark cannot be reached.
    """
    try:
        with engine.errors_of(entity):
            view, state = load_read_only_view(engine, entity)
            planner = planner_of(entity)
            if entity.kind.ingest:
                contract = describe_contract(engine.project, entity)
                return Progress(bool(state and state.contract == contract), False)
            is_edited = not view.cursor or bool(planner.edits and planner.edits(view))
            unread = set(planner.waiting(view).names) - {"its contract"}
            return Progress(not is_edited, bool(unread))
    except DkopsError as error:
        if is_outage(error):
            raise
        return Progress(follows_contract=False, has_unread_inputs=True)


def has_unread_inputs(engine: Engine, reader: Entity | Consumer) -> bool:
    """Tell whether an input has data that a table, or a consumer's files, do not reflect.

    A view stores nothing, and a deferred table is another environment's to run.

    Raises:
        DkopsError: The storage or Spark cannot be reached.
    """
    if isinstance(reader, Consumer):
        return _has_unexported_inputs(engine, reader)
    if reader.is_view or engine.project.is_deferred(reader):
        return False
    return find_progress(engine, reader).has_unread_inputs


def _has_unexported_inputs(engine: Engine, consumer: Consumer) -> bool:
    """Tell whether an export's input differs from what its files were made from.

    If the record or an input is damaged, the answer is yes, so that a run reports it.
    """
    try:
        with engine.errors_of(consumer):
            exported = load_published(engine, consumer).inputs or {}
            for export, pinned in pin_export_inputs(engine, consumer).items():
                source = consumer.find_exported_input(export)
                if source and pinned and exported.get(str(source.origin)) != pinned.token:
                    return True
            return False
    except DkopsError as error:
        if is_outage(error):
            raise
        return True


def is_being_written(engine: Engine, subject: Entity | Consumer) -> bool:
    """Tell whether any process is writing a table or a consumer's files now, or erasing someone."""
    own_lock = str(subject.node).replace("/", ".")
    return is_locked(engine.settings, own_lock) or is_locked(engine.settings, ERASURE_LOCK)
