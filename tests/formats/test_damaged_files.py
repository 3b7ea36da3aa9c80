"""Whatever happens to a file's bytes, staging gives records and reasons, and never a traceback."""

import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dkops_assets.authoring.inference.survey import survey_file
from tests.formats.reading import read
from tests.formats.samples import avro, parquet
from tests.support import jsonl

RECORDS = [{"id": n, "name": "Peña", "tags": [{"id": n}]} for n in range(3)]
TABLE = 'Title\nid,name\n1,"a\nb"\n2,Peña\n3,"c,""d"""\n'
SOUND = {
    "csv": [
        TABLE.encode(),
        TABLE.encode("utf-16"),
        gzip.compress(TABLE.encode(), mtime=0),
        b"id,name\n1,a\n2,b\n",
    ],
    "json": [
        text.encode()
        for text in (jsonl(*RECORDS), json.dumps(RECORDS), json.dumps(RECORDS, indent=1))
    ],
    "parquet": [parquet(id=[1, 2], name=["a", None])],
    "avro": [avro("long", 1, 2)],
}
PIECES = [
    b"",
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\\",
    b"\0",
    b"\xff",
    b"\xc3",
    b"{",
    b"[",
    b"]",
    b"\\ud800",
    b"id",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 5, 999]), st.sampled_from(PIECES)), max_size=4
)


@pytest.mark.parametrize("format", ["csv", "json"])
@settings(max_examples=200)
@given(st.data(), EDITS)
def test_damaged_text(tmp_path_factory, format, data, edits):
    content = damaged(data.draw(st.sampled_from(SOUND[format])), edits)
    records = read(tmp_path_factory.mktemp("staged"), content, "id LONG; name STRING", format)
    assert all(
        isinstance(json.loads(record), dict) for record in records if isinstance(record, str)
    )


@pytest.mark.parametrize("format", SOUND)
@given(st.data(), EDITS)
def test_inference_gives_a_reason_for_what_it_rejects(format, data, edits):
    [survey] = survey_file(
        "file", io.BytesIO(damaged(data.draw(st.sampled_from(SOUND[format])), edits))
    )
    assert survey.fault is None or survey.fault.strip()


def damaged(content, edits):
    for share, removed, piece in edits:
        position = int(share * len(content))
        content = content[:position] + piece + content[position + removed :]
    return content
