"""The contracts that `dkops infer` proposes for files and Delta tables."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import jsonschema
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.formats.samples import avro, parquet
from tests.support import jsonl


def infer(shop, *contents, feed="feed"):
    shop.cli("init")
    for index, content in enumerate(contents):
        shop.land(f"{feed}/{index}", content)
    return json.loads(shop.cli("infer", shop.root / "landing" / feed, "--json").stdout)


def types(result):
    return {column["name"]: column["type"] for column in result["columns"]}


def contract(shop, name="feed"):
    return json.loads((shop.root / f"ingestion/batch/{name}.json").read_text())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", " -20 ", ""], "LONG"),
        (["08123", "28001"], "STRING"),
        (["+34600111222"], "STRING"),
        (["1" * 20], "STRING"),
        (["1", "2.5"], "DECIMAL(18,3)"),
        (["1.234,56", "7"], "DECIMAL(18,4)"),
        (["1,234.56"], "DECIMAL(18,4)"),
        (["1,234"], "STRING"),
        (["0.30000000000000004"], "DOUBLE"),
        (["1.5e-07", "2"], "DOUBLE"),
        (["12E4"], "STRING"),
        (["Sí", "no"], "BOOLEAN"),
        (["2026-03-25"], "DATE"),
        (["2026-02-30"], "STRING"),
        (["2026-03-25", "2026-03-25T10:00:00Z"], "TIMESTAMP"),
        (["01/02/2026", "25/03/2026"], "DATE"),
        (["3/25/2026 9:30"], "TIMESTAMP"),
        (["01/02/2026"], "STRING"),
        ([""], "STRING"),
    ],
)
def test_the_type_of_a_csv_column(shop, values, expected):
    assert (
        types(infer(shop, "id;v\n" + "".join(f"1;{value}\n" for value in values)))["v"] == expected
    )


def test_every_value_counts(shop):
    assert types(infer(shop, "id,v\n" + f"1,{'1' * 15}\n" * 130_000 + "2,n/a\n")) == {
        "id": "LONG",
        "v": "STRING",
    }


def test_json_keeps_its_structure(shop):
    first = {
        "zip": "28001",
        "n": 1,
        "at": "2026-03-25T10:00:00Z",
        "who": {"id": 1, "tags": []},
        "any": 1,
    }
    second = {"n": 2.5, "who": {"tags": ["a"], "ok": True}, "any": {"a": 1}}
    assert types(infer(shop, jsonl(first), json.dumps([second], indent=2))) == {
        "zip": "STRING",
        "n": "DECIMAL(38,3)",
        "at": "TIMESTAMP",
        "who": "STRUCT<id: LONG, tags: ARRAY<STRING>, ok: BOOLEAN>",
        "any": "STRING",
    }


def test_names_are_snake_case_with_aliases_where_a_run_needs_them(shop):
    result = infer(
        shop,
        "Código Postal,orderId,Precio $,Precio %,#\n1,2,3,4,5\n",
        "CODIGO_POSTAL,order id\n1,2\n",
    )
    assert [(column["name"], column.get("aliases")) for column in result["columns"]] == [
        ("codigo_postal", None),
        ("order_id", None),
        ("precio_1", ["Precio $"]),
        ("precio_2", ["Precio %"]),
        ("column_1", ["#"]),
    ]


SPANISH = "Ventas;;\nid;día;importe\n1;25/03/2026;5,2\n".encode("cp1252")


def test_only_what_holds_for_all_files_is_pinned(shop):
    infer(shop, SPANISH, gzip.compress(SPANISH), feed="alike")
    assert contract(shop, "alike")["source"] == {
        "format": "csv",
        "path": "{path.landing}/alike",
        "options": {"header": "true", "sep": ";", "encoding": "windows-1252"},
        "decimal": ",",
        "date_order": "dmy",
    }
    infer(shop, SPANISH, "id,día,importe\n1,3/25/2026,5.2\n")
    assert contract(shop)["source"] == {
        "format": "csv",
        "path": "{path.landing}/feed",
        "options": {"header": "true"},
    }


def test_a_doubt_is_named(shop):
    assert "date_order" in " ".join(infer(shop, "id,day\n1,01/02/2026\n")["notes"])


def test_the_contracts_follow_the_schemas_that_they_name(shop):
    infer(shop, SPANISH)
    for file in (shop.root / "tables/bronze/feed.json", shop.root / "ingestion/batch/feed.json"):
        document = json.loads(file.read_text())
        jsonschema.validate(document, json.loads((file.parent / document["$schema"]).read_text()))
    assert shop.project().mistakes == ()


def test_no_file_is_overwritten(shop):
    shop.write(".gitignore", "mine\n")
    infer(shop, "id\n1\n")
    edited = [shop.write(name, "{}") for name in ("dkops.yaml", "tables/bronze/feed.json")]
    shop.cli("init")
    assert "already exists" in shop.cli("infer", "landing/feed", status=1).output
    assert [path.read_text() for path in (*edited, shop.root / ".gitignore")] == [
        "{}",
        "{}",
        "mine\n",
    ]


def test_init_does_not_hide_a_dkops_configuration(shop):
    shop.write("config/config.json", {"environments": {}})
    shop.cli("init")
    assert not (shop.root / "dkops.yaml").exists()


def test_a_wrong_path_or_domain_gets_the_nearest(shop):
    shop.write("dkops.yaml", {"domains": ["sales", "stock"]})
    for domain in ("sales", "stock"):
        (shop.root / domain).mkdir()
    shop.land("orders/1.csv", "id\n1\n")
    shop.land("books/1.xls", b"\xd0\xcf\x11\xe0")
    assert "sales, stock" in shop.cli("infer", "landing/orders", status=2).output
    assert (
        "landing/orders"
        in shop.cli("infer", "landing/ordres", "--domain", "sales", status=1).output
    )
    assert "workbook" in shop.cli("infer", "landing/books", "--domain", "sales", status=1).output
    shop.cli("infer", "landing/orders", "--domain", "sales")
    assert shop.project().entity("bronze_orders").key.domain == "sales"


@pytest.mark.integration
def test_inferred_contracts_run_as_they_are(shop):
    infer(shop, SPANISH, 'id;día;importe\n2;"open;1\n3;01/02/2026;1.234\n', feed="csv")
    infer(shop, "1,a\n2,b\n", feed="bare")
    infer(
        shop,
        jsonl({"Id": 1, "who": {"tags": ["a"]}, "any": 1}, {"Id": 2, "any": {"a": 1}}),
        feed="json",
    )
    infer(shop, avro(["null", "long"], 1, None), feed="avro")
    shop.land(
        "parquet/year=2026/1.parquet", parquet(**{"Order Id": [1], "at": [datetime(2026, 3, 25)]})
    )
    infer(shop, feed="parquet")
    write_deltalake(shop.root / "landing/delta", pa.table({"OrderId": [7]}))
    infer(shop, feed="delta")
    shop.run()
    assert shop.rows("bronze_csv", "id dia importe") == [
        (1, date(2026, 3, 25), Decimal("5.2")),
        (3, date(2026, 2, 1), Decimal(1234)),
    ]
    assert len(shop.quarantine("bronze_csv")) == 1
    assert shop.rows("bronze_bare", "column_1 column_2") == [(1, "a"), (2, "b")]
    assert shop.rows("bronze_json", "id who any") == [
        (1, {"tags": ["a"]}, "1"),
        (2, None, '{"a":1}'),
    ]
    assert shop.rows("bronze_avro", "id") == [(1,), (None,)]
    assert shop.rows("bronze_parquet", "order_id year") == [(1, 2026)]
    assert shop.rows("bronze_delta", "order_id") == [(7,)]
