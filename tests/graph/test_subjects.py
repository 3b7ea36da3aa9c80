"""Which columns identify a subject: the marked ones, their copies and their sources."""

import pytest

from dkops_assets.contracts.types.spark_types import parse_type
from dkops_assets.graph.flows.recipe import build_recipe
from dkops_assets.graph.project import inspect_project
from dkops_assets.validation.erased_rows import fits_type
from tests.operations.erasure.searching import erase, marked
from tests.support import columns

PERSON = "STRUCT<id: LONG, age: LONG>"


@pytest.fixture
def people(shop):
    nested = [
        marked("after", PERSON, {"customer": "id"}),
        marked("guests", f"ARRAY<{PERSON}>", {"customer": "id"}),
    ]
    shop.bronze("a", [marked("id", "LONG"), *nested, *columns("other LONG")])
    shop.bronze("b", "id LONG; other LONG")
    return shop


def subjects_of(shop, name):
    project = shop.project()
    return [
        ".".join((own.column, *own.path))
        for own in project.subjects.get(project.entity(name).key, ())
    ]


@pytest.mark.parametrize(
    ("query", "inherits"),
    [
        ("SELECT id AS x FROM bronze_a", True),
        ("WITH c AS (SELECT CAST(id AS STRING) AS y FROM bronze_a) SELECT y AS x FROM c", True),
        ("SELECT coalesce(after.id, id, 0) AS x FROM bronze_a", True),
        ("SELECT g.id AS x FROM bronze_a LATERAL VIEW explode(guests) t AS g", True),
        ("SELECT max_by(id, other) AS x FROM bronze_a", True),
        ("SELECT id AS x FROM bronze_b JOIN bronze_a USING (id)", True),
        ("SELECT id AS x FROM bronze_a UNION ALL SELECT guests[0].id FROM bronze_a", True),
        ("SELECT id AS x FROM bronze_b LEFT JOIN bronze_a USING (id)", False),
        ("SELECT id AS x FROM bronze_a UNION ALL SELECT other FROM bronze_b", False),
        ("SELECT if(other > 1, id, other) AS x FROM bronze_a", False),
        ("SELECT if(id > 1, other, NULL) AS x FROM bronze_a", False),
        ("SELECT after.age AS x FROM bronze_a", False),
        ("SELECT count(id) AS x FROM bronze_a", False),
        ("SELECT p AS x FROM bronze_a LATERAL VIEW posexplode(guests.id) t AS p, g", False),
        ("SELECT id AS x FROM bronze_a UNION ALL SELECT after.* FROM bronze_a", False),
        ("SELECT trim(LEADING '1' FROM id) AS x FROM bronze_a", False),
        ("SELECT id + 1 AS x FROM bronze_a", False),
    ],
)
def test_only_a_copy_identifies_the_same_person(people, query, inherits):
    people.gold("x", ["bronze_a", "bronze_b"], "x LONG", query)
    assert subjects_of(people, "gold_x") == ["x"] * inherits


def test_a_promotion_inherits_through_fields_and_lines(people):
    select = {"who": "after.id", "guest": "line.id", "age": "line.age"}
    spec = f"other LONG; who LONG; guest LONG; age LONG; after {PERSON}"
    people.silver(
        "a", "bronze_a", spec, merge_keys=["other"], select=select, explode={"line": "guests"}
    )
    assert subjects_of(people, "silver_a") == ["after.id", "guest", "who"]


def test_marking_a_column_rebuilds_nothing(people):
    recipes = []
    for spec in ("id LONG", [marked("id", "LONG")]):
        people.silver("b", "bronze_b", spec)
        recipes.append(build_recipe(project := people.project(), project.entity("silver_b")))
    assert recipes[0] == recipes[1]


@pytest.mark.parametrize(
    ("kind", "subject", "said"),
    [
        (PERSON, "customer", "name the field"),
        (PERSON, {"customer": "idd"}, 'Did you mean "id"'),
        ("STRING", {"customer": "id"}, 'no field "id"'),
        ("BOOLEAN", "customer", "cannot identify"),
    ],
)
def test_a_mark_that_could_match_nothing_is_a_mistake(shop, kind, subject, said):
    shop.bronze("a", [marked("x", kind, subject)])
    assert any(said in str(mistake) for mistake in inspect_project(shop.root).mistakes)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["custmer", "7"], 'Did you mean "customer"'),
        (["customer"], "Give 1 to"),
        (["customer", "7", " "], "Value 2 is empty"),
        (["customer", "7", "1 OR 1=1"], "Value 2 does not fit LONG, the type of bronze_a."),
        (["--resume"], "nothing to resume"),
    ],
)
def test_a_bad_request_erases_nobody(people, arguments, said):
    _, told = erase(people, *arguments, status=1)
    assert said in told and "1 OR" not in told
    assert not list(people.root.rglob("list.json"))


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("BYTE", ["-128", "007", "7.0"], ["128", "7.5", "1_0", "nan", "1e999999"]),
        ("DECIMAL(4,2)", ["12.50", "0.5"], ["123", "0.125"]),
        ("DOUBLE", ["12345678901"], ["9007199254740993"]),
        ("VARCHAR(2)", ["ab"], ["abc"]),
        ("DATE", ["2026-03-01"], ["20260301", "2026-02-30"]),
    ],
)
def test_a_value_fits_only_what_holds_it_exactly(kind, good, bad):
    assert [value for value in (*good, *bad) if fits_type(value, parse_type(kind))] == good
