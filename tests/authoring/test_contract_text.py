"""An edit of a contract's columns changes those entries, and no other character."""

import itertools
import json

import pytest
import yaml

from dkops_assets.authoring.contract_text import ContractText, UneditableText

NEW = {"name": "n", "type": "DECIMAL(9,2)"}

# Each text, and the same after: mask `a`, add `n` after it, and remove `b`.
LAYOUTS = {
    "lines": (
        "columns:  # ours\n  - {name: a, type: 'LONG'}   # año\n  # gone soon\n"
        "  - {name: b, type: LONG}  # old\n\nowner:   me\n",
        "columns:  # ours\n  - {name: a, type: 'LONG', mask: m}   # año\n"
        "  - {name: n, type: 'DECIMAL(9,2)'}\n  # gone soon\n\nowner:   me\n",
    ),
    "blocks": (
        "columns:\n- name: a  # key\n  type: LONG\n  comment: >\n    Two\n    lines\n\n"
        "- name: b\n  type: LONG",
        "columns:\n- name: a  # key\n  type: LONG\n  comment: >\n    Two\n    lines\n  mask: m\n"
        "- name: n\n  type: 'DECIMAL(9,2)'\n",
    ),
    "lone dashes": (
        "columns:\n  -\n    name: a\n    mask:\n  -\n    name: b\n",
        "columns:\n  -\n    name: a\n    mask: m\n  -\n    name: n\n    type: 'DECIMAL(9,2)'\n",
    ),
    "one line": (
        "columns: [{ name: a }, { name: b }]  # all\n",
        "columns: [{ name: a, mask: m }, { name: n, type: 'DECIMAL(9,2)' }]  # all\n",
    ),
    "trailing comma": (
        "columns: [\n  {name: a},  # x, y\n  {name: b},\n]\n",
        "columns: [\n  {name: a, mask: m},  # x, y\n  {name: n, type: 'DECIMAL(9,2)'},\n]\n",
    ),
    "json with tabs": (
        '{"_doc": "\\ud83d\\ude00 #",\n"columns": [\n\t{\n\t\t"name": "a"\n\t},\n'
        '\t{\n\t\t"name": "b"\n\t}\n]}',
        '{"_doc": "\\ud83d\\ude00 #",\n"columns": [\n\t{\n\t\t"name": "a",\n\t\t"mask": "m"\n\t},\n'
        '\t{\n\t\t"name": "n",\n\t\t"type": "DECIMAL(9,2)"\n\t}\n]}',
    ),
    "json on one line": (
        '{"columns":[{"name":"a"},{"name":"b"}]}',
        '{"columns":[{"name":"a", "mask": "m"}, {"name": "n", "type": "DECIMAL(9,2)"}]}',
    ),
}
SAVED_AS = [("", "\n", "utf-8"), ("", "\r\n", "cp1252"), ("\ufeff", "\r", "utf-16-be")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_keeps_the_layout_the_line_ends_and_the_encoding(layout):
    for mark, line_end, encoding in SAVED_AS:
        before, after = (
            (mark + text.replace("\n", line_end)).encode(encoding) for text in LAYOUTS[layout]
        )
        text = ContractText(before, layout.startswith("json"), ("columns",))
        text.set_key(0, "mask", "m")
        text.insert_entry(1, NEW)
        text.remove_entry(2)
        assert text.encode() == after


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_entry_is_added_and_removed_at_any_position(layout):
    is_json = layout.startswith("json")
    load = json.loads if is_json else yaml.safe_load
    before, _ = LAYOUTS[layout]
    for added, removed in itertools.product(range(3), repeat=2):
        text = ContractText(before.encode(), is_json, ("columns",))
        text.insert_entry(added, NEW)
        text.remove_entry(removed)
        expected = load(before)
        expected["columns"].insert(added, NEW)
        del expected["columns"][removed]
        assert load(text.encode()) == expected


@pytest.mark.parametrize(
    "before",
    [
        "out:\n- sql: q  # ours\nowner: me\n",
        "out:\n- sql: q\n  keys:\n  - a\n- sql: r",
        "out:\n- columns:\n  sql: q\n",
        "out:\n- sql: q\n  columns: []  # later\n",
        "out: [{sql: q}]",
        '{"out": [{"sql": "q", "columns": null}]}',
        '{"out": [{\n  "tier": "gold",\n  "sql": "q"\n}]}',
    ],
)
def test_a_missing_or_empty_list_is_started(before):
    is_json = before.startswith("{")
    load = json.loads if is_json else yaml.safe_load
    text = ContractText(before.encode(), is_json, ("out", 0, "columns"))
    text.start_list(NEW)
    text.insert_entry(1, {"name": "m"})
    expected = load(before)
    expected["out"][0]["columns"] = [NEW, {"name": "m"}]
    assert load(text.encode()) == expected
    assert text.encode().count(b"#") == before.count("#")


@pytest.mark.parametrize("name", ["null", "no", "010", "a: b, #c", 'it\'s "x"', "a\nb", "数😀"])
def test_a_name_stays_text(name):
    text = ContractText("# año\ncolumns:\n- {name: a}\n".encode("cp1252"), False, ("columns",))
    text.insert_entry(1, {"name": name})
    assert yaml.safe_load(text.encode().decode("cp1252"))["columns"][1] == {"name": name}


@pytest.mark.parametrize(
    "content", [b"_all: &all [{name: a}]\ncolumns: *all", b"_a: &a {name: a}\ncolumns: [*a]"]
)
def test_an_alias_is_not_edited(content):
    with pytest.raises(UneditableText):
        ContractText(content, False, ("columns",)).insert_entry(1, NEW)
