"""Which encoding a text file is read in, and which files are refused rather than garbled."""

import codecs
import io

import charset_normalizer
import pytest

from dkops_assets.formats.content.encoding import escape_bad_bytes, has_bad_bytes, open_as_text
from dkops_assets.formats.content.streams import CHUNK_SIZE
from dkops_assets.formats.limits import UnreadableFile

WESTERN = [
    *(
        "Peña",
        "café",
        "ESPAÑA",
        "IBÁÑEZ",
        "ÑOÑO",
        "¿Qué?",
        "Hola¿qué",
        "Gracias¡¡",
        "Mª José",
        "O´Donnell",  # noqa: RUF001
        "«CAFÉ»",
    ),
    *(
        "AÇÃO",
        "maçã",
        "CONCEIÇÃO",
        "é",
        "été",
        "CRÉÉE",
        "cœur",
        "«\xa0été\xa0»",
        "col·legi",
        "Töölö",
        "Ærø",
    ),
    *("Größe", "„Fuß“", "Kraftfahrzeughaftpflichtversicherungsprämie"),
    *(
        "5 €",
        "€",
        "“x”",
        "25°C",
        "1º 2ª",
        "5 µg/m³",
        "±½°",
        "Acme™",
        "Nm³h",
        "Preis¹",
        "£bn",
        "Þórður",
        "äöüß",
        "¿¿¿",
    ),
]
ASCII_ROWS = b"1,plain\n" * (3 * CHUNK_SIZE // 8)


def table(*names):
    rows = [f"{id},{name},someone{id}@example.com,2026-03-25\n" for id, name in enumerate(names)]
    return "id,name,mail,day\n" + "".join(rows)


def read(content, charset=None):
    with open_as_text(io.BytesIO(content), charset, None) as text:
        return "".join(text.pieces())


def assert_refused(content):
    with pytest.raises(UnreadableFile, match='"encoding"'):
        read(content)


@pytest.mark.parametrize(
    "encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_western_text_is_read_without_an_option(encoding):
    texts = [table(*WESTERN)]
    for word in WESTERN:
        texts += [table(word), f"name\n{word}", f'{{"name": "{word}"}}\n']
    for text in texts:
        assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "name", ["Привет", "Αθήνα", "東京都", "مرحبا", "🙂🎉", "PeÃ±a", "\ufffd", "\x1b[0m°", "a\0b"]
)
def test_unicode_is_read_whatever_it_holds(name, encoding):
    assert read(table(name).encode(encoding)) == table(name)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Иван"]),
        ("cp1251", ["Привет мир"]),
        ("cp1251", ["МОСКВА", "Пётр", "Юрий", "Сергей", "Ольга", "Чехов", "София"]),  # noqa: RUF001
        ("cp1251", ["Мир"]),
        ("cp1251", ["Юрий"]),
        ("cp1251", ["Київ"]),
        ("cp1253", ["Χίος"]),
        ("cp1250", ["Wałęsa"]),
        ("cp1250", ["Kraków", "Gdańsk", "Dąbrowa"]),
        ("koi8-r", ["Москва"]),
        ("cp866", ["Москва", "Иван", "Ольга", "Сергей", "Чехов", "Омск"]),
        ("cp1253", ["Αθήνα"]),
        ("iso8859-7", ["Καλημέρα κόσμε", "Γιώργος", "Νίκος"]),
        ("cp850", ["Peña", "García"]),
    ],
)
def test_another_code_page_is_refused_until_it_is_named(encoding, names):
    content = table(*names).encode(encoding)
    assert_refused(content)
    assert_refused(ASCII_ROWS + content)
    assert read(content, encoding) == table(*names)


@pytest.mark.parametrize("name", ["Peña", "5 €", "Łukasz", "Привет", "東京", "🙂"])
def test_utf8_with_a_stray_byte_is_refused_wherever_the_byte_is(name):
    utf8 = table(name).encode()
    stray = b"9,caf\xe9\n"
    assert_refused(utf8 + stray)
    assert_refused(utf8 + ASCII_ROWS + stray)
    assert_refused(stray + ASCII_ROWS + utf8)


def test_one_odd_word_among_many_western_ones_is_read():
    text = table(*WESTERN, "àèì", "x³y")
    assert read(text.encode("cp1252")) == text


def test_utf8_beyond_the_sample_of_a_windows_file_is_refused():
    letters = "abcdefghijklmnopqrst"
    names = [f"caña{first}{second}" for first in letters for second in letters]
    assert_refused(table(*names).encode("cp1252") + ASCII_ROWS + "9,Peña\n".encode())


@pytest.mark.parametrize(
    "end", [b"2,a\x81b\n", b"2,\x9d\n", "2,Peñ".encode()[:-1], "2,€".encode()[:-1]]
)
def test_a_lone_byte_that_is_not_windows_text_is_refused(end):
    assert_refused(b"id,name\n1,a\n" + end)


def test_a_windows_file_may_end_in_a_letter_that_starts_a_utf8_character():
    assert read("name\nMAÇÃ".encode("cp1252")) == "name\nMAÇÃ"


@pytest.mark.parametrize(("mark", "charset"), [(b"", "utf-8"), (codecs.BOM_UTF8, None)])
def test_in_declared_utf8_only_the_damaged_record_has_bad_bytes(mark, charset):
    content = mark + "1,Peña\n".encode() + b"2,Pe\xf1a\n3,c\n"
    with open_as_text(io.BytesIO(content), charset, None) as text:
        assert text.damaged
        records = "".join(text.pieces()).splitlines()
    assert [has_bad_bytes(record) for record in records] == [False, True, False]
    assert escape_bad_bytes(records[1]) == "2,Pe\\xf1a"


@pytest.mark.parametrize(
    "start", [ASCII_ROWS, b"x" * 3 * CHUNK_SIZE], ids=["many lines", "one line"]
)
def test_one_call_sees_a_small_sample_with_a_late_accent(monkeypatch, start):
    samples = []
    from_bytes = charset_normalizer.from_bytes

    def record_sample(sample, **settings):
        samples.append(sample)
        return from_bytes(sample, **settings)

    monkeypatch.setattr(charset_normalizer, "from_bytes", record_sample)
    assert read(start + b",pe\xf1a").endswith(",peña")
    (sample,) = samples
    assert b"pe\xf1a" in sample
    assert len(sample) < 10_000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("padding", ["\x1a", "\0" * 5000], ids=["ctrl-z", "zeros"])
def test_padding_is_cut_off(encoding, padding):
    assert read((table("Peña") + padding).encode(encoding)) == table("Peña")


@pytest.mark.parametrize(
    ("content", "encoding", "is_ascii"),
    [
        (b"", "utf-8", True),
        (b"id\n1\n", "utf-8", True),
        (b"id\nPe\xf1a\n", "cp1252", False),
        ("id\n1\n".encode("utf-16-be"), "utf-16-be", False),
    ],
)
def test_the_text_names_its_original_encoding(content, encoding, is_ascii):
    with open_as_text(io.BytesIO(content), None, None) as text:
        assert (text.encoding, text.is_ascii, text.damaged) == (encoding, is_ascii, False)


def test_utf8_is_refused_under_another_encoding():
    with pytest.raises(UnreadableFile, match="the file is UTF-8, not windows-1252"):
        read(table("Peña").encode(), "windows-1252")
