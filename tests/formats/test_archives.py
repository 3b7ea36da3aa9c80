"""Compressed files and zip archives are unpacked, within limits, or refused whole."""

import bz2
import gzip
import lzma

import pyarrow as pa
import pytest

from dkops_assets.formats import limits
from tests.formats.reading import Bad, as_split, read, stage
from tests.formats.samples import zipped

ROWS = b"id\n" + b"".join(b"%d\n" % n for n in range(500))
PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped({"../../a.csv": content}),
}


def error_of(folder, content):
    (result,), rows = stage(folder, [content], "id LONG")
    assert as_split(rows) == [Bad(result.error)]
    return result.error


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_gives_its_rows_or_none(tmp_path, kind):
    packed = PACKERS[kind](ROWS)
    deep = tmp_path / "two" / "down"  # so that a member named ../../a.csv would land in tmp_path
    deep.mkdir(parents=True)
    assert read(deep / "whole", packed, "id LONG") == read(deep / "plain", ROWS, "id LONG")
    assert f"{kind} archive" in error_of(deep / "cut", packed[:-30])
    assert not list(tmp_path.rglob("a.csv"))


@pytest.mark.parametrize("kind", ["gzip", "bz2", "xz", "zstd"])
def test_archives_that_were_joined_are_read_to_the_end(tmp_path, kind):
    assert read(tmp_path, PACKERS[kind](b"id\n1\n") + PACKERS[kind](b"2\n"), "id LONG") == [
        {"id": "1"},
        {"id": "2"},
    ]


def test_members_are_read_in_name_order_and_those_left_out_are_named(tmp_path):
    members = {
        "b.csv.gz": gzip.compress(b"id\n2\n"),
        "a.csv": "id\n1\n",
        "README.txt": "Hello",
        "_c.csv": "id\n3\n",
    }
    (result,), rows = stage(tmp_path, [zipped(members | {"__MACOSX/._a.csv": b"\0\5"})], "id LONG")
    assert as_split(rows) == [{"id": "1"}, {"id": "2"}]
    assert result.notes == ("README.txt, _c.csv in it: not read, because of the name.",)


def test_a_member_of_another_kind_is_named(tmp_path):
    (result,), _ = stage(tmp_path, [zipped({"a.csv": "id\n1\n", "b.csv": "<html>"})], "id LONG")
    assert result.records == 2
    assert result.error.startswith("in b.csv, the file is an HTML page")


def test_an_empty_or_encrypted_zip_is_no_empty_load(tmp_path):
    assert "no data file" in error_of(tmp_path / "empty", zipped({}))
    locked = bytearray(zipped({"a.csv": ROWS}))
    locked[locked.index(b"PK\x01\x02") + 8] |= 1
    assert "encrypted" in error_of(tmp_path / "locked", bytes(locked))


def test_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 2)
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 1000)
    assert "members" in error_of(tmp_path / "many", zipped({f"{n}.csv": "id\n" for n in range(3)}))
    assert "nested" in error_of(
        tmp_path / "deep", gzip.compress(bz2.compress(gzip.compress(gzip.compress(ROWS))))
    )
    for kind in ("bz2", "zip"):
        assert "250 times" in error_of(tmp_path / kind, PACKERS[kind](b"1" * 10**6))


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress])
def test_a_later_stream_is_read_after_padding_and_never_dropped_when_damaged(tmp_path, pack):
    first, second = pack(b"id\n1\n"), pack(b"2\n" * 600_000)
    assert (
        len(read(tmp_path / "padded", first + bytes(4) + pack(b"2\n") + bytes(4), "id LONG")) == 2
    )
    for name, damaged in {"flipped": b"?" + second[1:], "cut": second[:-9]}.items():
        assert read(tmp_path / name, first + damaged, "id LONG") == [Bad("cut short or damaged")]


def test_joined_zips_and_a_zipped_delta_table_are_refused(tmp_path):
    joined = zipped({"a.csv": "id\n1\n"}) + zipped({"b.csv": "id\n2\n"})
    assert read(tmp_path / "joined", joined, "id LONG") == [Bad("several that were joined")]
    table = zipped({"t/_delta_log/0.json": "{}", "t/a.csv": "id\n1\n"})
    assert read(tmp_path / "delta", table, "id LONG") == [Bad("holds a Delta table")]
