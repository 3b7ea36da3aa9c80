"""A mistake in a flow or in a file makes no table public that holds people's identifiers."""

import pytest

from dkops_assets.engine.session import Engine
from dkops_assets.graph.project import inspect_project
from tests.support import Shop

MARKED = [{"name": "email", "type": "STRING", "subject": "customer"}]
BROKEN_QUERIES = [
    "SELECT emial FROM silver_people",
    "SELECT email FROM silver_peple",
    "SELECT email FROM silver_people WHERE (1 > 0",
    "",
]
PEOPLE = {"bronze_people", "silver_people", "gold_mail"}


def private_tables(shop):
    engine = Engine(inspect_project(shop.root))
    return {key.entity for key in engine.project.graph.known if engine.privacy.is_private(key)}


@pytest.fixture
def people(shop):
    """Return a shop with a feed of people, which has no mark yet, and a feed that holds nobody."""
    shop.bronze("people", "id LONG; email STRING")
    shop.silver("people", "bronze_people", "id LONG; email STRING")
    shop.bronze("stock", "id LONG")
    return shop


@pytest.mark.parametrize("query", BROKEN_QUERIES)
def test_a_broken_query_stops_no_mark_on_its_way_up(people, query):
    people.gold("mail", ["silver_people"], MARKED, "SELECT email FROM silver_people")
    assert private_tables(people) == PEOPLE
    people.write("flows/gold/mail/query.sql", query)
    assert private_tables(people) >= PEOPLE


@pytest.mark.parametrize("source", ["silver_peple", {"entity": "silver_people", "domain": "shpo"}])
def test_a_misspelt_input_stops_no_mark_on_its_way_up(people, source):
    name = source if isinstance(source, str) else source["entity"]
    people.gold("mail", [source], MARKED, f"SELECT email FROM {name}")
    assert private_tables(people) >= PEOPLE


def test_a_misspelt_column_in_a_promotion_stops_no_mark_on_its_way_up(shop):
    shop.bronze("people", "id LONG; address STRING")
    marked = [{"name": "id", "type": "LONG"}, *MARKED]
    shop.silver("people", "bronze_people", marked, select={"email": "trim(adress)"})
    assert private_tables(shop) == {"bronze_people", "silver_people"}


@pytest.mark.parametrize("query", BROKEN_QUERIES)
def test_a_broken_query_stops_no_mark_on_its_way_down_and_hides_no_other_table(people, query):
    people.bronze("people", [{"name": "id", "type": "LONG"}, *MARKED])
    people.gold("mail", ["silver_people"], "email STRING", "SELECT email FROM silver_people")
    people.write("flows/gold/mail/query.sql", query)
    assert private_tables(people) == PEOPLE


def test_a_broken_query_hides_nothing_in_a_project_without_subjects(people):
    people.gold("mail", ["silver_people"], "email STRING", BROKEN_QUERIES[0])
    assert private_tables(people) == set()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", {"bronze_people"}), ("[SUBJECT: customer", {"bronze_people"}), ("inputs: [", set())],
)
def test_a_broken_file_may_have_had_the_only_mark_unless_its_text_shows_none(shop, text, expected):
    shop.write("dkops.yaml", {"domains": ["sales", "crm"]})
    Shop(shop.root / "sales").bronze("people", "email STRING")
    shop.write("crm/flows/gold/mail/settings.yaml", text)
    assert private_tables(shop) == expected
