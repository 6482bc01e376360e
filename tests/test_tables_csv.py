"""Delimited text as people save it gives the clean file's table, or a message with the cause."""

import bz2
import csv
import gzip
import io
import lzma
import os
import threading
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widemargin.tables import DataError, iter_data, read_data, source
from widemargin.tables.spellings import Spellings

HEADER = ["city", "price", "rooms", "sold"]
ROWS = [
    ["Zürich, Altstadt", "1250.5", "3", "yes"],
    ["São Paulo", "-0.25", "2", "no"],
    ["Besançon", "", "4", "yes"],
    ["Málaga", "12000.75", "1", "no"],
]
EXPECTED = {
    "city": ["Zürich, Altstadt", "São Paulo", "Besançon", "Málaga"],
    "price": [1250.5, -0.25, None, 12000.75],
    "rooms": [3, 2, 4, 1],
    "sold": ["yes", "no", "yes", "no"],
}


def as_csv(rows=(HEADER, *ROWS), **style):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | style).writerows(rows)
    return text.getvalue()


def contents(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def zipped(data, names=("folder/data.csv", "__MACOSX/._data.csv")):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return packed.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, reader=read_data, **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return reader(path, **options)

    return read


CLEAN = as_csv()
FIRST, *BODY = CLEAN.splitlines(keepends=True)
EUROPEAN = as_csv(delimiter=";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "tabs": as_csv(delimiter="\t"),
    "pipes": as_csv(delimiter="|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1250", "1.250").replace("12000", "12.000"),
    "thousands spaces": EUROPEAN.replace("1250", "1\u202f250").replace("12000", "12\xa0000"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.50"').replace("12000.75", '"12,000.75"'),
    "accounting": CLEAN.replace("1250.5", "$1250.50").replace("-0.25", "($0.25)"),
    "trailing minus": CLEAN.replace("-0.25", "0.25-"),
    "minus sign": CLEAN.replace("-", "−"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "spaces": as_csv(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "padded": as_csv([[f" {cell}  " for cell in row] for row in (HEADER, *ROWS)]),
    "CRLF": as_csv(lineterminator="\r\n"),
    "mixed line ends": CLEAN.replace("yes\n", "yes\r").replace("no\n", "no\r\n"),
    "CR": as_csv(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("no\n", "no\n\n  \n,,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiters below the header": FIRST + "".join(BODY).replace("\n", ",\n"),
    "trailing delimiter in the header": CLEAN.replace("\n", ",\n", 1),
    "sep line": "sep=;\n" + EUROPEAN,
    "gap word": CLEAN.replace(",,", ",#N/A,"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": as_csv(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
}
NOTED = {
    "Windows": (CLEAN.encode("cp1252"), "read as cp1252"),
    "title": ("House sales\n\n" + CLEAN, "line 1: skipped 'House sales'"),
    "padded title": ("House sales,,,\n,,,\n" + CLEAN, "skipped 'House sales'"),
    "export details": ("Date,2024-01-31\nUser,me\n\n" + CLEAN, "and 1 more"),
    "comments": ("# made on 1, 2, 3, 4 May\n" + CLEAN, "skipped '# made"),
    "group names": ("Place,Facts,,\n" + CLEAN, "skipped 'Place Facts'"),
    "units": (FIRST + ",EUR,-,\n" + "".join(BODY), "line 2: skipped the units"),
    "totals": (CLEAN + "Total,13251,10,\n", "line 6: skipped the totals"),
    "totals and means": (CLEAN + "\nSum,13251,10,\nAverage,4417,2.5,\n", "line 8: skipped the tot"),
    "footnote": (CLEAN + "Source: a survey\nwith more words\n", "line 6: skipped the notes"),
    "code fence": ("```csv\n" + CLEAN + "```\n", "skipped the notes"),
    "joined files": (FIRST + BODY[0] + FIRST + "".join(BODY[1:]), "line 3: skipped the repeats"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_same_as_the_clean_file(read, content):
    assert contents(read(content).frame) == EXPECTED


@pytest.mark.parametrize(("content", "note"), NOTED.values(), ids=NOTED)
def test_what_is_skipped_or_guessed_is_noted(read, content, note):
    table = read(content)
    assert contents(table.frame) == EXPECTED
    assert note in " ".join(table.notes)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["café", "tea"]),
        ("cp1252", ["Größe", "Müller", "süß"]),
        ("cp1252", ["España", "niño", "£5 off", "it’s"]),
        ("cp1250", ["Příliš žluťoučký kůň", "Děkuji, přijďte", "Třebíč"]),
        ("cp1251", ["Москва", "Новосибирск", "хороший товар"]),
        ("cp932", ["東京都", "おはようございます", "テスト"]),
        ("gb18030", ["北京市", "这是一个很好的产品", "我们的质量"]),
        ("cp949", ["서울특별시", "안녕하세요", "좋은 제품입니다"]),
        ("utf-8", ["72 ℃ ✅ № 👨‍🔧", "Ã©"]),
    ],
)
def test_encodings(read, encoding, words):
    text = as_csv([["word", "n"], *([word, n] for n, word in enumerate(3 * words))])
    for option in (None, encoding):
        assert list(read(text.encode(encoding), encoding=option).frame["word"]) == 3 * words


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["None", "Mild", "Severe"], ["None", "Mild", "Severe"]),
        (["None", "None"], ["None", "None"]),
        (["NA", "US", "DE"], ["NA", "US", "DE"]),
        (["NA", "male", "female"], [None, "male", "female"]),
        (["01", "02", "10"], ["01", "02", "10"]),
        (["9007199254740993", "1"], ["9007199254740993", "1"]),
        (["0", "1", "2", "3+", "3+"], ["0", "1", "2", "3+", "3+"]),
        (["0", "0.5", "00.25"], [0, 0.5, 0.25]),
        (["+1", "-1", "1e3"], [1, -1, 1000]),
        (["1", "?", "NA", "n/a", "-", "nan", "#DIV/0!"], [1, *[None] * 6]),
        (["12.3%", "0", "100 %"], [0.123, 0, 1]),
        (["1,23,456", "1'000", "１２"], [123456, 1000, 12]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,234", "950"], [1234, 950]),
        (["1,234", "9,5"], [1.234, 9.5]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["31.01.2024", "01.02.2024"], ["31.01.2024", "01.02.2024"]),
        (["10:30", "11:45"], ["10:30", "11:45"]),
        (["2024-01-31", "1/2", "5-"], ["2024-01-31", "1/2", "5-"]),
        (["1,234", "1,5e3"], [1.234, 1500]),
        (["1.234", "007"], ["1.234", "007"]),
    ],
)
def test_values(read, cells, expected):
    table = read(as_csv([["n", "x"], *enumerate(cells)]))
    assert contents(table.frame)["x"] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (FIRST, "a header but no rows"),
        (CLEAN + "Oslo,1\n", "line 6: expected 4 fields, but found 2"),
        (CLEAN + "Osl", "line 6: expected 4 fields, but found 1"),
        (CLEAN.replace('"', ""), "line 2: expected 4 fields, but found 5; put quotes"),
        (CLEAN.replace(",no", ',"no', 1), "line 3: a field starts with a quote"),
        (CLEAN.replace(",no", ',"no'), "line 3: a field starts with a quote"),
        (CLEAN.replace(",2,", ",two,"), "line 3, column 'rooms': 'two' is not a number"),
        (CLEAN.replace("Z", "Z\n\n").replace("-0.25", "inf"), "line 5, column 'price': 'inf'"),
        (CLEAN.replace("-0.25", "1e999"), "not a finite number"),
        (CLEAN.replace("-0.25", '"0,25"'), "line 3, column 'price': '0,25' has another decimal"),
        ("a,b\n$1,1\n€2,2\n", "line 3, column 'a': '€2' has another unit"),
        ("a,b\n5%,1\n0.5,2\n", "another unit"),
        ("a;b\n1.234;x\n2.500;y\n", "line 2, column 'a': '1.234' may have .* --decimal"),
        ("a;b\n7;x\n2.000;y\n", "line 3, column 'a': '2.000' may have"),
        ("a\tb\n1,234\tx\n2,500\ty\n", "--decimal"),
        ("a,b\nu|v,1\nw|x,2\nq|r,3,4\n", "line 4: expected 2 fields"),
        ("a,b\n1,2\n3,4\n5,6\n\nc,d\n7,8\n", "line 6: a second table"),
        ("x,7\n1,2\n3,4\n5,6\n", "pass --header or --no-header"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged or cut short"),
        (zipped(CLEAN, ["a.csv", "b.csv"]), "holds 2 files"),
        (CLEAN.encode() + bytes(4096), "line 6: a run of zero bytes"),
        (np.random.default_rng(0).bytes(4096), "not text"),
        ('[{"a": 1, "b": 2}]', "this is JSON"),
        ("<!DOCTYPE html>\n<p>Not found, sorry</p>", "this is HTML"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_refusals(read, content, message):
    with pytest.raises(DataError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("x\n1\n\n3\n", "skipped the empty lines"),
        ("x,y\n1,2\n,\n3,4\n", "line 3: skipped this and any other empty rows"),
        ("x,y\n1,a\nNone,b\n3,c\n", "line 3, column 'x': read 'None' as a gap"),
        ("x,y\n1,male\n2,NA\n", "line 3, column 'y': read 'NA' as a gap"),
        ("x,y\n1,Oslo\n2,Oslo.\n", "'Oslo' and 'Oslo.' look alike"),
        ("x,y\n" + "".join(f"EUR {n},a\n" for n in range(20)), "take the unit out of 'EUR 0'"),
        ("x,y\n" + "".join(f"{n} sq ft,a\n" for n in range(20)), "take the unit out of '0 sq ft'"),
        ("x,y\n1,07\n2,12\n", "for codes like '07'"),
        ("x,y\n" + "".join(f"{n} kg,a\n" for n in range(20)), "take the unit out of '0 kg'"),
        ("x,y,\n1,2,ask Jo\n3,4,\n", "column 3 has values but no name"),
        ('x,y\n"1,234",a\n5,b\n', "read '1,234' as 1234"),
        ("x,y\nShell,5\nTotal,3\n", "line 3: read 'Total 3' as data"),
        ("1,2\n3,4\n", "found no header"),
    ],
    ids=range(13),
)
def test_surprising_readings_are_noted(read, content, note):
    assert note in " ".join(read(content).notes)
    assert read(CLEAN).notes == ()


def test_options_settle_what_is_ambiguous(read):
    ambiguous = "a;b\n1.234;x\n2.500;y\n"
    assert list(read(ambiguous, decimal=".").frame["a"]) == [1.234, 2.5]
    assert list(read(ambiguous, decimal=",").frame["a"]) == [1234, 2500]
    assert list(read("a;b\n1.234;0,5\n").frame["a"]) == [1234]
    assert list(read("x,7\n1,2\n3,4\n", header=True).frame) == ["x", "7"]
    assert len(read("a,b\nc,d\n", header=False)) == 2
    assert list(read("a^b\n1^2\n", delimiter="^").frame) == ["a", "b"]
    with pytest.raises(DataError, match="line 2: this is not in utf-8"):
        read(CLEAN.encode("cp1252"), encoding="utf-8")
    for name in ("klingon", "hex"):
        with pytest.raises(DataError, match="no encoding named"):
            read(CLEAN, encoding=name)


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("5.1,3.5,setosa\n4.9,3.0,virginica\n", ["column 1", "column 2", "column 3"], 2),
        ("1,5;2,5\n3,5;4,5\n", ["column 1", "column 2"], 2),
        ("ham\tHi, you\nspam\tWin\nham\tBye\n", ["column 1", "column 2"], 3),
        ("  1.5  2\n 10.5 -3\n", ["column 1", "column 2"], 2),
        ("x y z\n1 2 a\n3 4 b\n", ["x", "y", "z"], 2),
        ("0,1,2\n0.5,0.1,0.7\n0.3,0.9,0.2\n", ["0", "1", "2"], 2),
        ("land,2019,2020\nPeru,5,4\nChad,3,7\n", ["land", "2019", "2020"], 2),
        (",a,a,a (2)\n0,1,2,3\n1,4,5,6\n", ["column 1", "a", "a (3)", "a (2)"], 2),
        ('"","a"\n"1",1.5\n"2",2.5\n', ["column 1", "a"], 2),
        ("# a b\n1 2\n3 4\n", ["column 1", "column 2"], 2),
        ("text,tag\nhi,b\n#x,\n* y,\n", ["text", "tag"], 3),
        ("Sales, 2024\na;b\n1,5;x\n2,5;y\n", ["a", "b"], 2),
        ("grade,year\nAverage,2007\nGood,2009\nAverage,2008\n", ["grade", "year"], 3),
        ("grade,year,x\nPoor,2007,1\nGood,2009,2\nAverage,2008,7\n", ["grade", "year", "x"], 3),
        ("grade\nGood\nAverage\n", ["grade"], 2),
        ("# of rooms,b\n1,2\n3,4\n", ["# of rooms", "b"], 2),
        ("text\nno comma here\n5 stars\n", ["text"], 2),
        ("x\n1,5\n2,25\n", ["x"], 2),
        ("day\tstart\tend\n1\t10:30\t11:45\n2\t9:15\t12:00\n", ["day", "start", "end"], 2),
        ('text,n\n"' + "line, and\n" * 500 + '",1\nb,2\n', ["text", "n"], 2),
        ("firm,sales\nShell,5\nBP,4\nTotal,3\n", ["firm", "sales"], 3),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_shapes(read, content, names, n_rows):
    table = read(content)
    assert (list(table.frame), len(table)) == (names, n_rows)


def test_stray_quotes_are_text_and_join_no_rows(read):
    texts = ['"Hello', "plain", 'bye"', '"Big" Joe', '5" disk']
    table = read("n\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert list(table.frame["text"]) == texts
    table = read('n,text\n1,5" disk\n2,"Big" Joe\n3,"a ""b"",\nc"\n')
    assert list(table.frame["text"]) == ['5" disk', '"Big" Joe', 'a "b",\nc']


def test_another_file_is_read_as_the_first_was(read):
    kinds = read("Land,code,Unit price\nNA,x7,1.5\nUS,7,2\nDE,y,3\n").kinds
    assert kinds == {"Land": "verbatim", "code": "text", "Unit price": "number"}
    table = read("unit_price,CODE,land,id\n007,7,NA,1\n", kinds=kinds, other_kind="text")
    assert contents(table.frame) == {"Unit price": [7], "code": ["7"], "Land": ["NA"], "id": ["1"]}
    with pytest.raises(DataError, match="line 2, column 'Unit price': 'free' is not a number"):
        read("Unit price,code\nfree,7\n", kinds=kinds)


def test_own_text_and_places(read):
    table = read('x;y\n\n"a\nb";+1\nc;NA\nd;2,50\n')
    assert contents(table.text("y").to_frame()) == {"y": ["+1", None, "2,50"]}
    assert [table.place(row).rpartition(", ")[2] for row in range(3)] == [
        "line 3",
        "line 5",
        "line 6",
    ]


def test_pieces_are_typed_by_the_whole_file(read, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 2**16)
    rows = [["1.234", "7", f"some\ntext {n}"] for n in range(20_000)] + [["0,5", "007", "é"]]
    text = as_csv([["x", "code", "t"], *rows], delimiter=";", lineterminator="\r\n")
    pieces = list(read(text, iter_data))
    assert len(pieces) > 3
    assert all(piece.kinds == {"x": "number", "code": "text", "t": "text"} for piece in pieces)
    assert pieces[0].frame["x"][0] == 1234
    joined = pd.concat([piece.frame for piece in pieces], ignore_index=True)
    pd.testing.assert_frame_equal(joined, read(text).frame)
    assert list(np.concatenate([piece.lines for piece in pieces])) == list(range(2, 40_003, 2))
    with pytest.raises(DataError, match="line 40003"):
        next(read(text + "1;2\n", iter_data))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_and_standard_input(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(CLEAN.encode())])
    writer.start()
    assert contents(read_data(pipe).frame) == EXPECTED
    writer.join()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert contents(read_data("-").frame) == EXPECTED


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.text('ab ,;|"\né', max_size=8), st.floats(allow_nan=False, allow_infinity=False)
        ),
        min_size=1,
        max_size=8,
    ),
    delimiter=st.sampled_from(",;|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_bytes=st.sampled_from([7, 64, 2**20]),
)
def test_reads_what_the_csv_module_writes(tmp_path_factory, rows, delimiter, quoting, block_bytes):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    text = as_csv([("t", "x"), *rows], delimiter=delimiter, quoting=quoting, lineterminator="\r\n")
    path.write_bytes(text.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_BYTES", block_bytes)
        table = read_data(path, decimal=".", kinds={"t": "text", "x": "number"})
    assert contents(table.frame) == {
        "t": [text.strip() or None for text, _ in rows],
        "x": [number for _, number in rows],
    }


@pytest.mark.parametrize("block_bytes", [16, 2**20])
def test_empty_rows_can_be_kept_except_at_the_end(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    path = tmp_path / "rows.csv"
    path.write_text('"a\nname",b\n,\n1,2\n' + ",\n" * 20 + "3,4\n,\nTotal,6\n" + ",\n" * 20)
    frame = pd.concat(piece.frame for piece in iter_data(path, keep_empty_rows=True))
    assert frame["b"].fillna(0).tolist() == [0, 2, *[0] * 20, 4]


def test_an_empty_line_is_a_row_of_a_lone_column_unless_double_spaced(read):
    for content, values in [("a\n1\n\n3\n\n", [1, 0, 3]), ("a\n\n1\n\n3\n\n", [1, 3])]:
        assert read(content, keep_empty_rows=True).frame["a"].fillna(0).tolist() == values


def test_long_numbers_are_correctly_rounded(read):
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-45, 45, 3000)
    texts = [form % value for value in values.tolist() for form in ("%r", "%.15e", "%.18e")]
    odd = (2 * rng.integers(2**52, 2**53, 1000) + 1).tolist()  # halfway between two floats
    texts += [f"{tie}.0e0" for tie in odd] + [f"{5 * tie}e-1" for tie in odd]
    texts += [f"{5 * tie + step}e-1" for tie in odd for step in (-1, 1)]
    texts += [f"{tie}.{digit * 12}1" for tie in odd for digit in "09"]
    texts += [f"{tie - 1}.{'9' * 20}" for tie in odd]
    assert list(read("x\n" + "\n".join(texts)).frame["x"]) == list(map(float, texts))


@pytest.mark.parametrize(
    "cell",
    [
        *("1:2", "1/2", "1-2", "1 2", "1.2.3", "1..", "+", "+.", "1é", "1x"),
        *("1.23456789.1", "1-23456789", "1x345678901234567.9", "x" + 24 * "1"),
    ],
)
def test_a_near_miss_is_no_number(read, cell):
    with pytest.raises(DataError, match=r"line 3.*is not a number"):
        read(f"x,y\n1.5,1\n{cell},2\n", kinds={"x": "number"})


def test_numbers_beside_prose_keep_their_spelling(read):
    table = read("x,y\n" + "".join(f"{x},{'word ' * 40}\n" for x in ("+1", "2.50", "")))
    assert contents(table.frame)["x"] == [1, 2.5, None]
    assert table.text("x").tolist()[:2] == ["+1", "2.50"]


def test_a_field_of_several_lines_does_not_set_the_next_row_apart(read):
    rows = [["text", "n"], ["a", 1], ["b", 2], ["two\nlines", 3], ["no count for this one", ""]]
    assert contents(read(as_csv(rows)).frame)["n"] == [1, 2, 3, None]
    rows = [["n", "text"], [1, "a"], [2, "two\nlines"], ["x", "b"], *([n, "c"] for n in range(9))]
    with pytest.raises(DataError, match="line 5, column 'n': 'x' is not a number"):
        read(as_csv(rows))


@pytest.mark.parametrize("block_bytes", [2**9, 2**12, 2**20])
def test_notes_and_faults_come_in_the_order_of_the_file(read, monkeypatch, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    lines = ["x,y", *(f"{n},a" for n in range(2000)), "Source: a survey"]
    lines[8], lines[11], lines[99], lines[1900] = "None,a", ",", "x,y", "# a remark"
    notes = read("\n".join(lines)).notes
    places = [note.partition(": ")[0].partition(", ")[2] for note in notes]
    assert places == ["", "line 9, column 'x'", "line 12", "line 100", "line 2002"]
    lines[300], lines[420] = "1,2,3", "1"
    with pytest.raises(DataError, match="line 301: expected 2 fields"):
        read("\n".join(lines))


@pytest.mark.parametrize("mark", ".,")
def test_numbers_of_every_length_and_place_of_the_mark(read, mark):
    rng = np.random.default_rng(0)
    runs = ["".join(rng.choice(list("0123456789"), size)) for size in list(range(1, 27)) * 4]
    runs += [run.zfill(size) for run in runs[:20] for size in (15, 16, 23, 24)]
    unsigned = [f"{run[:at]}.{run[at:]}" for run in runs for at in range(len(run) + 1)]
    texts = [sign + text for text in (*unsigned, *runs) for sign in ("", "-", "+")]
    table = read("x;y\n" + "".join(f"{text.replace('.', mark)};1\n" for text in texts))
    assert table.frame["x"].to_numpy().tobytes() == np.array(list(map(float, texts))).tobytes()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("ab\0", max_size=20), min_size=1, max_size=30), st.integers(0, 3))
def test_repeated_texts_are_told_apart(words, skipped):
    texts = [f"<{word}>" for word in words] * 4
    spellings = Spellings(pa.array(texts, pa.large_string())[skipped:])
    distinct = np.array(spellings.distinct.to_pylist(), object)
    assert list(spellings.by_row(distinct)) == texts[skipped:]
    assert list(distinct) == list(dict.fromkeys(texts[skipped:]))


@pytest.mark.parametrize("period", range(3, 8))
@pytest.mark.parametrize("phase", [1, 2])
@pytest.mark.parametrize(("odd_line", "is_data"), [("s,,", True), ("# batch", False)])
def test_odd_lines_at_any_rhythm_cost_no_row(read, period, phase, odd_line, is_data):
    places = [(place + phase) % period == 0 for place in range(1, 300)]
    for lines in places, [False, *places], [False, False, False, *places]:
        text = "s,0.5,1.25\n" + "".join(f"{odd_line if odd else 's,2.5,3.5'}\n" for odd in lines)
        frame = read(text).frame
        assert len(frame) == 1 + (len(lines) if is_data else lines.count(False))
        assert frame.iloc[0, 1] == 0.5
