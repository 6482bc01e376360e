"""Damaged and oversized files end in a table or a one-line error, and never in anything else."""

import csv
import gzip
import io
import os
import random
import subprocess
import sys
import zipfile

import openpyxl
import pandas as pd
import pytest

from widemargin.runtime import memory
from widemargin.tables import DataError, Table, iter_data, limits, read_data, source
from widemargin.tables.layout import BLANKS

ROUNDS = int(os.environ.get("WIDEMARGIN_FUZZ_ROUNDS", "250"))
FRAME = pd.DataFrame(
    {"name": ['a "b", c', "é\nf", None] * 3, "x": [1.5, None, -2e-9] * 3, "n": range(9)}
)
PIECES = [
    *'\n\n\r\t ,,;;|""#:.-+e019\0',
    "NA",
    "inf",
    "qid:",
    "Total",
    "\ufeff",
    "é",
    "9" * 20,
    "%",
]


def saved(write):
    write(buffer := io.BytesIO(), index=False)
    return buffer.getvalue()


SAMPLES = {
    "csv": lambda: saved(FRAME.to_csv),
    "european": lambda: b"Title\n\na;b;c\n1.000,5;x;01\n2,5;y;02\n-3;NA;03\nTotal;;\n",
    "tsv": lambda: b'ham\t"Hi\t1\nspam\tWin 5"\t2\nham\tBye\t3\n',
    "spaced": lambda: b'a b c\n1 2 "x y"\n3  4 z\n',
    "tiny": lambda: b"a\n1\n",
    "libsvm": lambda: b"# c\n+1 qid:1 1:0.5 3:-2e3\n-1 qid:2\n2 qid:2 0:? 2:0.12345678901234567\n",
    "gzip": lambda: gzip.compress(saved(FRAME.to_csv), mtime=0),
    "utf-16": lambda: FRAME.to_csv().encode("utf-16"),
    "parquet": lambda: saved(FRAME.to_parquet),
    "xlsx": lambda: saved(FRAME.to_excel),
}


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content) + 1)
        piece = rng.randbytes(1) if rng.random() < 0.05 else rng.choice(PIECES).encode()
        content[at : at + rng.choice([0, 1, 1, 1, 5, 30])] = piece * rng.choice([0, 1, 1, 1, 2])
    return content


def outcome(pieces):
    try:
        return [
            row
            for piece in pieces()
            for row in zip(
                piece.lines,
                map(
                    str,
                    piece.frame.to_dict("records")
                    if isinstance(piece, Table)
                    else piece.X.tolil().data,
                ),
                strict=True,
            )
        ]
    except DataError as error:
        problem = str(error)
    assert len(problem.splitlines()) == 1
    return None


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files(tmp_path, monkeypatch, name):
    rng, content, path = random.Random(name), SAMPLES[name](), tmp_path / "data"
    for _ in range(ROUNDS):
        path.write_bytes(damaged(content, rng))
        whole = outcome(lambda: [read_data(path)])
        if whole is not None and name in ("libsvm", "csv") and path.read_bytes().isascii():
            with monkeypatch.context() as patch:
                patch.setattr(source, "BLOCK_BYTES", 64)
                assert outcome(lambda: iter_data(path)) == whole


def test_no_row_goes_without_a_note(tmp_path):
    rng, content, path = random.Random(0), SAMPLES["csv"](), tmp_path / "data"
    n_compared = 0
    for _ in range(ROUNDS):
        path.write_bytes(damaged(content, rng))
        try:
            with path.open(encoding="utf-8-sig") as file:
                records = csv.reader(file, strict=True, skipinitialspace=True)
                rows = [row for row in records if "".join(row).strip(BLANKS)]
            table = read_data(path, other_kind="text", header=True)
        except (DataError, csv.Error, UnicodeError):
            continue
        if not table.notes:
            assert len(table) == len(rows) - 1
            n_compared += 1
    assert n_compared > ROUNDS // 20


def test_a_whole_file_must_fit_in_memory_but_a_stream_need_not(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2**20)
    monkeypatch.setattr(limits, "_UNCHECKED_BYTES", 0)
    for line in ("1,2\n", "1 1:2\n"):
        (path := tmp_path / "data").write_text(line * 100_000)
        with pytest.raises(DataError, match="too large to hold"):
            read_data(path)
        assert sum(map(len, iter_data(path))) == 100_000


def test_unpacking_to_disk_stops_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2**20)
    (path := tmp_path / "data").write_bytes(gzip.compress(b"PAR1\x15" + bytes(2**24), 1))
    with pytest.raises(DataError, match="unpack it first"):
        read_data(path)


CAPPED = """
import resource, sys, psutil
from widemargin.tables import DataError, read_data
for warm_up in sys.argv[1:3]:
    read_data(warm_up)
cap = psutil.Process().memory_info().data + 2**30
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for path in sys.argv[3:]:
    try:
        read_data(path)
    except DataError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")
def test_limits_hold_under_a_memory_cap(tmp_path):
    def endless(start, piece):  # 4 GiB, unpacked
        return gzip.compress(start) + gzip.compress(piece * (2**22 // len(piece))) * 1024

    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(corner := io.BytesIO())
    with zipfile.ZipFile(swollen := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", "")
        archive.infolist()[0].file_size = 3 * 2**30  # as its directory will claim
    files = [
        (b"a,b\n1,x\n", None),
        (b"1 1:1\n", None),
        (endless(b"a,b\n", b"x"), "line 2: the line is longer than the limit"),
        (endless(b"1 1:1\n1 ", b"2:1 "), "line 2: the line is longer than the limit"),
        (endless(b'a,b\n1,2\n3,"', b"x" * 999 + b"\n"), "line 3: a field starts with a quote"),
        (endless(b"", b"\0"), "not text"),
        (b"1," * 200_001 + b"\n", "the limit is 200,000"),
        (b"1 99999999999:1\n", "over the limit of 268,435,456"),
        (corner.getvalue(), "column XFD and row 1,048,576"),
        (swollen.getvalue(), "unpacks to over 2 GiB"),
        (endless(b"a,b\n", b"1,2\n"), "too large to hold"),
    ]
    for index, (content, _) in enumerate(files):
        (tmp_path / str(index)).write_bytes(content)
    paths = [str(tmp_path / str(index)) for index in range(len(files))]
    result = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line, (_, message) in zip(result.stdout.splitlines(), files[2:], strict=True):
        assert message in line
