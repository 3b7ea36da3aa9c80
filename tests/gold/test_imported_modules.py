"""A module of the user's that a Python flow imports is part of its recipe, wherever it lies."""

import pytest

from dkops_assets.graph.flows.recipe import build_recipe

BUILD = "\ndef build(spark):\n    return spark.sql(f'SELECT {rules.LIMIT}L AS n')\n"


@pytest.mark.parametrize(
    ("statement", "files", "counts"),
    [
        ("import rules", {"rules.py": ""}, True),
        ("from team import rules", {"team/rules.py": ""}, True),
        ("import team", {"team/__init__.py": "from . import rules", "team/rules.py": ""}, True),
        (
            "import team.a",
            {"team/a.py": "def later():\n    from .rules import LIMIT", "team/rules.py": ""},
            True,
        ),
        ("import team.a", {"team/a.py": "", "team/rules.py": ""}, False),
        ("import rules", {"rules-1.0.dist-info/METADATA": "", "rules.py": ""}, False),
    ],
)
def test_an_edit_of_the_last_file(shop, monkeypatch, statement, files, counts):
    monkeypatch.syspath_prepend(shop.root / "common")
    shop.gold("n", [], "n LONG", python=statement + BUILD)
    for name, text in files.items():
        last = shop.write(f"common/{name}", text)
    before = build_recipe(shop.project(), shop.project().entity("gold_n"))
    last.write_text("LIMIT = 2")
    assert (build_recipe(shop.project(), shop.project().entity("gold_n")) != before) == counts


@pytest.mark.spark
def test_a_flow_that_finds_its_module_by_itself_follows_an_edit_in_the_same_process(shop):
    imports = f"import sys\nsys.path.append({str(shop.root / 'common')!r})\nfrom team import rules"
    shop.gold("n", [], "n LONG", python=imports + BUILD)
    for limit in (1, 2):
        shop.write("common/team/rules.py", f"LIMIT = {limit}")
        shop.run()
        assert shop.rows("gold_n", "n") == [(limit,)]
    assert shop.run()["gold_n"].status == "unchanged"
