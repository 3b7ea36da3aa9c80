"""XML files give the records at a path, or are refused with a reason."""

import gzip
import io
import json
import random
from datetime import date
from decimal import Decimal
from xml.sax.saxutils import escape, quoteattr

import pytest

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.content.encoding import open_as_text
from dkops_assets.formats.registry import FORMATS, find_text_format
from dkops_assets.formats.staged import FAULTS, POSITION, RECORD
from dkops_assets.formats.xml import document
from dkops_assets.graph.technical_columns import RESCUED
from tests.formats.reading import stage
from tests.support import columns

XSI = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
INVALID = "invalid"
RATES = """<?xml version="1.0" encoding="UTF-8"?>
<gesmes:Envelope xmlns:gesmes="urn:gesmes" xmlns="urn:rates">
  <gesmes:subject>Reference rates</gesmes:subject>
  <gesmes:Sender><gesmes:name>A central bank</gesmes:name></gesmes:Sender>
  <Cube>
    <Cube time='2026-03-25'>
      <Cube currency='USD' rate='1.085'/><Cube currency='JPY' rate='163.2'/>
    </Cube>
  </Cube>
</gesmes:Envelope>"""
FEED = """<rss version="2.0" xmlns:atom="urn:atom" xmlns:dc="urn:dc"><channel><title>News</title>
<item><title>One</title><atom:link href="h"/><link>l</link><dc:creator>C</dc:creator>
<guid isPermaLink="false">7</guid></item></channel></rss>"""
SOAP = f"""<s:Envelope xmlns:s="urn:soap" {XSI}><s:Header><token id="1"/></s:Header><s:Body>
<m:reply xmlns:m="urn:m"><result><id xsi:type="int">1</id></result><result><id>2</id></result>
</m:reply></s:Body></s:Envelope>"""


def stage_one(folder, content, spec, **source):
    (result,), rows = stage(folder, [content], spec, "xml", **source)
    return result, rows


def read(folder, content, spec, **source):
    """Return each record's values, then its rescued data if it has any. INVALID if it is so."""
    result, rows = stage_one(folder, content, spec, **source)
    assert not result.error
    records = []
    for row in rows:
        values = [row[column["name"]] for column in columns(spec)]
        if row[RESCUED]:
            values.append(json.loads(row[RESCUED]))
        records.append(INVALID if row[FAULTS] else tuple(values))
    return records


def find_refusal(folder, content, spec="id STRING", **source):
    """Return why a file is refused, having checked that none of its records is staged."""
    result, rows = stage_one(folder, content, spec, **source)
    assert len(rows) == 1 and rows[0][FAULTS]
    return result.error


def test_attributes_above_fill_columns_and_are_named_until_they_are_declared(tmp_path):
    spec = "time DATE; currency STRING; rate DECIMAL(9,3)"
    assert read(tmp_path, RATES, spec, records="Cube.Cube.Cube") == [
        (date(2026, 3, 25), "USD", Decimal("1.085")),
        (date(2026, 3, 25), "JPY", Decimal("163.2")),
    ]
    assert not stage_one(tmp_path, RATES, spec, records="Cube.Cube.Cube")[0].notes
    result, _ = stage_one(tmp_path, RATES, "currency STRING", records="Cube.Cube.Cube")
    assert "Cube.time in it: not loaded" in result.notes[0]


def test_feeds_envelopes_and_roots(tmp_path):
    spec = "link STRING; creator STRING; guid LONG; title STRING"
    rescued = {"atom:link": {"href": "h", "value": None}, "guid": {"isPermaLink": "false"}}
    assert read(tmp_path, FEED, spec, records="channel.item") == [("l", "C", 7, "One", rescued)]
    assert read(tmp_path, SOAP, "id LONG", records="Body.reply.result") == [(1,), (2,)]
    assert read(tmp_path, "<a><id>1</id></a>", "id LONG", records=".") == [(1,)]
    assert read(tmp_path, "<a><id>1</id><id>2</id></a>", "value LONG") == [(1,), (2,)]
    assert read(tmp_path, "<table><a.b id='1'/></table>", "id LONG", records="a.b") == [(1,)]


LINES = "ARRAY<STRUCT<n: LONG>>"
PRICE = "STRUCT<value: LONG, unit: STRING>"


@pytest.mark.parametrize(
    ("inside", "kind", "expected"),
    [
        ("<v/>", "STRING", (None,)),
        ("<v xsi:nil='true'/>", "LONG", (None,)),
        ("<v>\n  a\n  b\n</v>", "STRING", ("a\n  b",)),
        ("<v xml:space='preserve'>\n a\n</v>", "STRING", ("\n a\n",)),
        ("<v> a </v>", "STRING", (" a ",)),
        ("<v> 1 </v>", "LONG", (1,)),
        ("<v>\r\n 25/03/2026\t</v>", "DATE", (date(2026, 3, 25),)),
        ("<v> 2026-03-25+01:00 </v>", "DATE", (date(2026, 3, 25),)),
        ("<v>2026-03-25Z</v>", "ARRAY<DATE>", ([date(2026, 3, 25)],)),
        ("<v>a<!-- b -->c<?d e?><![CDATA[<&>]]>&#233;&lt;</v>", "STRING", ("ac<&>é<",)),
        ("<v>aGk=</v>", "BINARY", (b"hi",)),
        ("<v>a <b>big</b> one</v>", "STRING", ("a big one", {"v": {"b": "big"}})),
        ("<v unit='kg'>1</v>", "LONG", (1, {"v": {"unit": "kg"}})),
        ("<v unit='kg'/>", "STRING", (None, {"v": {"unit": "kg", "value": None}})),
        ("<v unit='kg'>1</v>", PRICE, ({"value": 1, "unit": "kg"},)),
        ("<v>1</v>", PRICE, ({"value": 1, "unit": None},)),
        ("<v>1</v>", "STRUCT<n: LONG>", INVALID),
        ("<v value='2'>1</v>", "LONG", (1, {"v": {"@value": "2"}})),
        ("<v a='1'/>", "MAP<STRING, LONG>", ([("a", 1)],)),
        ("<v>a</v><v>a</v>", "STRING", INVALID),
        ("<v/><v>1</v>", "LONG", INVALID),
        ("<v><value>a</value><value>b</value></v>", "STRING", INVALID),
        ("<v n='1'/><v n='2'/>", "STRUCT<n: LONG>", INVALID),
        ("<v>1</v>", "ARRAY<LONG>", ([1],)),
        ("<v>1</v><v/><v>2</v>", "ARRAY<LONG>", ([1, None, 2],)),
        ("<a:v xmlns:a='u'>1</a:v><b:v xmlns:b='u'>2</b:v>", "ARRAY<LONG>", ([1, 2],)),
        ("<v><i>1</i></v>", "ARRAY<LONG>", ([1],)),
        ("<v><value>1</value><value>2</value></v>", "ARRAY<LONG>", ([1, 2],)),
        ("<v>\n</v>", "ARRAY<LONG>", (None,)),
        ("<v i='a'/>", "ARRAY<STRING>", ([None], {"v": [{"i": "a", "value": None}]})),
        ("<v><n>1</n></v>", LINES, ([{"n": 1}],)),
        ("<v><i n='1'/></v>", LINES, ([{"n": 1}],)),
        (
            "<v><i n='1'/><i n='2' x='y'/></v>",
            LINES,
            ([{"n": 1}, {"n": 2}], {"v": [None, {"x": "y"}]}),
        ),
        ("<v count='1'><i n='1'/></v>", LINES, INVALID),
        ("<v><i>a</i></v><v><i>b</i></v>", "ARRAY<STRING>", INVALID),
    ],
)
def test_an_element_fills_its_columns_type(tmp_path, inside, kind, expected):
    # From 100 records on, Arrow parses and types them.
    for count in (1, 100):
        content = f"<a {XSI}>{f'<r>{inside}</r>' * count}</a>"
        assert read(tmp_path, content, f"v {kind}") == [expected] * count


@pytest.mark.parametrize(
    ("both", "one", "alias"),
    [
        ("<d><r id='2'><id>1</id></r></d>", "<d><r id='3'/></d>", "@id"),
        ("<d><r><m:id>2</m:id><id>1</id></r></d>", "<d><r><m:id>3</m:id></r></d>", "m:id"),
        ("<d id='2'><r id='1'/></d>", "<d id='3'><r/></d>", "d.id"),
    ],
)
def test_a_name_with_two_meanings_fills_a_column_with_only_one(tmp_path, both, one, alias):
    assert read(tmp_path, f"<a xmlns:m='u'>{both}</a>", "id LONG", records="d.r")[0][0] == 1
    spec = [*columns("id LONG"), {"name": "other", "type": "LONG", "aliases": [alias]}]
    mixed = f"<a xmlns:m='u'>{both}{one}</a>"
    assert read(tmp_path, mixed, spec, records="d.r") == [(1, 2), (None, 3)]
    for content in (mixed, f"<a xmlns:m='u'>{one}{both}</a>"):
        assert f'"{alias}" in its "aliases"' in find_refusal(tmp_path, content, records="d.r")


def test_a_name_in_two_foreign_namespaces_needs_a_choice(tmp_path):
    content = "<a xmlns:m='u' xmlns:n='v'><r><m:id>1</m:id><n:id>2</n:id></r></a>"
    assert "two different things" in find_refusal(tmp_path, content)
    assert read(tmp_path, content, "m_id LONG; n_id LONG") == [(1, 2)]


def declare(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>\r\n<a><r v="{{}}"/></a>'


@pytest.mark.parametrize(
    ("template", "value", "codec", "options"),
    [
        (declare("ISO-8859-1"), "Logroño €", "cp1252", {}),
        (declare("ISO-8859-2"), "Łódź", "iso8859-2", {}),
        (declare("Shift_JIS"), "東京", "shift_jis", {}),
        (declare("UTF-16"), "Łódź", "utf-16", {}),
        (declare("UTF-16"), "Logroño", "utf-16-be", {}),
        (declare("utf-16"), "Łódź", "utf-8", {}),
        (declare("ISO-8859-1"), "Łódź", "utf-8-sig", {}),
        (declare("UTF-8"), "Łódź", "cp1250", {"encoding": "windows-1250"}),
        (declare("IBM037"), "ñ", "cp037", {"encoding": "IBM037"}),
        ("\n " + declare("UTF-8") + "\0\0", "ñ", "utf-8", {}),
        ("<a><r v='{}'/></a>", "Logroño", "cp1252", {}),
        ("<!DOCTYPE a PUBLIC 'x' 'a.dtd'><a><r v='{}'/></a>", "ñ", "utf-8", {}),
        ("<!DOCTYPE a [<!ATTLIST r v CDATA '{}'>]><a><r/></a>", "ñ", "utf-8", {}),
    ],
)
def test_encodings_and_prologs(tmp_path, template, value, codec, options):
    content = gzip.compress(template.format(value).encode(codec))
    assert read(tmp_path, content, "v STRING", options=options) == [(value,)]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (declare("UTF-8").format("ñ").encode("cp1252"), "Name its encoding"),
        (declare("ISO-8859-1").format("ñ"), 'Set "encoding" to "utf-8"'),
        (declare("klingon"), "unknown encoding"),
        ("<a>" + "<r id='1'/>" * 7000, "cut short"),
        ("<a><r id='1'/></a><a/>", "junk after"),
        ("\n<a>\n<r>secret & more</r></a>", "line 3, column 12: not well-formed"),
        ("<!DOCTYPE a [<!ENTITY e 'x'>]><a><r id='&e;'/></a>", "entities"),
        ("<!DOCTYPE a [<!ENTITY e SYSTEM 'other.txt'>]><a><r>&e;</r></a>", "entities"),
        ("<!DOCTYPE a [%p;]><a><r id='&e;'/></a>", "entities"),
        ("<!-- c --><!DOCTYPE a SYSTEM 'a.dtd'><a><r id='1&e;'/></a>", "undefined entity"),
        (f"<!DOCTYPE a [<!ATTLIST r id CDATA '{'x' * 300}'>]><a/>", "default attributes"),
        (f"<a xmlns='{'x' * 2000}'/>", "namespace"),
        (f"<a id='{'x' * 20_000}'><r/></a>", "attributes above"),
        ("<r>" * 100_000, "levels deep"),
        ("<a><b>" * 100_000, "levels deep"),
        ("<!DOCTYPE html><html><body>Sign in</body></html>", "an HTML page"),
        ("id\n1\n", "CSV or other text"),
        ('{"id": 1}', "JSON"),
        ("<a><rs><r id='1'/><r id='2'/></rs></a>", 'may be at "rs.r"'),
        ("<a><error>Denied</error></a>", 'no element at "r"'),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_file_is_refused_whole(tmp_path, content, reason):
    refusal = find_refusal(tmp_path, content, records="r")
    assert reason in refusal and "secret" not in refusal


@pytest.mark.parametrize("start", ["<a><r>", "<a><r id='", "<a><!--", "<a><other>", "<!--"])
def test_nothing_grows_without_end(tmp_path, monkeypatch, start):
    monkeypatch.setattr(document, "MAX_RECORD_SIZE", 2**17)
    assert "longer than the limit" in find_refusal(tmp_path, start + "x" * 2**19, records="r")


def test_a_record_does_not_gain_elements_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MAX_ELEMENTS", 1000)
    assert "1,000 elements" in find_refusal(tmp_path, "<a><r>" + "<b/>" * 2**16)


def test_names_do_not_grow_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MAX_NAMES", 50)
    content = "".join(f"<r xmlns:p{number}='u'/>" for number in range(60))
    assert "different names" in find_refusal(tmp_path, f"<a>{content}</a>")


@pytest.mark.parametrize("content", ["", " \n", "<a/>", "<a><count>0</count><rs/></a>"])
def test_an_empty_list_has_no_records(tmp_path, content):
    assert read(tmp_path, content, "id LONG", records="rs.r") == []


@pytest.mark.parametrize(
    ("content", "path"),
    [
        ("<rss><channel><title>t</title><link>l</link></channel></rss>", "channel.item"),
        ("<feed><title>t</title><link a='1'/><link a='2'/></feed>", "entry"),
        ("<a><Header><sent>today</sent></Header><count>0</count></a>", "rs.r"),
    ],
)
def test_a_header_alone_has_no_records(tmp_path, content, path):
    assert read(tmp_path, content, "title STRING; link STRING", records=path) == []


def test_other_elements_alone_have_no_records_once_they_are_skipped(tmp_path):
    content = "<a><sender>s</sender><at>now</at></a>"
    assert 'add "sender, at" to "skipElements"' in find_refusal(tmp_path, content, records="r")
    options = {"skipElements": "sender, at"}
    assert read(tmp_path, content, "id LONG", records="r", options=options) == []


def test_different_children_of_the_root_need_a_path_and_are_then_named(tmp_path):
    content = "<a><count>1</count><r id='1'/><shop id='2'/></a>"
    assert "Set source.records" in find_refusal(tmp_path, content)
    result, _ = stage_one(tmp_path, content, "id LONG; n LONG", records="r")
    assert result.notes[0].startswith("shop in it: not loaded")


@pytest.mark.parametrize(
    ("stray", "path"),
    [
        ("<r id='2'/>", "r"),
        ("<late><d><r><id>2</id></r></d></late>", "late"),
        ("<d><R id='2'/></d>", "d.R"),
        ("<d><rush id='2'><n>1</n></rush></d>", "d.rush"),
    ],
)
def test_records_off_the_path_refuse_the_file_until_they_are_skipped(tmp_path, stray, path):
    content = f"<a><d><r id='1'/></d>{stray}</a>"
    spec = "id LONG; n LONG"
    assert f'add "{path}" to' in find_refusal(tmp_path, content, spec, records="d.r")
    result, rows = stage_one(tmp_path, content, spec, records="d.r", options={"skipElements": path})
    assert [row["id"] for row in rows] == [1] and not result.notes


@pytest.mark.parametrize("name", ["ID", "number"])
def test_an_attribute_above_gives_way_to_any_spelling_in_the_record(tmp_path, name):
    spec = [{"name": "id", "type": "LONG", "aliases": ["number"]}]
    assert read(tmp_path, f"<a id='7'><r><{name}>1</{name}></r></a>", spec) == [(1,)]
    assert '"a.id"' in find_refusal(tmp_path, f"<a id='7'><r {name}='1'/><r/></a>", spec)


@pytest.mark.parametrize("count", [1, 100])
def test_text_beside_attributes_proves_the_decimal_mark_and_the_date_order(tmp_path, count):
    record = "<r><n unit='kg'>{}</n><on by='a'>{}</on></r>"
    records = record.format("1.234", "01/02/2026") * count + record.format("1,5", "25/03/2026")
    first, *_ = read(tmp_path, f"<a>{records}</a>", "n DECIMAL(9,3); on DATE")
    assert first[:2] == (1234, date(2026, 2, 1))


def test_an_invalid_record_costs_only_itself_and_keeps_its_number(tmp_path):
    deep = "<v>" * 40 + "</v>" * 40
    content = f"<a day='1'><r id='1'/><r id='x'/><r id='3'>{deep}</r><r id='4'/></a>"
    _, rows = stage_one(tmp_path, content, "id LONG; day LONG")
    assert [row[POSITION] for row in rows if row[FAULTS]] == [1, 2]
    assert json.loads(rows[1][RECORD]) == {"id": "x", "day": "1"}
    assert "levels deep" in rows[2][FAULTS][0]["value"]


@pytest.mark.parametrize(
    ("content", "path"),
    [
        (RATES, "Cube.Cube.Cube"),
        (FEED, "channel.item"),
        (SOAP, "Body.reply.result"),
        ("<feed><id>f</id><link a='1'/><link a='2'/><entry><id>1</id></entry></feed>", "entry"),
        ("<orders><order><no>1</no><line n='1'/><line n='2'/></order></orders>", "order"),
        ("<order id='1'><town>a</town><line n='1'/><line n='2'/></order>", "."),
        ("<a><o id='1'><l n='1'/><l n='2'/></o><o id='2'><l n='1'/></o></a>", "o"),
        ("<a><d on='1'><l n='1'/><l n='2'/></d><d on='2'><l n='1'/></d></a>", "d.l"),
        ("<ids><id>1</id><id>2</id></ids>", "id"),
        ("<table><row><a>1</a></row></table>", "row"),
    ],
)
def test_the_records_of_a_file_with_no_contract_are_found(content, path):
    with open_as_text(io.BytesIO(content.encode()), None, None) as text:
        sample = find_text_format(text.head()).sample(text, None)
        assert sample.location == {"records": path} and list(sample.records)


@pytest.mark.parametrize("head", [b"<TICKER>,<DATE>\n", b"<html><p>", b"<table><tr><td>"])
def test_other_text_with_angle_brackets_is_not_taken_for_xml(head):
    assert not FORMATS["xml"].recognises(head)


@pytest.mark.parametrize(
    "settings",
    [
        {"options": {"skipElements": "a, b/c"}},
        {"records": "a/b"},
        {"records": "x:a"},
        {"records": "*"},
        {"options": {"rowTag": "a"}},
    ],
)
def test_check_explains_a_path_in_another_syntax(settings):
    [mistake] = FORMATS["xml"].find_mistakes(Source(format="xml", **settings))
    assert '"day.order"' in mistake


def write_text(rng, text):
    """Return text as the content of an element, in one of the ways that XML allows."""
    ways = [escape(text), "".join(f"&#{ord(character)};" for character in text)]
    if "]]>" not in text:
        ways.append(f"<![CDATA[{text}]]>")
    return rng.choice(ways)


def write_order(rng, prefix, gap):
    """Return a random order as XML, and the values that it must give."""
    texts = ["".join(rng.choices("añ<>&\"' ]\\東😀", k=rng.randint(1, 6))) for _ in range(5)]
    town = rng.choice([texts.pop(), None])
    tags = [text for text in texts[: rng.randint(0, 3)] if text.strip()]
    number = rng.randrange(10**12)
    children = [f"<{prefix}tag>{write_text(rng, tag)}</{prefix}tag>" for tag in tags]
    attributes = f" id='{number}'"
    if town and rng.random() < 0.5:
        attributes += f" town={quoteattr(town)}"
    else:
        child = f"<{prefix}town>{write_text(rng, town or '')}</{prefix}town>"
        children.insert(rng.randint(0, len(children)), child)
    order = f"<{prefix}order{attributes}>{gap}{gap.join(children)}{gap}</{prefix}order>"
    return order, (number, town, tags or None)


@pytest.mark.parametrize("seed", range(12))
def test_written_records_are_read_back(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(document, "_PIECE_SIZE", rng.choice([61, 500, 2**16]))
    prefix = rng.choice(["", "p:"])
    gap = rng.choice(["", "\n  ", "\r\n\t", "\r", "<!-- <order/> -->"])
    encoding = rng.choice(["utf-8", "utf-16", "gb18030"])
    parts = [f"<?xml version='1.0' encoding='{encoding}'?><a xmlns:p='u' xmlns='v'>"]
    expected = []
    for day in range(rng.randint(1, 4)):
        parts.append(f"<other><b><c/></b></other><day day='{day}'>")
        for _ in range(rng.choice([1, 3, 120])):
            order, values = write_order(rng, prefix, gap)
            parts.append(order)
            expected.append((day, *values))
        parts.append("</day>")
    content = gap.join([*parts, "</a>"]).encode(encoding)
    spec = "day LONG; id LONG; town STRING; tag ARRAY<STRING>"
    assert read(tmp_path, content, spec, records="day.order") == expected
