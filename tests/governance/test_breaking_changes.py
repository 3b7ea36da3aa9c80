"""`dkops check --against`, on real git repositories."""

import json
import os
import shutil
import subprocess

import pytest

from tests.mesh import ORDERS, TOTALS
from tests.support import columns

RENAMED = [{"name": "area", "type": "STRING", "renamed_from": "region"}, *columns("amount DOUBLE")]


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(
        ["git", *identity, *arguments], cwd=folder, env=environment, text=True
    )


def commit(folder):
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Contracts", "--allow-empty")


def changes(mesh, *arguments, status=1):
    found = json.loads(
        mesh.cli("check", "--json", "--against", "HEAD", *arguments, status=status).stdout
    )["findings"]
    return [(f["severity"], f["message"]) for f in found if f["rule"] == "breaking_change"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"spec": "region STRING"}, 'the column "amount" was dropped'),
        ({"spec": RENAMED}, 'the column "region" was renamed to "area"'),
        (
            {"spec": "region STRING; amount DECIMAL(9,2)"},
            '"amount" was retyped from DOUBLE to DECIMAL(9,2)',
        ),
        ({"classification": "restricted"}, "tightened from confidential to restricted"),
    ],
)
def test_a_change_names_the_flow_that_it_hits(mesh, change, said):
    commit(mesh.root.parent)
    mesh.totals(**change)
    [(severity, message)] = changes(mesh, "--domain", "sales")
    assert severity == "error"
    assert f"{said}. It hits web-shop.gold_best." in message


def test_only_readers_of_the_column_are_hit(mesh):
    mesh.site("gold_best", {"entity": "gold_totals", "domain": "sales", "columns": ["region"]})
    mesh.totals(spec="region STRING!; amount DOUBLE!")
    commit(mesh.root)
    mesh.totals()
    mesh.orders(ORDERS.replace("!", ""))
    assert [
        (severity, message.partition(" Agree")[0]) for severity, message in sorted(changes(mesh))
    ] == [
        (
            "error",
            'sales.gold_totals: the column "amount" became nullable. It hits web-shop.gold_best.',
        ),
        (
            "error",
            'sales.gold_totals: the column "region" became nullable. It hits '
            "consumer web-shop.site, web-shop.gold_best.",
        ),
        (
            "warning",
            'sales.silver_orders: the column "order_id" became nullable. '
            "It hits no declared reader.",
        ),
    ]


def test_a_removed_entity_is_named_and_the_work_tree_is_left_alone(mesh):
    commit(mesh.root)
    shutil.rmtree(mesh.root / "web-shop/flows")
    before = git(mesh.root, "status", "--porcelain", "--ignored")
    [(_, message)] = changes(mesh)
    assert message.startswith("web-shop.gold_best was removed. It hits consumer web-shop.site.")
    assert git(mesh.root, "status", "--porcelain", "--ignored") == before


def test_a_renamed_table_is_compared_with_what_it_was(shop):
    shop.bronze("orders", "id LONG; note STRING")
    commit(shop.root)
    for file in shop.root.glob("*/*/orders.json"):
        file.unlink()
    shop.bronze("sales", "id LONG", table={"renamed_from": "bronze_orders"})
    output = shop.cli("check", "--against", "HEAD").output
    assert "shop.bronze_orders was renamed to shop.bronze_sales" in output
    assert 'shop.bronze_sales: the column "note" was dropped' in output


def test_harmless_changes_pass(mesh):
    commit(mesh.root)
    sql = (
        "SELECT count(*) AS orders, region, sum(amount) AS amount "
        "FROM silver_orders GROUP BY region"
    )
    mesh.totals(sql, spec=f"orders LONG; {TOTALS.replace('STRING', 'string!')}", comment="New")
    assert changes(mesh, status=0) == []


def test_a_broken_file_is_not_a_removal(mesh):
    commit(mesh.root)
    mesh.write("sales/flows/gold/totals/settings.yaml", "[")
    assert changes(mesh) == []


@pytest.mark.parametrize("absolute", [False, True])
def test_a_domain_in_another_repository_is_compared_there_when_asked(mesh, absolute):
    mesh.sales.root = shutil.move(mesh.sales.root, mesh.root.with_name("sales"))
    mesh.write(
        "dkops.yaml", {"domains": [str(mesh.sales.root) if absolute else "../sales", "web-shop"]}
    )
    commit(mesh.root)
    commit(mesh.sales.root)
    mesh.totals(spec="region STRING")
    assert (
        "sales is in another repository" in mesh.cli("check", "--against", "HEAD", status=1).stderr
    )
    assert [
        '"amount" was dropped' in message for _, message in changes(mesh, "--domain", "sales")
    ] == [True]


@pytest.mark.parametrize(
    "ref", ["nowhere", "", "--output=written", "-h", "HEAD:dkops.yaml", "HEAD..HEAD", "^HEAD"]
)
def test_a_bad_ref_is_refused(mesh, ref):
    commit(mesh.root)
    assert (
        "is not a commit, branch or tag" in mesh.cli("check", f"--against={ref}", status=1).stderr
    )
    assert git(mesh.root, "status", "--porcelain") == ""


def test_a_project_without_history(mesh):
    assert "not in a git repository" in mesh.cli("check", "--against", "HEAD", status=1).stderr
    git(mesh.root, "init", "-q")
    git(mesh.root, "commit", "-qm", "Start", "--allow-empty")
    assert "did not exist at HEAD" in mesh.cli("check", "--against", "HEAD").stderr


def test_export_attributes_neither_hide_nor_edit_a_contract(mesh):
    mesh.totals(spec=[*columns(TOTALS), {"name": "$Format:%H$", "type": "STRING"}])
    (mesh.root.parent / ".gitattributes").write_text("flows export-ignore\n* export-subst\n")
    commit(mesh.root.parent)
    mesh.totals()
    [(_, message)] = changes(mesh, status=0)
    assert 'the column "$Format:%H$" was dropped' in message


def test_a_linked_folder_is_read_as_it_was(mesh):
    shutil.move(mesh.root / "sales/flows", mesh.root / "linked_flows")
    (mesh.root / "sales/flows").symlink_to("../linked_flows")
    commit(mesh.root)
    mesh.totals(spec="region STRING")
    [(_, message)] = changes(mesh)
    assert 'the column "amount" was dropped' in message


def test_a_linked_work_tree_has_the_history_of_its_repository(mesh):
    commit(mesh.root)
    main = shutil.move(mesh.root, mesh.root.with_name("main"))
    git(main, "worktree", "add", "-q", "--detach", str(mesh.root))
    mesh.totals(spec="region STRING")
    [(_, message)] = changes(mesh)
    assert 'the column "amount" was dropped' in message
