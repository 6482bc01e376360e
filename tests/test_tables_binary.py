"""Workbooks and Parquet give the table that the same data gives as CSV."""

import datetime
import gzip
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from widemargin.tables import DataError, iter_data, parquet, read_data

FRAME = pd.DataFrame(
    {
        "x": [1.234, None, 1 / 3, 1e20],
        "n": [1, 2, 3, 4],
        "code": ["01", "02", "10", None],
        "day": pd.to_datetime(
            ["2024-01-31", "2024-02-01 10:30", None, "2024-03-01"], format="ISO8601"
        ),
        "ok": [True, False, True, True],
        "kind": pd.Categorical(["None", "a", "a", "b"]),
    }
)
CSV = """x,n,code,day,ok,kind
1.234,1,01,2024-01-31,True,None
,2,02,2024-02-01 10:30:00,False,a
0.3333333333333333,3,10,,True,a
1e20,4,,2024-03-01,True,b
"""


@pytest.fixture
def assert_as_csv(tmp_path):
    (tmp_path / "clean.csv").write_text(CSV)
    expected = read_data(tmp_path / "clean.csv").frame

    def check(path, **options):
        pd.testing.assert_frame_equal(read_data(path, **options).frame, expected, check_exact=True)
        pieces = pd.concat([piece.frame for piece in iter_data(path, **options)], ignore_index=True)
        pd.testing.assert_frame_equal(pieces, expected, check_exact=True)

    return check


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", ["xlsx", "parquet"])
def test_plain_and_compressed(tmp_path, assert_as_csv, form):
    path = tmp_path / f"data.{form}"
    (FRAME.to_excel if form == "xlsx" else FRAME.to_parquet)(path, index=False)
    assert_as_csv(path)
    assert_as_csv(path, decimal="," if form == "xlsx" else None)
    (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    assert_as_csv(tmp_path / "packed")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match=r"damaged|not a readable"):
        read_data(path)


def test_a_laid_out_sheet(tmp_path):
    rows = [[], ["Sales"], [], ["shop", "eur", "text"], ["a", 1.234, "1,5"], [], ["b", 2.125, "2"]]
    rows += [["Total", 3.359], [], ["Source: the tills"]]
    table = read_data(workbook(tmp_path / "a.xlsx", Q1=[[None, *row] for row in rows]))
    assert table.frame.to_dict("list") == {
        "shop": ["a", "b"],
        "eur": [1.234, 2.125],
        "text": [1.5, 2],
    }
    assert table.place(1).endswith("a.xlsx, sheet 'Q1', row 7")
    assert len(table.notes) == 4


def test_choosing_a_sheet(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Train=[["a", "b"], [1, 2]], Test=[["a", "b"], [3, 4]])
    with pytest.raises(DataError, match=r"several sheets hold data \('Train', 'Test'\).*--sheet"):
        read_data(path)
    for sheet in ("Test", "test", 3, "3"):
        assert list(read_data(path, sheet=sheet).frame["a"]) == [3]
    with pytest.raises(DataError, match="no sheet 'Other'"):
        read_data(path, sheet="Other")
    path = workbook(tmp_path / "b.xlsx", About=[["Read me"]], Data=[["a", "b"], [1, 2]])
    assert list(read_data(path).frame["a"]) == [1]


def test_a_folder_of_parts(tmp_path, assert_as_csv, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_ROWS", 1)
    (folder := tmp_path / "parts").mkdir()
    with pytest.raises(DataError, match="no Parquet parts"):
        read_data(folder)
    (folder / "_SUCCESS").touch()
    FRAME.iloc[[0, 1]].to_parquet(folder / "part.2.parquet", index=True)
    FRAME[2:].astype({"n": float}).iloc[:, ::-1].to_parquet(folder / "part.10.parquet")
    assert_as_csv(folder)
    assert read_data(folder).place(2).endswith("part.10.parquet, row 1")
    FRAME.drop(columns="ok").to_parquet(folder / "part.11.parquet")
    with pytest.raises(DataError, match=r"part\.11\.parquet: column 'ok'"):
        read_data(folder)


def test_partitions_and_a_named_index(tmp_path):
    frame = pd.DataFrame({"id": ["p", "q"], "x": [0.5, 1.5], "year": [2023, 2024]})
    frame.set_index("id").to_parquet(tmp_path / "parts", partition_cols=["year"])
    assert read_data(tmp_path / "parts").frame.to_dict("list") == frame.to_dict("list")


def test_parquet_text_must_be_utf8(tmp_path):
    texts = pa.array([b"a", b"caf\xe9", b"\xf0"])
    for kind in (pa.string(), pa.binary()):
        pq.write_table(pa.table({"x": texts.view(kind)}), path := tmp_path / "a.parquet")
        with pytest.raises(DataError, match="not a readable Parquet file"):
            read_data(path)


def test_parquet_types(tmp_path):
    columns = {
        "price": [Decimal("1.234")],
        "comma": ["0,5"],
        "id": [2**53 + 1],
        "day": [datetime.date(2024, 1, 31)],
        "single": pa.array([0.5], pa.float32()),
        "label": [7],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    table = read_data(path)
    assert table.frame.iloc[0].tolist() == [1.234, 0.5, str(2**53 + 1), "2024-01-31", 0.5, 7]
    assert list(table.text("label")) == ["7"]
    for values, message in (([[1, 2]], "holds lists"), ([1, float("inf")], "row 2, column 'x'")):
        pq.write_table(pa.table({"x": values}), path)
        with pytest.raises(DataError, match=message):
            read_data(path)
