"""An archive is one table, or `source.members` chooses one. A tar archive is read like a zip."""

import gzip
import io
import json
import random
import tarfile

import pytest

from dkops_assets.formats import limits, output
from dkops_assets.formats.content.member_globs import MemberGlob
from tests.formats.reading import Bad, as_split, stage
from tests.formats.samples import avro_of, parquet, xlsx, zipped
from tests.support import jsonl, said

SPEC = "id LONG; amount LONG"
ORDERS = "id,amount\n1,100\n"
PRODUCTS = "id,title\n9,desk\n"
DIFFERENT = "members have different columns"


def load(folder, content, spec=SPEC, format="csv", **source):
    """Return the ids of a file's records, or its error if the whole file is one invalid record."""
    (result,), rows = stage(folder, [content], spec, format, **source)
    if result.error and len(rows) == 1:
        assert as_split(rows) == [Bad(result.error)]
        return result.error
    return [row["id"] for row in rows]


def tarred(members, format=tarfile.PAX_FORMAT):
    """Return a tar archive. A member whose content is None is a symbolic link."""
    target = io.BytesIO()
    with tarfile.open(fileobj=target, mode="w", format=format) as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            content = (text or "").encode()
            member.size = len(content)
            if name.endswith("/"):
                member.type = tarfile.DIRTYPE
            elif text is None:
                member.type = tarfile.SYMTYPE
            archive.addfile(member, io.BytesIO(content))
    return target.getvalue()


def write_table(format, row):
    """Return a file of one record, whose values are whole numbers."""
    if format == "csv":
        return f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"
    if format == "xlsx":
        return xlsx(data=[list(row), list(row.values())])
    if format == "parquet":
        return parquet(**{name: [value] for name, value in row.items()})
    if format == "avro":
        return avro_of(dict.fromkeys(row, "long"), row)
    if format == "xml":
        cells = "".join(f"<{name}>{value}</{name}>" for name, value in row.items())
        return f"<rows><row>{cells}</row></rows>"
    return json.dumps(row)


@pytest.mark.parametrize("format", ["csv", "xlsx", "parquet", "avro", "json", "xml"])
@pytest.mark.parametrize("product", [{"id": 9, "title": 5}, {"sku": 9, "title": 5}])
def test_two_tables_are_refused_whole_until_the_glob_chooses(tmp_path, format, product):
    inner = zipped({"products": write_table(format, product)})
    order = write_table(format, {"id": 1, "amount": 100})
    content = zipped({"a/inner.zip": inner, "b/orders": order})
    error = load(tmp_path, content, format=format)
    assert "unlike b/orders, a/inner.zip/products " in error
    assert "source.members" in error
    assert load(tmp_path, content, format=format, members="orders*") == [1]
    assert DIFFERENT in load(tmp_path, content, format=format, members="*")


def test_the_message_names_the_columns_unless_they_may_be_private(tmp_path):
    content = zipped({"orders.csv": ORDERS, "products.csv": PRODUCTS})
    assert "products.csv lacks amount and has title." in load(tmp_path, content)
    masked = [{"name": "id", "type": "LONG"}, {"name": "amount", "type": "LONG", "mask": "a.b.c"}]
    assert "lacks amount and has 1 column(s)." in load(tmp_path, content, masked)


def test_spellings_and_members_without_rows_are_no_difference(tmp_path):
    spec = [{"name": "id", "type": "LONG"}, {"name": "amount", "type": "LONG", "aliases": ["sum"]}]
    members = {
        "1.csv": "id,amount,Ship To\n1,1,a\n",
        "2.csv": "ship_to;AMOUNT;Id\nb;2;2\n",
        "3.csv": "id,sum,shipto,\n3,3,c,\n",
        "4.csv": "",
        "5.csv": "id,title\n",
    }
    assert load(tmp_path, zipped(members), spec) == [1, 2, 3]


def test_an_empty_column_of_a_workbook_is_no_difference(tmp_path):
    members = {
        "1.xlsx": xlsx(data=[["id", "amount"], [1, 5]]),
        "2.xlsx": xlsx(data=[["id", "amount"], [2, None]]),
    }
    assert load(tmp_path, zipped(members), format="xlsx") == [1, 2]


def test_a_table_that_gained_a_column_loads_once_the_glob_says_so(tmp_path):
    content = zipped({"orders1.csv": ORDERS, "orders2.csv": "id,amount,note\n2,5,a\n"})
    assert "orders1.csv lacks note" in load(tmp_path, content)
    assert load(tmp_path, content, members="orders*.csv") == [1, 2]


def test_a_member_of_malformed_rows_costs_only_itself(tmp_path):
    content = zipped({"1.csv": ORDERS, "2.csv": "id,amount\n1,2,3,4\n5,6,7,8\n"})
    assert load(tmp_path, content)[0] == 1


def test_text_outside_fixed_positions_is_no_difference(tmp_path):
    spec = [{"name": "id", "type": "LONG", "position": [1, 2]}]
    content = zipped({"a.txt": "01\n", "b.txt": "02 more\n"})
    assert load(tmp_path, content, spec, "fixed_width") == [1, 2]


def many(*keys):
    return [dict.fromkeys(("id", *keys), 1)] * 10


@pytest.mark.parametrize(
    ("spec", "parts", "is_one_table"),
    [
        (SPEC, [many("amount"), many("amount", "note"), many()], True),
        (f"{SPEC}; note LONG", [many("amount"), many("note")], True),
        (SPEC, [many("amount", "note") + many("amount"), many("amount", "coupon")], True),
        (SPEC, [many("amount", "note"), many("amount", "coupon"), many("amount")], True),
        (SPEC, [many("amount", "note")[:1], many("amount", "coupon")[:1]], True),
        (SPEC, [many("amount", "note"), many("amount", "coupon")], False),
        (SPEC, [many("amount"), many("title"), many()], False),
        (SPEC, [many("amount") + many("Amount"), many("title")], False),
        (SPEC, [many("day", "amount")[:1], many("day", "title")[:1]], False),
        ("id LONG", [many("amount")[:1], many("title")[:1]], False),
    ],
)
def test_optional_keys_are_told_from_another_kind_of_record(tmp_path, spec, parts, is_one_table):
    members = {f"{number}.json": jsonl(*part) for number, part in enumerate(parts)}
    loaded = load(tmp_path, zipped(members), spec, "json")
    if is_one_table:
        assert len(loaded) == sum(map(len, parts))
    else:
        assert DIFFERENT in loaded


@pytest.mark.parametrize("row_group_bytes", [0, 2**20])
def test_a_refused_archive_takes_only_its_own_rows_along(tmp_path, monkeypatch, row_group_bytes):
    monkeypatch.setattr(output, "_ROW_GROUP_BYTES", row_group_bytes)
    mixed = zipped({"orders.csv": ORDERS, "products.csv": PRODUCTS})
    good = zipped({"a.csv": "id,amount\n3,1\n", "b.csv": "id,amount\n4,1\n"})
    _, rows = stage(tmp_path, ["id,amount\n2,1\n", mixed, good], SPEC)
    assert [row["id"] for row in rows] == [2, None, 3, 4]


@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("orders*.csv", "export/ORDERS-1.CSV", True),
        ("orders*.csv", "orders.csv.gz", True),
        ("orders*.csv", "orders/products.csv", False),
        ("orders*.csv", "old_orders.csv", False),
        ("/orders.csv", "orders.csv", True),
        ("/orders.csv", "backup/orders.csv", False),
        ("2026/*.csv", "export/2026/a.csv", True),
        ("2026/*.csv", "2026/03/a.csv", False),
        ("2026/**/*.csv", "2026/a.csv", True),
        ("2026/", "2026/03/a.csv", True),
        ("2026\\*.csv", "2026/a.csv", True),
        ("orders [1].csv", "orders [1].csv", True),
        ("año.csv", "an\u0303o.csv", True),
    ],
)
def test_how_the_glob_matches(glob, path, matches):
    assert MemberGlob(glob).matches(path) == matches


def test_what_the_glob_leaves_out_is_neither_unpacked_nor_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 1)
    members = {"a.gz": b"\x1f\x8b damaged", "README.txt": "", "t/_delta_log/0.json": "{}"}
    content = zipped(members | {"orders.csv": ORDERS})
    (result,), _ = stage(tmp_path, [content], SPEC, members="*.csv")
    assert (result.error, result.notes, result.records) == (None, (), 1)
    in_table = zipped({"t/_delta_log/0.json": "{}", "t/a.csv": ORDERS})
    assert "Delta table" in load(tmp_path, in_table, members="*.csv")


def test_the_glob_reaches_into_inner_archives_or_chooses_them_whole(tmp_path):
    march = zipped({"orders.csv": ORDERS, "products.csv": PRODUCTS})
    content = zipped({"march.zip": march, "april.zip": zipped({"a.csv": "id,amount\n2,1\n"})})
    assert load(tmp_path, content, members="orders.csv") == [1]
    assert load(tmp_path, content, members="/march.zip/o*") == [1]
    assert load(tmp_path, content, members="april.zip") == [2]
    damaged = zipped({"photos.zip": march[:-30], "orders.csv": ORDERS})
    assert "damaged" in load(tmp_path, damaged, members="orders.csv")
    assert load(tmp_path, damaged, members="/orders.csv") == [1]


def test_the_glob_has_no_effect_on_a_file_without_members(tmp_path):
    for content in (ORDERS, gzip.compress(ORDERS.encode())):
        assert load(tmp_path, content, members="other.csv") == [1]


def test_a_glob_that_matches_nothing_names_what_is_there(tmp_path):
    content = zipped({"in.zip": zipped({"a.csv": ORDERS}), "products.csv": PRODUCTS})
    assert "It holds in.zip/a.csv, products.csv." in load(tmp_path, content, members="orders*")
    hidden = zipped({"_a.csv": ORDERS})
    assert "_a.csv (never read" in load(tmp_path, hidden, members="_a.csv")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_tar_archive_is_read_like_a_zip(tmp_path, pack, format):
    members = {"./": "", f"./{'ñ' * 99}/orders.csv": ORDERS, "./._a": "x", "./b.csv": PRODUCTS}
    content = pack(tarred(members, format))
    assert DIFFERENT in load(tmp_path, content)
    assert load(tmp_path, content, members="orders.csv") == [1]


def test_a_tar_archive_never_loses_a_member_in_silence(tmp_path, monkeypatch):
    whole = tarred({"a.csv": ORDERS, "b.csv": ORDERS})
    assert load(tmp_path, whole) == [1, 1]
    cuts = [512, 1024, 1536, 2048, *random.Random(1).sample(range(300, 2560), 10)]
    for damaged in (whole + whole, whole[:1024] + b"?" + whole[1025:], *(whole[:n] for n in cuts)):
        assert "tar archive is cut short or damaged" in load(tmp_path, damaged)
    assert "link" in load(tmp_path, tarred({"a.csv": ORDERS, "b.csv": None}))
    assert "damaged" in load(tmp_path, tarred({"a" * 2**21: ORDERS}))
    monkeypatch.setattr(limits, "MAX_TAR_ENTRIES", 1)
    assert "entries" in load(tmp_path, whole)


@pytest.mark.spark
def test_a_refused_archive_loads_at_the_next_run_once_members_is_set(shop):
    shop.bronze("f", SPEC, "csv")
    shop.land("f/1.zip", zipped({"a_products.csv": PRODUCTS, "orders.csv": ORDERS}))
    assert "source.members" in said(shop.run(failing=["bronze_f"])["bronze_f"])
    shop.bronze("f", SPEC, "csv", {"members": "orders.csv"})
    shop.run()
    assert shop.rows("bronze_f", "id amount") == [(1, 100)]


@pytest.mark.long
def test_a_quarantined_archive_is_reloaded_and_its_chosen_members_are_backfilled(shop):
    spec = "id LONG; price DOUBLE"
    members = {
        "a.csv": PRODUCTS,
        "o1.csv": "id;price;n\n1;0,5;1.234\n",
        "o2.csv": "id;price;n\n2;0.5;1.234\n",
    }
    shop.bronze("f", spec, "csv", on_invalid="quarantine")
    shop.land("f/1.tgz", gzip.compress(tarred(members)))
    shop.run()
    assert not shop.records("bronze_f")
    shop.bronze("f", spec, "csv", {"members": "o*"}, on_invalid="quarantine")
    assert "--reload" in said(shop.run()["bronze_f"])
    shop.run(reload="1.tgz")
    shop.bronze("f", f"{spec}; n DOUBLE", "csv", {"members": "o*"}, on_invalid="quarantine")
    shop.run()
    assert shop.rows("bronze_f", "id n") == [(1, 1234.0), (2, 1.234)]


@pytest.mark.long
def test_diff_mixes_no_tables(shop):
    shop.bronze("f", SPEC, "csv")
    mixed = shop.write("mixed.zip", zipped({"orders.csv": ORDERS, "products.csv": PRODUCTS}))
    plain = shop.write("orders.csv", ORDERS)
    assert DIFFERENT in shop.cli("diff", mixed, plain, status=1).output
    shop.cli("diff", shop.write("same.tar", tarred({"orders.csv": ORDERS})), plain)
