"""A consumer's files: their bytes, their names, and whose they are."""

import json

import pyarrow.parquet as pq
import pytest

from dkops_assets.graph.project import inspect_project
from dkops_assets.storage.files import Storage
from tests.support import columns, jsonl

SPEC = "id LONG; topic STRING; note STRING"


def site(shop, *records, path="{column.topic}.json", format="json", **keys):
    shop.bronze("notes", SPEC)
    shop.silver("notes", "bronze_notes", SPEC)
    shop.gold("notes", ["silver_notes"], SPEC, "SELECT id + 0 AS id, topic, note FROM silver_notes")
    shop.consumer(
        "site",
        "gold_notes",
        exports=[{"from": "gold_notes", "format": format, "path": f"../site/{path}"} | keys],
    )
    deliver(shop, *records)


def deliver(shop, *records):
    shop.land(
        f"notes/{shop.clock}.json",
        jsonl(*(dict(zip(("id", "topic", "note"), r, strict=True)) for r in records)),
    )


def files(shop):
    return {
        str(f.relative_to(shop.root / "site")): f.read_text()
        for f in (shop.root / "site").rglob("*")
        if f.is_file()
    }


@pytest.mark.spark
def test_every_type_is_spelled_exactly_and_a_table_equals_its_export(shop):
    spec = (
        "id LONG; t STRING; d DECIMAL(38,2); at TIMESTAMP; day DATE; x DOUBLE; ok BOOLEAN; "
        "xs ARRAY<INT>; b BINARY"
    )
    sql = """SELECT * FROM VALUES
        (2, '=1+1', 123456789012345678901234567890.10BD, TIMESTAMP'2026-01-02 03:04:05.000006',
         DATE'2026-01-02', -0.5D, true, array(1, 2), X'00ff'),
        (1, 'a,"b"\\nñ', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
        (3, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL) AS v(id, t, d, at, day, x, ok, xs, b)"""
    shop.gold("all", [], spec, sql)
    formats = ("json", "jsonl", "csv", "parquet")
    shop.consumer(
        "site",
        "gold_all",
        exports=[{"from": "gold_all", "format": f, "path": f"../out/a.{f}"} for f in formats],
    )
    assert shop.run()["site"].rows_written == 12
    out = shop.root / "out"
    assert (out / "a.csv").read_text() == (
        'id,t,d,at,day,x,ok,xs,b\n1,"a,""b""\nñ",,,,,,,\n'
        "2,'=1+1,123456789012345678901234567890.10,2026-01-02T03:04:05.000006Z,2026-01-02,-0.5,true,"
        '"[1,2]",AP8=\n3,"",,,,,,,\n'
    )
    records = json.loads((out / "a.json").read_text(), parse_float=str)
    assert records == [
        json.loads(line, parse_float=str) for line in (out / "a.jsonl").read_text().splitlines()
    ]
    assert [(r["id"], r["t"], r["d"]) for r in records[1:]] == [
        (2, "=1+1", "123456789012345678901234567890.10"),
        (3, "", None),
    ]
    assert pq.read_table(out / "a.parquet")["id"].to_pylist() == [1, 2, 3]
    again = shop.run(full_refresh=True)["site"]
    assert (again.status, again.rows_read) == ("unchanged", 12)
    for format in formats:
        assert "No difference" in shop.cli("diff", "gold_all", out / f"a.{format}").output


@pytest.mark.spark
def test_values_name_files_that_stay_in_their_folder(shop):
    rows = [(1, "../up", "a"), (2, None, "b"), (3, "", "c"), (4, "é 1", "z"), (5, "é 1", "y")]
    site(shop, *rows, path="{column.topic}.jsonl", format="jsonl", order_by=["note"])
    shop.run()
    assert {
        name: [json.loads(line)["id"] for line in text.splitlines()]
        for name, text in files(shop).items()
    } == {
        "%2E%2E%2Fup.jsonl": [1],
        "__null__.jsonl": [2],
        "__empty__.jsonl": [3],
        "%C3%A9%201.jsonl": [5, 4],
    }
    before = files(shop)
    for topic, said in (
        ("__NULL__", "differ only in case"),
        ("__null__", "Two values would share"),
        ("x" * 300, "longer"),
    ):
        deliver(shop, (1, topic, "a"))
        assert said in shop.run(failing=["site"])["site"].error
        assert files(shop) == before


@pytest.mark.spark
def test_too_many_files_are_refused_before_any_is_written(shop):
    shop.gold("many", [], "id LONG", "SELECT id FROM range(10001)")
    shop.consumer(
        "site",
        "gold_many",
        exports=[{"from": "gold_many", "format": "csv", "path": "../site/{column.id}"}],
    )
    assert "more than 10,000 files" in shop.run(failing=["site"])["site"].error
    assert not (shop.root / "site").exists()


@pytest.mark.spark
@pytest.mark.quick
def test_only_our_files_are_replaced_or_deleted(shop):
    site(shop, (1, "a", "x"), (2, "b", "x"))
    shop.write("site/b.json", "theirs")
    assert "`dkops run --select site --full-refresh`" in shop.run(failing=["site"])["site"].error
    assert files(shop) == {"b.json": "theirs"}
    shop.run("site", full_refresh=True)
    whole = files(shop)
    assert whole["a.json"] == '[\n{"id":1,"topic":"a","note":"x"}\n]\n'

    shop.write("site/a.json", whole["a.json"].replace("x", "y"))
    (shop.root / "site/b.json").unlink()
    assert "written again" in shop.run()["site"].warnings[0] and files(shop) == whole

    next((shop.root / ".lake").rglob("published.*")).unlink()
    assert shop.run()["site"].status == "unchanged"  # adopted, by their bytes
    shop.write("site/c.json", "theirs")
    deliver(shop, (2, "a", "x"))
    shop.run()
    assert set(files(shop)) == {"a.json", "c.json"}


@pytest.mark.spark
def test_an_interrupted_export_is_finished_even_if_the_data_has_moved_on(shop, monkeypatch):
    site(shop, (1, "a", "x"), (2, "b", "x"))
    publish = Storage.publish

    def dying(self, path, content):
        publish(self, path, content)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Storage, "publish", dying)
        shop.run()
    assert len(files(shop)) == 1
    deliver(shop, (1, "c", "x"), (2, "c", "x"))
    shop.run()
    assert [len(json.loads(text)) for text in files(shop).values()] == [2]


@pytest.mark.spark
def test_with_nothing_new_an_export_needs_no_java(shop):
    site(shop, (1, "a", "x"))
    shop.run()
    done = shop.command("run", "--json", "--select", "site", env={"JAVA_HOME": str(shop.root)})
    assert [(asset["entity"], asset["status"]) for asset in json.loads(done.stdout)["assets"]] == [
        ("site", "unchanged")
    ]


@pytest.mark.spark
def test_a_change_above_is_compared_before_it_is_published(shop):
    site(shop, (1, "a", "x"), (2, "b", "x"), (3, "c", "x"))
    shop.run()
    before = files(shop), shop.delta("silver_notes").version()
    select = {"note": "if(id = 1, 'y', note)", "topic": "if(id = 3, 'd', topic)"}
    shop.silver("notes", "bronze_notes", SPEC, select=select)
    assert shop.cli("diff", "site", "site@new").stdout == "3 identical\n"
    assert shop.cli("diff", "site", "site@new", "--upstream", status=1).stdout.splitlines() == [
        "changed: site/a.json",
        '  - {"id":1,"topic":"a","note":"x"}',
        '  + {"id":1,"topic":"a","note":"y"}',
        "removed: site/c.json",
        "added: site/d.json",
        "1 identical, 1 changed, 1 added, 1 removed",
    ]
    found = shop.cli(
        "diff", "gold_notes", "gold_notes@new", "--upstream", "--key", "id", "--json", status=1
    )
    assert json.loads(found.stdout)["changed_by_column"] == {"topic": 1, "note": 1}
    assert (files(shop), shop.delta("silver_notes").version()) == before


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, '"secret" of gold_g is masked'),
        ({"from": "gold_h"}, "is not one of the inputs"),
        ({"path": "{column.di}.csv"}, '"di" is not a column'),
        ({"path": "out/"}, "names a folder"),
    ],
)
def test_mistakes_in_an_export_are_named(shop, keys, said):
    shop.table(
        "gold", "g", [*columns("id LONG"), {"name": "secret", "type": "STRING", "mask": "hide"}]
    )
    shop.consumer(
        "site", "gold_g", exports=[{"from": "gold_g", "format": "csv", "path": "a.csv"} | keys]
    )
    assert any(said in mistake.message for mistake in inspect_project(shop.root).mistakes)


@pytest.mark.spark
def test_a_file_is_not_lost_to_a_moved_export_a_hand_edit_or_another_environment(shop):
    def export(name):
        return {"from": "gold_one", "format": "csv", "path": f"../site/{name}"}

    shop.gold("one", [], "id LONG", "SELECT 1L AS id")
    shop.consumer("web", "gold_one", exports=list(map(export, "xyz")))
    shop.run()
    shop.consumer("web", "gold_one", exports=[export("x")])
    shop.consumer("app", "gold_one", exports=[export("y")])
    shop.write("site/z", "by hand")
    assert "stays" in shop.run()["web"].warnings[0]
    assert files(shop) == {"x": "id\n1\n", "y": "id\n1\n", "z": "by hand"}
    shop.write(
        "dkops.yaml",
        {"default_env": "dev", "environments": {"local": {}, "dev": {"paths": {"lake": ".dev"}}}},
    )
    assert 'belongs to the environment "local"' in shop.run(failing=["web", "app"])["web"].error
