"""Plans the write of a SQL or Python flow, when an input's data, its code or its contract changed."""

from collections.abc import Iterator
from dataclasses import replace

from dkops_assets.gold.frames import flow_frame
from dkops_assets.gold.inputs import Pinned, pin, place_of
from dkops_assets.graph.model import Entity, Key, PythonFlow, SqlFlow
from dkops_assets.state.store import fingerprint
from dkops_assets.state.turn import Turn
from dkops_assets.tables.screening import screen
from dkops_assets.tables.write import Append, Merge, Mode, Replace, Write


def plan_gold(turn: Turn, flow: SqlFlow | PythonFlow) -> Iterator[Write]:
    engine, entity, options = turn.engine, turn.entity, turn.options
    if (inputs := pin_inputs(turn)) is None:
        return
    cursor = {"inputs": {str(key): pinned.token for key, pinned in inputs.items()}, "code": _code(entity, flow)}
    is_due = options.full_refresh or turn.state.pending or (options.scheduled and entity.schedule)
    if cursor == turn.state.cursor and not is_due:
        return
    turn.outcome.details["inputs"] = {str(key): pinned.version for key, pinned in inputs.items()}
    assert entity.output
    keys = entity.output.merge_keys
    mode: Mode = Merge(keys) if keys else Replace()
    entities = engine.project.graph.entities
    hidden = {name for key in inputs if key in entities for name in entities[key].table.masked}
    with flow_frame(engine.spark, entity, {key: pinned.frame() for key, pinned in inputs.items()}) as frame:
        write = screen(
            entity, frame, mode, None if options.full_refresh else turn.table, turn.staging, turn.outcome, hidden
        )
    if options.full_refresh:
        mode = Replace()
    elif not turn.table:
        mode = Append()  # there is nothing to look for in a new table
    yield replace(write, mode=mode, stale_rejects="true", cursor=cursor)


def pin_inputs(turn: Turn) -> dict[Key, Pinned] | None:
    """None if one does not exist yet."""
    inputs = {}
    for source in turn.entity.inputs:
        place, format = place_of(turn.engine, source)
        if not (pinned := pin(turn.engine, place, format)):
            turn.lacks_input(str(source.key), place)
            return None
        inputs[source.key] = pinned
    return inputs


def _code(entity: Entity, flow: SqlFlow | PythonFlow) -> str:
    """Comments, owners and the like are left out: changing them needs no rebuild."""
    if isinstance(flow, SqlFlow):
        code: object = flow.query and flow.query.text
    else:
        code = [flow.function, *(path.read_bytes().hex() for path in sorted(flow.file.parent.rglob("*.py")))]
    table = entity.table
    columns = [(column.name, column.data_type.sql, column.nullable, column.default) for column in table.columns]
    checks = [(check.expr, check.on_failure) for check in table.checks]
    keys = entity.output and entity.output.merge_keys
    return fingerprint(code, columns, checks, table.primary_key, table.flag("merge_schema"), keys)
