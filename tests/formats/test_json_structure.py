"""How JSON text is split into records, and what a broken record costs."""

import json

import pytest

from dkops_assets.formats.limits import MAX_RECORD_SIZE
from tests.formats.reading import Bad, read, stage

SPEC = "id INTEGER; n DECIMAL(38,2)"
A, B = '{"id": 1, "n": 12345678901234567890.10}', '{"id": 2}'
BROKEN = Bad("not valid JSON")
PRETTY = '{\n  "id": 1,\n  "x": [\n    {\n      "id": 9\n    }\n  ]\n}'

CASES = [
    (f"{A}\n{B}\n", [A, B]),
    (f"\ufeff{A}\r\n\r\n  {B}", [A, B]),
    (f"{A}\r{B}\r", [A, B]),
    (f"{A}{B}", [A, B]),
    (f"{A},\n{B},\n", [A, B]),
    (f"[{A},{B}]", [A, B]),
    (f"[\n  {A},\n  {B},\n]\n[{B}]".encode("utf-16"), [A, B, B]),
    (f"{PRETTY}\n{PRETTY}", [PRETTY, PRETTY]),
    ("[]", []),
    (" \n", []),
    (f'{A}\n{{"id": 4, "q\n{B}\n', [A, Bad("not valid JSON", '{"id": 4, "q'), B]),
    (f'{{"id":\n{A}\n{B}\n', [BROKEN, A, B]),
    (f'{{"id": 1}}, "n": 2}}\n{B}\n', [BROKEN, B]),
    (
        f"[INFO] started\n{B}\n12\n[1, 2]\n",
        [BROKEN, B, Bad("not a JSON object"), Bad("not a JSON object")],
    ),
    (f"{PRETTY.replace('1,', '1')}\n{PRETTY}", [BROKEN, PRETTY]),
    (
        f'[{A},{{"id": oops, "x": [1, 2]}},null,{B}]',
        [A, BROKEN, Bad("not a JSON object", "null"), B],
    ),
    (f'[{{"id": 3, "s": "open}},{A},{B}]', [BROKEN, A, B]),
    (f'[\n {{"id": 3, "s": [\n {A},\n {{"id": "x\n]', [BROKEN, A, BROKEN]),
    (f"[{A},{B}", [A, B, Bad("cut short")]),
    ('{"id":' + "[" * 40 + "]" * 40 + f"}}\n{B}", [Bad("nested"), B]),
    ('{"id":' + "[" * 100_000 + f"\n{B}", [Bad("nested"), B]),
    (json.dumps({f"k{n}": n for n in range(2001)}), [Bad("2,001 keys")]),
    ('{"id": ' + "9" * 5000 + "}", ['{"id": ' + "9" * 5000 + "}"]),
]


@pytest.mark.parametrize(("content", "expected"), CASES, ids=range(len(CASES)))
def test_records_keep_their_text_and_a_broken_one_costs_only_itself(tmp_path, content, expected):
    assert read(tmp_path, content, SPEC, "json") == expected


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_an_array_larger_than_the_buffer(tmp_path, indent):
    records = [
        {"id": n, "x": [{"id": n}, {"id": 0}], "s": 'a"},{"id' * (n % 300)} for n in range(1500)
    ]
    assert (
        list(map(json.loads, read(tmp_path, json.dumps(records, indent=indent), SPEC, "json")))
        == records
    )


def test_a_number_keeps_its_spelling_as_text_and_nan_is_read(tmp_path):
    content = '{"V": 1.10, "n": -Infinity, "x": {"V": 2.0, "s": "NaN"}, "y": [NaN, 1.50]}'
    _, [row] = stage(tmp_path, [content], "v STRING; n DOUBLE", "json")
    assert (row["v"], row["n"]) == ("1.10", float("-inf"))
    assert row["_rescued_data"] == '{"x":{"V":2,"s":"NaN"},"y":["NaN",1.5]}'


def test_an_oversized_record_costs_only_itself(tmp_path):
    content = f'{A}\n{{"s": "{"x" * (3 * MAX_RECORD_SIZE)}"}}\n{B}\n'
    assert read(tmp_path, content, SPEC, "json") == [A, Bad("16 MiB"), B]


def test_spark_judges_the_syntax_when_an_option_relaxes_it(tmp_path):
    options = {"allowUnquotedFieldNames": True, "allowComments": True}
    assert read(tmp_path, "// exported\n{id: 1}\n", SPEC, "json", options=options) == ["{id: 1}"]


def test_a_long_unquoted_word_costs_only_its_record_under_relaxed_syntax(tmp_path):
    content = f"{{id: {'x' * 1_000_000}}}\n{{id: 2}}\n"
    options = {"allowUnquotedFieldNames": True}
    assert read(tmp_path, content, SPEC, "json", options=options) == [BROKEN, "{id: 2}"]
