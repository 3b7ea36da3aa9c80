"""The statements that change a table which only Spark reaches. They are recorded, and not run."""

from types import SimpleNamespace

import pytest

from dkops_assets.contracts.platforms import DATABRICKS
from dkops_assets.graph.model import Place
from dkops_assets.tables.record_tables import update_records
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.upkeep import purge

TABLE = "`main`.`shop`.`orders`"
RETENTION = "delta.deletedFileRetentionDuration"
NO_RETENTION = f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('{RETENTION}' = 'interval 0 hours')"
OWN_RETENTION = f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('{RETENTION}' = 'interval 30 days')"
DEFAULT_RETENTION = f"ALTER TABLE {TABLE} UNSET TBLPROPERTIES ('{RETENTION}')"
VACUUM = f"VACUUM {TABLE}"


class RecordingSpark:
    def __init__(self):
        self.statements = []
        self.refused = None

    def sql(self, statement):
        self.statements.append(statement)
        if statement == self.refused:
            raise RuntimeError("refused")
        return SimpleNamespace(collect=list)


@pytest.fixture
def managed_table(monkeypatch):
    """Gives a table with some properties, which Databricks manages."""

    def build(properties):
        settings = SimpleNamespace(platform=DATABRICKS)
        engine = SimpleNamespace(spark=RecordingSpark(), settings=settings)
        place = Place(None, ("main", "shop", "orders"))
        table = Snapshot(engine, place, "id", 3, (), (), properties, "")
        monkeypatch.setattr(purge, "open_table", lambda *_: table)
        return table

    return build


@pytest.mark.parametrize(
    ("properties", "restoration"),
    [
        ({}, DEFAULT_RETENTION),
        ({RETENTION: "interval 30 days"}, OWN_RETENTION),
        ({RETENTION: "interval 0 hours"}, DEFAULT_RETENTION),  # A killed purge left this.
    ],
)
def test_a_purge_vacuums_with_no_retention_and_restores_it(managed_table, properties, restoration):
    table = managed_table(properties)
    assert purge.purge(table) is False
    assert table.engine.spark.statements == [NO_RETENTION, VACUUM, restoration]


def test_the_retention_is_restored_when_the_vacuum_fails(managed_table):
    table = managed_table({RETENTION: "interval 30 days"})
    table.engine.spark.refused = VACUUM
    with pytest.raises(RuntimeError, match="refused"):
        purge.purge(table)
    assert table.engine.spark.statements == [NO_RETENTION, VACUUM, OWN_RETENTION]


@pytest.mark.parametrize(
    "properties", [{"delta.enableDeletionVectors": "true"}, {"delta.columnMapping.mode": "name"}]
)
def test_a_purge_first_rewrites_files_that_may_hide_values(managed_table, properties):
    table = managed_table(properties)
    purge.purge(table)
    reorg = f"REORG TABLE {TABLE} APPLY (PURGE)"
    assert table.engine.spark.statements == [reorg, NO_RETENTION, VACUUM, DEFAULT_RETENTION]


def test_records_are_updated_with_sql(managed_table):
    table = managed_table({})
    update_records(table, {"notes": "NULL"}, "rows > 0")
    assert table.engine.spark.statements == [f"UPDATE {TABLE} SET notes = NULL WHERE rows > 0"]
