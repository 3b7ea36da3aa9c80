"""A stream's position belongs to one source, and means nothing in another of the same name."""

import shutil

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from dkops_assets.bronze.streams.readers import is_finished_upload_sql
from dkops_assets.bronze.streams.sources import SourceState
from dkops_assets.contracts.models.source import Source
from dkops_assets.engine.sql import build_constant_array
from dkops_assets.formats.content.skipped_names import is_unfinished
from dkops_assets.state.ledger.model import StreamPosition

CLUSTER, ORDERS, RETURNS = "the Kafka cluster", 'the topic "orders"', 'the topic "returns"'
KNOWN = StreamPosition({"orders/0": 5}, 2, identity={CLUSTER: "c", ORDERS: "t"})
UPGRADED = StreamPosition({"orders/0": 5}, 2)


@pytest.mark.parametrize(
    ("stream", "offsets", "identity", "cause"),
    [
        (KNOWN, {"orders/0": 9, "orders/1": 1}, {CLUSTER: "c", ORDERS: "t"}, None),
        (KNOWN, {"orders/0": 5, "returns/0": 1}, {CLUSTER: "c", ORDERS: "t", RETURNS: "r"}, None),
        (KNOWN, {"orders/0": 9}, {CLUSTER: "other", ORDERS: "t"}, CLUSTER),
        (KNOWN, {"orders/0": 5}, {CLUSTER: "c", ORDERS: "other"}, ORDERS),
        (KNOWN, {"returns/0": 9}, {CLUSTER: "c", RETURNS: "r"}, ORDERS),
        (UPGRADED, {"orders/0": 9}, {CLUSTER: "c", ORDERS: "t"}, None),
        (UPGRADED, {"orders/0": 2}, {CLUSTER: "c", ORDERS: "t"}, "the partition orders/0"),
        (UPGRADED, {"returns/0": 9}, {CLUSTER: "c", RETURNS: "r"}, ORDERS),
    ],
)
def test_which_topics_continue_a_position(stream, offsets, identity, cause):
    found = SourceState(offsets, identity).describe_replacement(stream)
    assert found.startswith(cause) if cause else found is None


@pytest.mark.long
def test_a_replaced_delta_source_is_refused_until_a_full_refresh(shop):
    source = shop.root / "landing/f"
    shop.bronze("f", "id LONG", "delta", ingest_type="streaming")
    write_deltalake(source, pa.table({"id": [1]}))
    shop.run()
    shutil.rmtree(source)
    write_deltalake(source, pa.table({"id": [2]}))
    assert "--full-refresh" in shop.run(failing=["bronze_f"])["bronze_f"].error
    shop.run(full_refresh=True)
    write_deltalake(source, pa.table({"id": [3]}), mode="append")
    shop.run(full_refresh=True)
    assert shop.rows("bronze_f", "id") == [(1,), (2,), (3,)]


def test_a_stream_that_replaces_changed_files_is_not_left_to_auto_loader():
    assert Source().suits_auto_loader
    assert not Source(on_change="replace").suits_auto_loader


@pytest.mark.spark
def test_auto_loader_leaves_out_the_uploads_that_a_listing_skips(shop):
    names = [
        "a.csv",
        "a.csv.TMP",
        "a.csv._COPYING_",
        "a.download/a.csv",
        "x/_temporary/0/a.csv",
        "part/a.partly",
    ]
    paths = [f"s3://bucket/feed/{name}" for name in names]
    rows = (
        shop.spark()
        .range(1)
        .selectExpr(f"explode({build_constant_array(paths, 'string')}) AS path")
    )
    found = [row.path for row in rows.where(is_finished_upload_sql("path")).collect()]
    assert found == [path for path in paths if not is_unfinished(path)] == [paths[0], paths[-1]]


@pytest.mark.long
def test_a_new_source_is_read_from_its_start_wherever_the_first_one_began(shop):
    source = shop.root / "landing/f"
    shop.bronze(
        "f", "id LONG", "delta", {"options": {"startingVersion": "1"}}, ingest_type="streaming"
    )
    for numbers in ((1, 2), (3, 4)):
        shutil.rmtree(source, ignore_errors=True)
        for number in numbers:
            write_deltalake(source, pa.table({"id": [number]}), mode="append")
        shop.run(full_refresh=True)
    assert shop.rows("bronze_f", "id") == [(2,), (3,), (4,)]
