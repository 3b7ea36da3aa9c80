"""What `dkops check` prints, and what it leaves out."""

import json
import subprocess
import sys

import pytest

from dkops_assets.testing import assert_governed


def findings(mesh, *arguments, status=1):
    return json.loads(mesh.cli("check", "--json", *arguments, status=status).stdout)["findings"]


def test_a_sound_project_passes(mesh):
    assert mesh.cli("check").stdout == "Checked 4 entities: no findings.\n"
    assert findings(mesh, status=0) == []


def test_text_and_json_name_file_line_and_rule(mesh):
    mesh.totals(classification="public")
    [found] = findings(mesh)
    file = "sales/flows/gold/totals/settings.yaml"
    where = {"domain": "sales", "entity": "gold_totals", "file": file, "line": 5}
    assert found == where | {
        "rule": "classification",
        "severity": "error",
        "message": found["message"],
    }
    assert mesh.cli("check", status=1).stdout.splitlines() == [
        f"error: {file}:5: {found['message']} [classification]",
        "Checked 4 entities: 1 error.",
    ]


def test_annotations_are_relative_to_the_repository_and_stay_on_one_line(mesh, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(mesh.root.parent))
    mesh.sales.table("gold", "a,b", "id LONG", **{"100%\n::stop-commands::x": 1})
    annotation, _summary = mesh.cli("check", status=1).stdout.splitlines()
    assert annotation.startswith(
        "::error file=mesh/sales/tables/gold/a%2Cb.json,line=10,title=contract::"
    )
    assert "100%25%0A::stop-commands" in annotation
    assert len(findings(mesh)) == 1


def test_one_domain_is_checked_against_all(mesh):
    mesh.policy(access={"confidential": ["sales"]})
    assert findings(mesh, "--domain", "sales", status=0) == []
    assert [f["rule"] for f in findings(mesh, "--domain", "web_shop")] == ["access"]
    assert 'Did you mean "sales"?' in mesh.cli("check", "--domain", "sale", status=1).stderr
    assert_governed(mesh.root, "sales")
    with pytest.raises(AssertionError, match=r"gold_best reads sales\.gold_totals.*\[access\]"):
        assert_governed(mesh.root)


def test_a_domain_does_not_pass_while_what_it_reads_cannot_be_loaded(mesh):
    mesh.write("sales/flows/gold/totals/settings.yaml", "data_contract: [")
    assert [f["domain"] for f in findings(mesh, "--domain", "web-shop")] == ["sales"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("sales/tables/bronze/orders.json", "{"),
        ("sales/tables/silver/orders.json", '{"name": "orders"}'),
        ("sales/ingestion/silver/orders.json", "{"),
        ("sales/flows/gold/totals/settings.yaml", "data_contract: {outpts: []}"),
        ("sales/flows/gold/totals/query.sql", "SELECT FROM WHERE ("),
        ("web-shop/flows/gold/best/query.sql", "SELECT 'open"),
        ("web-shop/consumers/site.yaml", "data_contract: {inputs: [{entity: gold_best}"),
        ("dkops.yaml", "domains: [sale, web-shop]"),
        ("dkops.yaml", "domains: [sales, web-shop"),
        ("dkops.yaml", "domains: [sales, web-shop]\ntimezone: Mars"),
        ("dkops.yaml", "timezone: UTC"),
    ],
)
def test_a_file_that_cannot_be_loaded_has_no_echo(mesh, file, text):
    mesh.policy(
        waivers=[
            {"rule": "access", "entity": "sales.gold_totals", "reason": "x", "until": "2030-01-01"}
        ]
    )
    mesh.write(file, text)
    assert [(f["file"], bool(f["line"])) for f in findings(mesh)] == [(file, True)]


def test_a_file_that_cannot_be_loaded_hides_no_other_finding(mesh):
    mesh.write("sales/tables/bronze/returns.json", "{")
    mesh.site("gold_best", {"entity": "gold_total", "domain": "sales"})
    assert [f["rule"] for f in findings(mesh)] == ["contract", "input_resolves"]


def test_checking_imports_no_engine_and_no_user_code(mesh):
    mesh.sales.gold("more", ["silver_orders"], "n LONG", python="raise SystemExit(9)")
    line = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from dkops_assets.cli.main import main; main()",
        "check",
    ]
    done = subprocess.run(
        [*line, "--project", mesh.root], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sqlglot" in imported
    assert not imported & {"pyspark", "dagster", "deltalake", "pyarrow"}


def test_the_real_command_ends_with_its_status_and_all_its_output(mesh):
    mesh.write("sales/tables/bronze/returns.json", "{")
    line = [
        sys.executable,
        "-c",
        "from dkops_assets.cli.main import main; main()",
        "check",
        "--json",
    ]
    done = subprocess.run(
        [*line, "--project", mesh.root], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert [finding["rule"] for finding in json.loads(done.stdout)["findings"]] == ["contract"]
