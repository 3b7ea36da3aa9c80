"""A run that is on record in the control table does not fail over that table's upkeep."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from dkops_assets.state import control
from dkops_assets.tables import record_tables
from dkops_assets.validation.outcome import Outcome
from tests.support import read_table


@pytest.mark.spark
def test_an_arrow_error_in_the_compaction_is_a_warning(shop, monkeypatch):
    def fail(*_):
        raise pa.ArrowInvalid("a broken footer")

    monkeypatch.setattr(record_tables, "_COMPACT_EVERY", 1)
    monkeypatch.setattr(control, "compact_records", fail)
    shop.bronze("feed", "id LONG")
    engine = shop.engine()
    outcome = Outcome()
    for run_id in ("first", "second"):
        control.record_run(
            engine, engine.project.entity("bronze_feed"), run_id, datetime.now(UTC), outcome
        )
    assert outcome.warnings == [
        "The control table's small files could not be compacted: a broken footer"
    ]
    assert len(read_table(control.control_place(engine).location)) == 2
