"""How CSV text is split into a header, records and cells, and what makes a record invalid."""

import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkops_assets.formats.content import lines
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.limits import MAX_RECORD_SIZE
from tests.formats.reading import Bad, read, stage

SPEC = "id INTEGER; name STRING"
CLEAN = "id,name\n1,Peña €\n2,Ana\n"


def rows(*names):
    return [
        name if isinstance(name, Bad) else {"id": str(id), "name": name}
        for id, name in enumerate(names, 1)
    ]


SAME_TABLE = {
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
    "two marks": "\ufeff\ufeff" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "joined gzip": gzip.compress(b"id,name\n") + gzip.compress(CLEAN[8:].encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    **{f"separator {separator!r}": CLEAN.replace(",", separator) for separator in ";\t|"},
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "titles": 'Sales, by name\n"Q1\n\nPrinted,2026-03-25\n' + CLEAN,
    "title that is a column's name": "Name\n" + CLEAN,
    "blank rows": "\n,\nid,name\n\n1,Peña €\n , \n2,Ana\n,\n\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators in rows": "id,name\n1,Peña €,\n2,Ana,\n",
    "all quoted": '"id","name"\n"1","Peña €"\n"2","Ana"\n',
    "padded quotes": 'id, "name"\n1, "Peña €" \n2,Ana\n',
    "joined files": "id,name\n1,Peña €\n\ufeffID,Name\n2,Ana\n",
    "joined in another order": "id,name\n1,Peña €\nname,id\nAna,2\n",
    "header sorted down": "1,Peña €\nid,name\n2,Ana\n",
    "ctrl-z": CLEAN + "\x1a",
    "zero padding": CLEAN + "\0" * 9000,
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_one_table_in_many_forms(tmp_path, form):
    assert read(tmp_path, SAME_TABLE[form], SPEC) == rows("Peña €", "Ana")


UNCLOSED = Bad("never closed")
BODIES = [
    ('1,"a,b"\n2,"say ""hi"""\n3,""\n4, x \n', rows("a,b", 'say "hi"', None, " x ")),
    ('1,"a\r\n\r\nb"\n2,"c\n"\n', rows("a\r\n\r\nb", "c\n")),
    ('1,"Calle Mayor\nPiso, 5"\n', rows("Calle Mayor\nPiso, 5")),
    (
        '1,"EL SOL" BAR\n2,5" nail\n3,"Sol, El" bar\n',
        rows('"EL SOL" BAR', '5" nail', '"Sol, El" bar'),
    ),
    ('1,"say \\"hi\\", ok"\n2,"C:\\"\n', rows('say "hi", ok', "C:\\")),
    ('1,"open\n2,b\n3,c\n', rows(Bad("never closed", '1,"open'), "b", "c")),
    ('1,"open\n2,b\n3,"c"\n', rows(UNCLOSED, "b", "c")),
    ('1,"open\n2,5" nail\n', rows(UNCLOSED, '5" nail')),
    ('1,"open\n2,screen 27"\n2,c\n', rows(Bad("multiLine"), "c")),
    ('1,"Calle Mayor\n3, B",Izq\n2,d\n', rows(Bad("more cells"), "d")),
    ('1,"Calle\nMayor",Izq\n', rows(Bad("do not fit the header"))),
    ('1,"open\n2,"open\n3,"c\nd"\n', rows(UNCLOSED, UNCLOSED, "c\nd")),
    ('1,"open\n2,""\n', rows(UNCLOSED, None)),
    ("1,a,b\n2,c\n", rows(Bad("more cells", "1,a,b"), "c")),
    ("1\n2,b\n", rows(None, "b")),
    ("1,a\n2", rows("a", Bad("cut short", "2"))),
    ("1,name\n2,a\u2028b\x0cc\n", rows("name", "a\u2028b\x0cc")),
    ("", []),
]


@pytest.mark.parametrize(("body", "expected"), BODIES)
def test_a_fault_costs_only_its_line(tmp_path, body, expected):
    assert read(tmp_path, "id,name\n" + body, SPEC) == expected


@pytest.mark.parametrize(
    ("content", "source", "expected"),
    [
        ("1,a\n2,name\n", {"schema": [{"name": "id"}, {"name": "name"}]}, rows("a", "name")),
        ("1,name\n2,b\n", {"schema": [{"name": "id"}, {"name": "name"}]}, rows("name", "b")),
        ("id,name\n1,a\n", {"schema": [{"name": "id"}, {"name": "name"}]}, rows("a")),
        ("1;a\n2;b\n", {"options": {"header": False}}, rows("a", "b")),
        ("Title\nid,name\n1,a\n", {"options": {"header": True}}, rows("a")),
        ("id||name\n1||a|b\n", {"options": {"delimiter": "||"}}, rows("a|b")),
        ("id\tname\n1\ta\n", {"options": {"sep": "\\t"}}, rows("a")),
        ("id,name\n1,'a,b'\n", {"options": {"quote": "'"}}, rows("a,b")),
        ('id,name\n1,"a\n', {"options": {"quote": ""}}, rows('"a')),
        ('id,name\n1,"a\\"\\\\"\n', {"options": {"escape": "\\"}}, rows('a"\\')),
        ("#x\nid,name\n#y\n1,a\n", {"options": {"comment": "#"}}, rows("a")),
        ("id,name~1,a~2,b", {"options": {"lineSep": "~"}}, rows("a", "b")),
        (
            'id,name\n1,NA\n2,""\n',
            {"options": {"nullValue": "NA", "emptyValue": "-"}},
            rows(None, "-"),
        ),
        ("id,name\n1, a \n", {"options": {"ignoreLeadingWhiteSpace": True}}, rows("a ")),
        ("id,name\n9,x\nid,name\n1,a\n", {"options": {"skipRows": 2}}, rows("a")),
        ('id,name\n1,"a\n2,b"\n', {"options": {"multiLine": False}}, rows(UNCLOSED, 'b"')),
        ('id,name\n1,"a\n2,b"\n', {"options": {"multiLine": True}}, rows("a\n2,b")),
        ("id,name\n1,Peña\n".encode("cp850"), {"options": {"encoding": "cp850"}}, rows("Peña")),
        (
            "id,name\n1,Привет\n".encode("cp1251"),
            {"options": {"charset": "windows-1251"}},
            rows("Привет"),
        ),
    ],
)
def test_options_win(tmp_path, content, source, expected):
    assert read(tmp_path, content, SPEC, **source) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "id,name,name,,x\n1,a,b,c,d\n",
            [{"id": "1", "name": "a", "name_2": "b", "column_4": "c", "x": "d"}],
        ),
        ("name\nSmith, John\nname\n", [{"name": "Smith, John"}, {"name": "name"}]),
        ("1,a\n2,b\n", [Bad("none of the declared", "1,a"), Bad("source.schema", "2,b")]),
        ("code,label\n1,a\n", [Bad("found code, label; expected id, name", "1,a")]),
        ("id,name\n1,Peña\n".encode() + "2,Peña\n".encode("cp1252"), [Bad("encoding")]),
        ("id,name\n1,a\n2,Peñ".encode()[:-1], [Bad("encoding")]),
        ("id,name\n1,café".encode("cp1252"), rows("café")),
        ("\n \n", []),
        ("id,name,x\nEnd of report\n", [Bad("footer", "End of report")]),
        (
            "a,a,a\nb,b,b\nid,name,x\nc,c,c\n",
            [dict.fromkeys(("id", "name", "x"), cell) for cell in "abc"],
        ),
    ],
)
def test_odd_headers_and_bytes(tmp_path, content, expected):
    assert read(tmp_path, content, SPEC) == expected


def test_with_the_encoding_named_only_a_damaged_record_is_invalid(tmp_path):
    content = "id,name\n1,Peña\n".encode() + "2,Peña\n".encode("cp1252") + "3,Peñ".encode()[:-1]
    found = read(tmp_path, content, SPEC, options={"encoding": "utf-8"})
    assert found == rows("Peña", Bad("not UTF-8", "2,Pe\\xf1a"), Bad("not UTF-8"))


def test_the_encoding_is_decided_on_the_whole_file(tmp_path):
    content = "id,name\n" + f"1,{'a' * 1000}\n" * 1200 + "2,Peña\n"
    assert read(tmp_path, content.encode("cp1252"), SPEC)[-1]["name"] == "Peña"


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Title\nid,name\n1,a\n", "1 row(s) above the header"),
        ("id,name\n1,a\n2\n", "line 3"),
        ("id,name\n1,a\nid,name\n", "header is repeated"),
        ("id,name,name\n1,a,b\n", "name_2"),
        (
            'id,name\n1,a\n2,"Mayor\nPiso, 5"\n',
            "first on line 3, span lines that could each be a row",
        ),
    ],
)
def test_what_is_skipped_or_guessed_earns_a_note(tmp_path, content, note):
    (result,), _ = stage(tmp_path, [content], SPEC)
    assert note in " ".join(result.notes)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("a\nb\n", {"header": False}, "may be shifted"),
        ("id,name\n1,García\n".encode("cp850"), {}, "encoding"),
        ("id,name\n1,Peña\n", {"encoding": "windows-1252"}, "the file is UTF-8"),
    ],
)
def test_a_file_that_would_be_read_wrongly_is_invalid(tmp_path, content, options, cause):
    assert read(tmp_path, content, SPEC, options=options) == [Bad(cause)]


def test_a_null_marker_is_null_unless_it_is_quoted(tmp_path):
    found = read(tmp_path, 'id,name\n1,NA\n2,"NA"\n\\N, NA\n', SPEC, null_values=["NA", "\\N"])
    assert found == [*rows(None, "NA"), {"id": None, "name": None}]


def test_a_first_row_is_not_quoted_where_a_column_is_masked(tmp_path):
    (record,) = read(tmp_path, "1,secret\n", [{"name": "card", "type": "STRING", "mask": "hide"}])
    assert "secret" not in record.reason


def test_an_oversized_record_costs_only_itself(tmp_path):
    content = f"id,name\n1,a\n2,{'x' * (MAX_RECORD_SIZE + 200_000)}\n3,c\n"
    assert read(tmp_path, content, SPEC) == rows("a", Bad("16 MiB"), "c")


@given(st.text("a\r\n", max_size=20), st.integers(1, 5))
def test_lines_do_not_depend_on_where_the_text_was_cut(content, block_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_SIZE", block_size)
        blocks = list(
            lines.read_line_blocks(Text(io.BytesIO(content.encode()), 0, "utf-8", True, False))
        )
    assert [line.as_py().decode() for block in blocks for line in block] == content.splitlines(
        keepends=True
    )
