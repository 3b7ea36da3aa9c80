"""Records inside an array of a JSON document, as `source.records` names it."""

import json

import pytest

from dkops_assets.formats.json.wrappers import find_records_path
from tests.formats.reading import Bad, read

PAGE = {
    "data": [{"id": 0}],
    "meta": {"note": 'a "]}', "x": [[1]]},
    "result": {"n": 2, "data": [{"id": 1}, {"id": 2}]},
}
ABSENT, BROKEN = Bad('no array at "result.data"'), Bad("cut short")


def ids(folder, content, path="result.data"):
    found = read(folder, content, "id LONG", "json", records=path)
    return [record if isinstance(record, Bad) else json.loads(record)["id"] for record in found]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (json.dumps(PAGE), [1, 2]),
        (json.dumps(PAGE, indent=2), [1, 2]),
        (json.dumps([PAGE, PAGE]), [1, 2, 1, 2]),
        (
            f'{json.dumps(PAGE)}\n{{"error": "slow down"}}\n{json.dumps(PAGE)}\n',
            [1, 2, ABSENT, 1, 2],
        ),
        (f'{{"result": {{"n": "open\n{json.dumps(PAGE)}\n', [BROKEN, 1, 2]),
        ('{"result": {"data": []}}', []),
        ('{"result": {"data": null}}', [ABSENT]),
        ('{"result.data": [{"id": 1}]}', [1]),
        (
            '{"result": {"data": [{"id": 1}, {"id": }, 7, {"id": 3}]}}',
            [1, Bad("not valid"), Bad("not a JSON object"), 3],
        ),
        ('{"result": {"data": [{"id": 1}', [1, BROKEN]),
        ('{"result": {"data": [{"id": 1}]', [1, BROKEN]),
        ("{}", [ABSENT]),
    ],
)
def test_the_records_of_each_document(tmp_path, content, expected):
    assert ids(tmp_path, content) == expected


def test_a_document_may_be_larger_than_any_buffer(tmp_path):
    many = [{"id": n, "pad": "x" * (n % 90)} for n in range(9000)]
    assert ids(
        tmp_path, json.dumps({"before": many, "data": many, "after": "y" * 200_000}), "data"
    ) == list(range(9000))


@pytest.mark.parametrize(
    ("head", "path"),
    [
        (
            '{"next": null, "result": {"data": [{"id": 1, "lines": [{"a": 1}, {"a": 2}]}]}}',
            "result.data",
        ),
        ('{"request_id": 7, "orders": [{"id": 1}, {"id"', "orders"),
        ('{"items": [{"id": 1}]}\n{"items": [{"id": 2}]}', "items"),
        ('{"order_id": 1, "items": [{"sku": 1}]}', None),
        ('{"no": 1, "lines": [{"sku": 1}]}\n{"no": 2, "lines": []}', None),
        ('{"name": "a", "values": [1, 2]}', None),
        ('[{"data": [{"id": 1}]}]', None),
    ],
)
def test_infer_tells_a_wrapper_from_a_record(head, path):
    assert find_records_path(head) == path
