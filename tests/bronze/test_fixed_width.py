"""A feed of fixed-width files: its contract's checks, edits of positions, and erasure."""

import pytest

from tests.support import said

CODE = {"name": "code", "type": "STRING", "position": [1, 3]}
UNITS = {"name": "units", "type": "LONG", "position": [4, 6]}
BUYER = {"name": "buyer", "type": "STRING", "position": [9, 12], "subject": "customer"}


@pytest.mark.parametrize(
    ("column", "format", "source", "message"),
    [
        ({"position": None}, "fixed_width", {}, "columns.units: has no position"),
        ({"position": [0, 3]}, "fixed_width", {}, "[0, 3] is no place on a line"),
        ({"position": [6, 4]}, "fixed_width", {}, "[6, 4] is no place on a line"),
        ({"type": "ARRAY<LONG>"}, "fixed_width", {}, "cannot hold ARRAY"),
        ({}, "csv", {}, 'position: has no effect on the format "csv"'),
        ({}, "fixed_width", {"options": {"tabSize": "0"}}, "a whole number from 1 to 16"),
        ({}, "fixed_width", {"options": {"recordLength": "5"}}, "ends after the record"),
    ],
)
def test_check_reports_what_cannot_be_read(shop, column, format, source, message):
    units = {key: value for key, value in (UNITS | column).items() if value}
    shop.bronze("feed", [CODE, units], format, source)
    assert message in shop.cli("check", status=1).output


def test_a_column_from_the_path_or_with_a_default_needs_no_position(shop):
    site = {"name": "site", "type": "STRING"}
    kind = {"name": "kind", "type": "STRING", "default": "'sale'"}
    shop.bronze("feed", [CODE, site, kind], "fixed_width", {"columns_from_path": "(?P<site>.)"})
    shop.cli("check")


@pytest.mark.spark
def test_an_edited_or_new_position_names_the_reload_and_a_new_name_does_not(shop):
    shop.bronze("feed", [CODE], "fixed_width")
    shop.land("feed/1.txt", "A-1123\n")
    shop.run()
    sku = CODE | {"name": "sku", "renamed_from": "code"}
    shop.bronze("feed", [sku], "fixed_width")
    assert "--reload" not in said(shop.run()["bronze_feed"])

    shop.bronze("feed", [sku | {"position": [1, 1]}, UNITS], "fixed_width")
    advice = said(shop.run()["bronze_feed"])
    assert "the position of sku, the position of units" in advice
    assert "--reload" in advice
    shop.run(reload="*")
    assert shop.rows("bronze_feed", "sku units") == [("A", 123)]


@pytest.mark.spark
def test_no_message_quotes_a_masked_value_from_a_line_or_an_overlapping_column(shop):
    pin = {"name": "pin", "type": "STRING", "position": [4, 9], "mask": "main.masks.hide"}
    shop.bronze("feed", [CODE, pin, UNITS | {"position": [4, 8]}], "fixed_width")
    shop.land("feed/1.txt", "A-1SECRET\nA-2SECRET\n")
    shop.land("feed/2.txt", "A\t3SECRET\n")
    output = shop.cli("run", status=1).output
    assert "units" in output
    assert "SECRE" not in output


@pytest.mark.spark
def test_erasure_finds_a_person_on_a_line_that_was_padded_by_bytes(shop):
    shop.bronze("feed", [CODE, UNITS, BUYER], "fixed_width", on_invalid="quarantine")
    shop.land("feed/1.txt", "Añ  1  C-1 \nAñ  2  C-2 \nA-3  3  C-3 \n")
    shop.run()
    assert len(shop.quarantine("bronze_feed")) == 2
    shop.command("erase", "customer", "C-1")
    (rejected,) = shop.quarantine("bronze_feed")
    assert "C-2" in str(rejected)


@pytest.mark.long
def test_erasure_finds_a_person_in_undeclared_text_and_in_quarantined_lines(shop):
    template = "A-1  1  {0}\nA-2  x  {0}\nA-3  3\t{0}\n"
    content = template.format("C-1") + template.format("C-12")
    shop.bronze("feed", [CODE, UNITS], "fixed_width", on_invalid="quarantine")
    shop.land("feed/1.txt", content)
    shop.run()
    shop.bronze("feed", [CODE, UNITS, BUYER], "fixed_width", on_invalid="quarantine")
    shop.land("feed/2.txt", content + "\n")
    shop.run()
    shop.command("erase", "customer", "C-1")
    shop.land("feed/3.txt", content + "\n\n")
    shop.run()
    rows = shop.records("bronze_feed")
    rejected = shop.quarantine("bronze_feed")
    assert (len(rows), len(rejected)) == (4, 5)
    assert all("C-12" in str(row) for row in rows + rejected)
