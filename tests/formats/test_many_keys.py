"""JSON whose records have many different keys, though each has few."""

import json

import pyarrow as pa

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.types.spark_types import LONG, Type
from dkops_assets.formats.columns.shapes import join_shapes
from dkops_assets.formats.json import parsing
from dkops_assets.formats.staged import FAULTS, RECORD
from tests.formats.reading import stage


def test_the_shapes_of_objects_whose_keys_are_data_are_joined():
    keys = [f"user{number:05}" for number in range(20_000)]  # pair by pair, these take minutes
    shapes = [Type("STRUCT", fields=((key, LONG),)) for key in reversed(keys)]
    shapes.append(Type("STRUCT", fields=((keys[0], Type("DOUBLE")),)))
    assert join_shapes(shapes).fields == (
        (keys[0], Type("DOUBLE")),
        *((key, LONG) for key in keys[1:]),
    )


def test_many_keys_make_for_short_batches():
    texts = pa.array([json.dumps({f"key{number % 1000}": 1}) for number in range(5000)])
    batches = parsing.parse_records(texts, {}, 0, Source())
    assert sorted(number for batch in batches for number in batch.numbers) == list(range(5000))
    assert max(len(batch) * len(batch.fields) for batch in batches) <= parsing.CELLS_OF_A_BATCH


def test_short_batches_keep_each_value_and_error_with_its_record(tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "CELLS_OF_A_BATCH", 10)
    lines = ['{"id":0,"a":1}', '{"id":1,"day":"01/02/2026"}', '{"id":2,"b":null}', '{"id":3,}']
    lines += ['{"id":4,"c":[1]}', '{"id":5,"day":"25/02/2026"}']
    _, rows = stage(tmp_path, ["\n".join(lines)], "id LONG; day DATE", "json")
    assert [row[RECORD] for row in rows] == lines
    assert [row["id"] for row in rows] == [0, 1, 2, None, 4, 5]
    assert [bool(row[FAULTS]) for row in rows] == [False, False, False, True, False, False]
    assert [row["_rescued_data"] for row in rows] == [
        '{"a":1}',
        None,
        None,
        None,
        '{"c":[1]}',
        None,
    ]
    assert [str(row["day"]) for row in rows if row["day"]] == ["2026-02-01", "2026-02-25"]
