"""The map as JSON and Mermaid. The page is tested in a browser, among the integration tests."""

import json


def test_json_holds_callers_consumers_crossings_and_what_is_not_listed(mesh):
    mesh.elsewhere(called_by=["jobs/nightly.py:main"])
    mesh.site("gold_best", {"entity": "gold_stock", "domain": "supply"})
    drawn = json.loads(mesh.cli("map", "--format", "json").stdout)
    assert {
        (e["from"], e["to"]) for e in drawn["edges"] if e["crosses_domains"] or e["kind"] == "calls"
    } == {
        ("caller:sales.jobs/nightly.py:main", "sales.gold_export"),
        ("sales.gold_totals", "web-shop.gold_best"),
        ("supply.gold_stock", "consumer:web-shop.site"),
    }
    nodes = {node["id"]: node for node in drawn["nodes"]}
    assert {edge[end] for edge in drawn["edges"] for end in ("from", "to")} == set(nodes)
    assert nodes["web-shop.gold_best"]["classification"] == "confidential"
    assert [finding["rule"] for finding in nodes["consumer:web-shop.site"]["findings"]] == [
        "input_resolves"
    ]
    assert drawn["domains"][-1] == {"name": "supply", "external": True, "listed": False}


def test_mermaid_groups_domains_and_keeps_text_as_text(mesh, tmp_path):
    mesh.elsewhere(called_by=['a"]\nclick n0 <b>.py:main'])
    mesh.cli("map", "--output", tmp_path / "out/map.mmd")
    lines = [line.strip() for line in (tmp_path / "out/map.mmd").read_text().splitlines()]
    assert lines[:2] == ["flowchart LR", 'subgraph d0["sales"]']
    assert 'n6[/"a#34;#93;#10;click n0 #60;b#62;.py#58;main"/]' in lines
    assert sum("==>" in line for line in lines) == 2


def test_secrets_stay_off_the_map(mesh, monkeypatch):
    monkeypatch.setenv("TEAM", "hidden-value")
    mesh.totals(owner="${TEAM}", classification="${TEAM}")
    page = mesh.cli("map").stdout
    assert "${TEAM}" in page
    assert "hidden-value" not in page


def test_a_map_that_lacks_a_file_says_so(mesh):
    mesh.write("sales/flows/gold/totals/settings.yaml", "[")
    result = mesh.cli("map", "--json", status=1)
    assert "The map is incomplete" in result.stderr
    assert "web-shop.gold_best" in [node["id"] for node in json.loads(result.stdout)["nodes"]]


def test_a_column_lists_the_readers_of_that_column(shop):
    shop.bronze("orders", "id LONG; Region STRING; note STRING")
    shop.silver("orders", "bronze_orders", "id LONG; Region STRING; note STRING")
    north = "SELECT count(*) AS n FROM silver_orders WHERE region = 'north'"
    shop.gold("north", ["silver_orders"], "n LONG", north)
    shop.gold("coded", ["silver_orders"], "n LONG", python="def build(silver_orders): ...")
    shop.consumer("ids", {"entity": "silver_orders", "columns": ["id"]})
    shop.consumer("whole", "silver_orders")
    nodes = json.loads(shop.cli("map", "--format", "json").stdout)["nodes"]
    [columns] = [node["columns"] for node in nodes if node["id"] == "shop.silver_orders"]
    assert {column["name"]: column["read_by"] for column in columns} == {
        "id": ["consumer:shop.ids", "consumer:shop.whole"],
        "Region": ["consumer:shop.whole", "shop.gold_north"],
        "note": ["consumer:shop.whole"],
    }
    assert [column["may_be_read_by"] for column in columns] == [["shop.gold_coded"]] * 3
