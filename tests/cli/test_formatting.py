"""Tables show users' text as text: whole, on one line a row, and harmless to a terminal."""

import pytest

from dkops_assets.cli.formatting import format_table


def test_columns_line_up_and_numbers_go_right():
    table = format_table(["name", "rows", "note"], [["茶", 1204, None], ["coffee", 3, "ok"]], str)
    assert table.splitlines() == [
        "name     rows  note",
        "------  -----  ----",
        "茶      1,204",
        "coffee      3  ok",
    ]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("[red]a[/red] [/] :smile:", "[red]a[/red] [/] :smile:"),
        ("a\x1b[2J\x9b\r", r"a\x1b[2J\x9b\r"),
        ("a\nb\tc\u2028d", r"a\nb\tc\u2028d"),
        ("word " * 500 + "end", "word " * 500 + "end"),
    ],
    ids=["markup", "control characters", "line breaks", "long"],
)
def test_a_value_is_shown_whole_as_text(value, shown, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    header, _, row = format_table([value], [[value]], str).splitlines()
    assert header == row == shown
