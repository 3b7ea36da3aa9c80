"""What Dagster shows of a feed's deliveries and periods, and of a table's quarantine."""

from datetime import UTC, datetime

import dagster as dg
import pyarrow as pa
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest
from deltalake import write_deltalake

from dkops_assets import build_definitions
from dkops_assets.bronze.verdicts import in_arrow
from dkops_assets.graph.technical_columns import QUARANTINE_COLUMNS
from dkops_assets.orchestration.display.partitions import find_calendar, list_partition_keys
from dkops_assets.orchestration.display.tables import describe_stored_table
from dkops_assets.state.ledger import archive
from tests.orchestration.support import Daemon, checks, execute, key
from tests.support import jsonl

LANDING = dg.AssetKey(["shop", "landing", "landing_o"])
DAY_IN_NAME = {"columns_from_path": r"(?P<day>[\d-]{10})"}


def cells(table, fields):
    return [tuple(record.data[name] for name in fields.split()) for record in table.records]


def shown(instance, asset):
    """The metadata that an asset's page shows."""
    return instance.get_latest_materialization_event(asset).asset_materialization.metadata


def described(shop, name):
    engine = shop.engine()
    return describe_stored_table(engine, engine.project.entity(name))


def green_periods(daemon):
    partitions = daemon.definitions.resolve_asset_graph().get(LANDING).partitions_def
    keys = partitions.get_partition_keys(dynamic_partitions_store=daemon.instance)
    statuses = daemon.instance.get_status_by_partition(LANDING, keys, partitions)
    return [name for name in keys if statuses[name]]


def stale_causes(daemon, asset):
    graph = daemon.definitions.resolve_asset_graph()
    loading = LoadingContextForTest(daemon.instance)
    return CachingStaleStatusResolver(daemon.instance, graph, loading).get_stale_causes(asset)


def test_deliveries_are_listed_through_a_refusal_an_acceptance_and_a_retraction(shop, instance):
    shop.bronze("o", "id LONG", expect={"min_rows": 2}, on_invalid="quarantine")
    shop.land("o/*a*|.json", jsonl({"id": 1}, {"id": "x"}, {"id": 2}))
    daemon = Daemon(shop, instance)
    result = execute(daemon.definitions, instance)
    first = (1, "*a*|.json", "loaded", 2, 1, "schema: 1 quarantined.")
    fields = "delivery file state rows quarantined reason"
    assert cells(shown(instance, key("bronze_o"))["deliveries"], fields) == [first]
    rejected = checks(result)["bronze_o", "schema"].metadata["quarantined_rows"]
    assert rejected == shown(instance, key("bronze_o"))["quarantined_rows"]
    [(reason, file, record)] = cells(rejected, "reason file record")
    assert reason.startswith('id: "x" is not') and file.startswith("o/") and '"x"' in record
    assert cells(rejected, "delivery record_number") == [("1", "2")]

    shop.land("o/b.json", jsonl({"id": 3}))
    result = execute(daemon.definitions, instance)
    assert not result.success and not result.get_asset_materialization_events()
    listed = checks(result)["bronze_o", "min_rows"].metadata["deliveries"]
    [refused, _] = cells(listed, "delivery state reason")
    assert refused[:2] == (2, "refused") and "min_rows" in refused[2] and "dkops" not in refused[2]
    [observed] = result.get_asset_observation_events()
    assert observed.event_specific_data.asset_observation.metadata["deliveries"] == listed
    daemon.tick("ledger_sensor")
    daemon.tick("ledger_sensor")
    assert shown(instance, LANDING)["deliveries"] == listed
    assert len(instance.fetch_materializations(LANDING, limit=9).records) == 1
    assert not stale_causes(daemon, key("bronze_o"))

    shop.cli("accept", "bronze_o", "--delivery", 2)
    shop.cli("retract", "bronze_o", "--delivery", 1)
    daemon.tick("ledger_sensor")
    expected = [(2, "waiting", 0), (1, "retracted", 0)]
    assert cells(shown(instance, LANDING)["deliveries"], "delivery state rows") == expected
    instance.report_runless_asset_event(dg.AssetMaterialization(LANDING))
    daemon.tick("ledger_sensor")
    assert cells(shown(instance, LANDING)["deliveries"], "delivery state rows") == expected


def test_the_list_is_short_and_keeps_the_deliveries_that_need_a_repair(shop, monkeypatch):
    shop.spark = None
    monkeypatch.setattr(archive, "PAGE_FILES", 10)
    shop.bronze("o", "id LONG", on_invalid="fail")
    for number in range(1, 32):
        shop.land(f"o/{number}.json", jsonl({"id": number}))
    shop.run()
    listed = cells(described(shop, "bronze_o")["deliveries"], "delivery rows")
    assert listed == [(number, 1) for number in range(31, 11, -1)]

    shop.cli("retract", "bronze_o", "--delivery", 2)
    shop.land("o/bad.json", jsonl({"id": "x"}))
    for number in range(33, 60):
        shop.land(f"o/{number}.json", jsonl({"id": number}))
    shop.run(failing=["bronze_o"])
    listed = cells(described(shop, "bronze_o")["deliveries"], "delivery state reason")
    assert [line[:2] for line in listed[20:]] == [(32, "refused"), (2, "retracted")]
    assert '"x" is not' in listed[20][2]


@pytest.mark.parametrize("protection", ["mask", "classification"])
def test_values_that_became_hidden_are_in_no_reason_and_no_record(shop, instance, protection):
    shop.spark = None
    limits = {"on_invalid": "quarantine", "expect": {"max_invalid_fraction": 0.5}}
    shop.bronze("o", "id LONG; pin LONG", **limits)
    shop.land("o/1.json", jsonl({"id": 1, "pin": 1}, {"id": 2, "pin": "secret"}))
    shop.run()
    shop.land("o/2.json", jsonl({"id": 3, "pin": "secret"}))
    shop.run(failing=["bronze_o"])
    before = described(shop, "bronze_o")
    assert all("secret" in repr(before[name]) for name in ("deliveries", "quarantined_rows"))
    not_reloaded = Daemon(shop, instance)

    table = {"classification": "confidential"}
    if protection == "mask":
        pin = {"name": "pin", "type": "LONG", "mask": "security.masks.hide"}
        table = {"columns": [{"name": "id", "type": "LONG"}, pin]}
    shop.bronze("o", "id LONG; pin LONG", table=table, **limits)
    after = described(shop, "bronze_o")
    assert cells(after["quarantined_rows"], "reason delivery") == [("pin: ***", "1")]
    assert "secret" not in repr(after)
    not_reloaded.tick("ledger_sensor")
    assert cells(shown(instance, LANDING)["deliveries"], "state") == [("refused",), ("loaded",)]
    assert "secret" not in repr(shown(instance, LANDING))


def test_a_masked_column_that_left_the_contract_stays_hidden(shop):
    shop.spark = None
    pin = {"name": "pin", "type": "STRING", "mask": "security.masks.hide"}
    columns = [{"name": "id", "type": "LONG"}, pin]
    shop.bronze("o", "id LONG", table={"columns": columns}, on_invalid="quarantine")
    shop.land("o/1.json", jsonl({"id": 1, "pin": "secret"}, {"id": "x", "pin": "secret"}))
    shop.run()
    shop.bronze("o", "id LONG", on_invalid="quarantine")
    metadata = described(shop, "bronze_o")
    assert cells(metadata["preview"], "id") == [("1",)]
    assert "secret" not in repr(metadata)


def test_a_quarantine_without_record_numbers_takes_more_rows_without_spark(shop):
    shop.spark = None
    shop.bronze("o", "id LONG", on_invalid="quarantine")
    shop.land("o/1.json", jsonl({"id": 1}, {"id": "x"}))
    with pytest.MonkeyPatch.context() as patch:  # as earlier releases wrote it
        patch.setattr(in_arrow, "_choose_quarantine_columns", lambda _: dict(QUARANTINE_COLUMNS))
        shop.run()
    shop.land("o/2.json", jsonl({"id": 2}, {"id": "y"}))
    shop.run()
    rows = described(shop, "bronze_o")["quarantined_rows"]
    assert [column.name for column in rows.schema.columns] == [
        "reason",
        "file",
        "delivery",
        "record",
    ]
    assert cells(rows, "delivery") == [("2",), ("1",)]


@pytest.mark.long
@pytest.mark.spark
def test_silver_and_gold_show_their_rejected_rows_but_no_value_of_an_input_with_a_mask(
    shop, instance
):
    small = [{"name": "small", "expr": "id < 5", "on_failure": "quarantine"}]
    tiny = [{"name": "tiny", "expr": "id < 2", "on_failure": "quarantine"}]
    shop.bronze("o", "id LONG; pin STRING")
    shop.silver("o", "bronze_o", "id LONG", table={"checks": small})
    shop.gold("o", ["silver_o"], "id LONG", "SELECT id + 0 AS id FROM silver_o", checks=tiny)
    shop.allow_gold_from_bronze()
    shop.land("o/1.json", jsonl(*({"id": id, "pin": "secret"} for id in (1, 2, 7))))
    results = checks(execute(build_definitions(shop.root), instance))
    silver = results["silver_o", "small"].metadata["quarantined_rows"]
    assert cells(silver, "delivery record_number") == [("1", "3")] and "secret" in repr(silver)
    gold = results["gold_o", "tiny"].metadata["quarantined_rows"]
    assert cells(gold, "record") == [('{"id":2}',)]

    pin = {"name": "pin", "type": "STRING", "mask": "security.masks.hide"}
    shop.bronze("o", "id LONG", table={"columns": [{"name": "id", "type": "LONG"}, pin]})
    assert "secret" not in repr(described(shop, "silver_o"))


@pytest.mark.long
@pytest.mark.spark
def test_a_new_silver_table_shows_no_masked_column_that_left_its_sources_contract(shop):
    pin = {"name": "pin", "type": "STRING", "mask": "security.masks.hide"}
    shop.bronze("o", "id LONG", table={"columns": [{"name": "id", "type": "LONG"}, pin]})
    shop.land("o/1.json", jsonl({"id": 1, "pin": "secret"}, {"id": 7, "pin": "secret"}))
    shop.run()
    shop.bronze("o", "id LONG", table={"merge_schema": True})
    small = [{"name": "small", "expr": "id < 5", "on_failure": "quarantine"}]
    shop.silver("o", "bronze_o", "id LONG", table={"checks": small})
    shop.run()
    metadata = described(shop, "silver_o")
    assert "secret" not in repr(metadata)
    assert cells(metadata["quarantined_rows"], "reason record_number") == [("small: ***", "2")]
    shown_in_a_terminal = shop.cli("show", "silver_o", "--quarantine").output
    assert "small" in shown_in_a_terminal and "secret" not in shown_in_a_terminal


@pytest.mark.long
@pytest.mark.spark
def test_a_delta_source_shows_the_version_that_was_loaded(shop, instance):
    shop.bronze("o", "id LONG", format="delta")
    for id in (1, 2):
        write_deltalake(shop.root / "landing/o", pa.table({"id": [id]}), mode="append")
    daemon = Daemon(shop, instance)
    assert execute(daemon.definitions, instance).success
    daemon.tick("ledger_sensor")
    for asset in (LANDING, key("bronze_o")):
        assert shown(instance, asset)["loaded_up_to"].value == "version 1"


@pytest.mark.parametrize("since", [{"since": "2026-01"}, {}])
def test_the_periods_that_came_are_green_until_they_are_retracted(shop, tmp_path, since):
    expect = {"every": "month", "period": "day", "min_rows": 1} | since
    shop.bronze("o", "id LONG; day DATE", source=DAY_IN_NAME, expect=expect)
    this_month = f"{datetime.now(UTC):%Y-%m}"
    with dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        daemon = Daemon(shop, instance)
        daemon.tick("ledger_sensor")
        assert execute(daemon.definitions, instance).success
        for months in (["2026-03", this_month], ["2026-01"]):
            for month in months:
                shop.land(f"o/{month}-01.json", jsonl({"id": 1}))
            daemon.deliveries()
            assert daemon.launch(daemon.request()).success
            daemon.tick("ledger_sensor")
        assert green_periods(daemon) == ["2026-01", "2026-03", this_month]
        assert not stale_causes(daemon, key("bronze_o"))
        assert not daemon.request()

        shop.cli("retract", "bronze_o", "--file", "2026-03*")
        shop.land("o/2026-04-01.json", "\n")
        job = daemon.definitions.resolve_job_def("run_shop")
        assert not job.execute_in_process(instance=instance, raise_on_error=False).success
        daemon.tick("ledger_sensor")
        assert green_periods(daemon) == ["2026-01", this_month]
        assert len(shown(instance, LANDING)["deliveries"].records) == 4


def test_a_history_that_a_users_run_has_written_is_not_wiped(shop, instance):
    expect = {"every": "month", "period": "day", "since": "2026-01"}
    shop.bronze("o", "id LONG; day DATE", source=DAY_IN_NAME, expect=expect)

    @dg.asset(key=LANDING, partitions_def=dg.StaticPartitionsDefinition(["2026-02"]))
    def download() -> None:
        pass

    dg.materialize([download], instance=instance, partition_key="2026-02")
    Daemon(shop, instance).tick("ledger_sensor")
    [event] = instance.fetch_materializations(LANDING, limit=9).records
    assert event.partition_key == "2026-02"


def test_two_locations_with_keys_of_their_own_share_no_dynamic_partitions(shop):
    shop.bronze("o", "id LONG", expect={"every": "day"})

    def add_prefix(spec):
        return spec.replace_attributes(key=spec.key.with_prefix("dev"))

    graph = build_definitions(shop.root, map_spec=add_prefix).resolve_asset_graph()
    partitions = graph.get(LANDING.with_prefix("dev")).partitions_def
    assert partitions.name == "periods of dev/shop/landing/landing_o"


@pytest.mark.parametrize(
    ("zone", "expect"),
    [
        ("Europe/Madrid", {"every": "hour", "since": "2025-10-25", "except": "2025-10-27"}),
        ("Europe/Madrid", {"every": "hour", "since": "2026-03-28T13"}),
        ("Europe/Madrid", {"every": "hour", "since": "2025-10-25", "except": "2025-10-26"}),
        ("Europe/Madrid", {"every": "hour", "since": "2026-03-28", "except": "2026-03-29T02"}),
        ("America/Santiago", {"every": "day", "since": "2025-09", "except": "2025-W38"}),
        ("Asia/Kolkata", {"every": "weekday", "since": "2026-01-03", "except": "2026-01-06"}),
        ("UTC", {"every": "week", "since": "2026-01-01", "except": ["2026-W03", "2026-02"]}),
        ("Pacific/Auckland", {"every": "month", "since": "2020-02-15", "except": "2020-08"}),
    ],
)
def test_the_partitions_are_the_periods_of_the_calendar(shop, zone, expect):
    shop.write("dkops.yaml", {"timezone": zone})
    shop.bronze("o", "id LONG", expect=expect)
    project = shop.project()
    calendar = find_calendar(project, project.entity("bronze_o"))
    period = calendar.find_period(calendar.since.start)
    for _ in range(72):
        period = period.following
    now = period.start.replace(tzinfo=calendar.zone, minute=30)
    periods = calendar.list_periods(None, now)
    expected = [name for period in periods for name in list_partition_keys(calendar, period)]
    partitions = build_definitions(project).resolve_asset_graph().get(LANDING).partitions_def
    assert partitions.get_partition_keys(current_time=now) == expected
