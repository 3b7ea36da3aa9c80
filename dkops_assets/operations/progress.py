"""Tells from the lake whether a table or an export has followed its inputs. Sensors ask this.

It is the part of `dkops status` that needs neither a listing of Landing nor a look at data files.
"""

from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, is_outage
from dkops_assets.exports.planner import pin_export_inputs
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.published_files import load_published
from dkops_assets.tables.lock import ERASURE_LOCK, is_locked


def has_unread_inputs(engine: Engine, reader: Entity | Consumer) -> bool:
    """Tell whether an input table has data that a table, or a consumer's files, do not reflect.

    An edit of the reader's contract does not count. If its state is damaged, the answer is yes, so
    that a run reports the damage.

    Raises:
        DkopsError: The storage or Spark cannot be reached.
    """
    try:
        with engine.errors_of(reader):
            if isinstance(reader, Consumer):
                return _has_unexported_inputs(engine, reader)
            # A view stores nothing, and a deferred table is another environment's to run.
            if reader.is_view or reader.kind.ingest or engine.project.is_deferred(reader):
                return False
            view, _ = load_read_only_view(engine, reader)
            return bool(set(planner_of(reader).waiting(view).names) - {"its contract"})
    except DkopsError as error:
        if is_outage(error):
            raise
        return True


def _has_unexported_inputs(engine: Engine, consumer: Consumer) -> bool:
    """Tell whether an export's input differs from what its files were made from."""
    exported = load_published(engine, consumer).inputs or {}
    for export, pinned in pin_export_inputs(engine, consumer).items():
        source = consumer.find_exported_input(export)
        if source and pinned and exported.get(str(source.origin)) != pinned.token:
            return True
    return False


def is_being_written(engine: Engine, subject: Entity | Consumer) -> bool:
    """Tell whether any process is writing a table or a consumer's files now, or erasing someone."""
    own_lock = str(subject.node).replace("/", ".")
    return is_locked(engine.settings, own_lock) or is_locked(engine.settings, ERASURE_LOCK)
