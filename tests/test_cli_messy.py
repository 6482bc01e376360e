"""Files that are spelt unevenly, or otherwise than the one that a model was trained on."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import FIXED, as_json, as_table, run, succeed, train

from widemargin.tables import iter_data, source

N = 120
RNG = np.random.default_rng(0)
AMOUNTS, NOISE = RNG.integers(1, 99, N), RNG.normal(size=N).round(2)
SIDES = np.where(AMOUNTS > 50, "high", "low")


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predict(text, options="", column="prediction"):
    Path("new.txt").write_text(text)
    return as_table(f"predict data.wm new.txt {options}")[column].tolist()


def refusal(text, options=""):
    Path("new.txt").write_text(text)
    result = run(f"predict data.wm new.txt {options}")
    assert result.exit_code == 1
    return result.stderr


def test_a_row_index_does_not_leak_the_class():
    table = pd.DataFrame(RNG.normal(size=(600, 3)), columns=list("abc"))
    table.assign(y=np.repeat(["p", "q"], 300)).sample(200, random_state=0).to_csv("data.csv")
    facts = as_json(f"train data.csv {FIXED}")
    assert list(facts["columns"]) == list("abc")
    assert facts["held_out"]["accuracy"] < 0.65


def test_respelt_copies_and_groups_share_a_fold():
    coins, options = RNG.choice(["H", "T"], N), "-C 100 --gamma 1"
    points = pd.DataFrame(RNG.normal(size=(N, 6)), columns=list("abcdef"))
    words = [f"word{number}" for number in range(300)]
    texts = pd.DataFrame({"text": [" ".join(RNG.choice(words, 8)) for _ in range(N)]})
    ids = np.arange(N).astype(str)
    for one, other, more in [
        (points.assign(colour="red", g=ids), points.assign(colour="RED", g=ids), "--drop g"),
        (texts, texts.map(lambda text: text.capitalize() + "."), ""),
        (points.assign(g="ab" + ids), (points + 0.01).assign(g="AB" + ids), "--group g"),
        (points.assign(g=ids), (points + 0.01).assign(g=ids + ".0"), "--group g"),
    ]:
        table = pd.concat([one.assign(coin=coins), other.assign(coin=coins)])
        assert train(table, f"{options} {more}")["held_out"]["accuracy"] < 0.7


def test_the_decimal_mark_of_training_settles_a_later_file():
    prices = [f"{30 * amount:,}".replace(",", ".") for amount in AMOUNTS]
    pd.DataFrame({"price": prices, "y": SIDES}).to_csv("data.csv", sep="\t", index=False)
    succeed(f"train data.csv --decimal , {FIXED}")
    assert (
        predict("price\n2.500\n300\n") == predict("price\tn\n2.500\t1\n300\t1\n") == ["high", "low"]
    )
    assert predict("price\n2.500\n", "--decimal .") == predict("price\n2.5\n") == ["low"]
    assert "--decimal" in refusal("price,n\n2.500,1\n")


def test_a_percent_sign_may_not_come_or_go():
    train(pd.DataFrame({"rate": [f"{amount}%" for amount in AMOUNTS], "y": SIDES}), FIXED)
    assert predict("rate\n10%\n0\n90 %\n") == ["low", "low", "high"]
    assert "line 2, column 'rate': '10' has another unit" in refusal("rate\n10\n")
    pd.DataFrame({"rate": [0.1, 0.9]}).to_excel("new.xlsx", index=False)
    assert as_table("predict data.wm new.xlsx")["prediction"].tolist() == ["low", "high"]
    train(pd.DataFrame({"rate": AMOUNTS, "y": SIDES}), FIXED)
    assert "another unit" in refusal("rate\n90%\n")
    assert predict("rate\n$90\n") == ["high"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["01234", "90210"], ["1234", "90210"]),
        (["True", "False"], ["1", "0"]),
        (["M", "F"], ["m", "f"]),
        (["1", "3+"], ["1.0", "3+"]),
    ],
)
def test_respelt_categories_are_recognised_and_new_ones_counted(before, after):
    train(pd.DataFrame({"code": np.where(AMOUNTS > 50, *before), "y": SIDES}), FIXED)
    Path("new.csv").write_text(
        "code,y\n{},high\n{},low\n{},high\nnew,low\n".format(*after, after[0])
    )
    result = run("predict data.wm new.csv")
    assert result.stdout.split()[1:4] == ["high", "low", "high"]
    assert "25% of the rows, 'code'" in result.stderr
    assert as_json("evaluate data.wm new.csv")["unseen"] == {"code": 0.25}


def test_what_training_never_saw_is_an_outlier():
    table = pd.DataFrame({"a": RNG.normal(size=400), "k": RNG.choice(list("uvwx"), 400), "zero": 0})
    train(table.assign(site="here"), "--task outliers")
    rows = "a,k,zero,site\n0,u,0,here\n0,new,0,here\n0,u,9999,here\n0,u,0,there\n"
    assert predict(rows, column="outlier") == [0, 1, 1, 1]


def test_equally_common_rows_are_no_outliers_but_a_rare_one_is():
    table = pd.DataFrame({"k": list("uuuvvvwww") * 50, "n": [0, 1, 2] * 150})
    assert "flags 0.0% of the training rows" in train(table, "--task outliers")["notes"][0]
    usual, unseen = predict("k,n\nu,1\nnew,1\n", column="score")
    assert -0.1 < usual < 0 < unseen <= 100
    train(table.drop(range(9, 450, 9)), "--task outliers")
    assert as_table("predict data.wm data.csv")["outlier"].to_numpy().nonzero()[0].tolist() == [0]


def test_later_dates_may_be_written_otherwise():
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(3.7 * AMOUNTS, "D").round("D")
    table = pd.DataFrame({"day": days.strftime("%Y-%m-%d"), "y": SIDES})
    table.loc[0, "day"] = "unknown"
    assert train(table, FIXED)["columns"] == {"day": "date"}
    assert predict("day\n12/30/2023\n1 Feb 23\nunknown\n")[:2] == ["high", "low"]
    assert "--day-first or --month-first" in refusal("day\n02/11/2023\n")
    assert predict("day\n02/11/2023\n", "--day-first") == ["high"]
    train(table.assign(day=days.strftime("%m/%d/%y")), FIXED)
    assert predict("day\n02/11/23\n") == ["low"]
    assert "with the month first" in refusal("day\n02/11/23\n30/11/23\n")
    assert predict("day\n02/11/23\n", "--day-first") == ["high"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("YYyNNn", "NY"), ("ab?", "ab"), ("Aa", "Aa"), (".?!", "!.?"), ("ABCDEFGabcdefg",) * 2],
)
def test_which_labels_are_classes(labels, classes):
    table = pd.DataFrame({"x": NOISE, "y": np.resize(list(labels), N)})
    assert train(table, FIXED)["classes"] == list(classes)


def test_predict_gives_a_row_for_each_row_and_copies_cells_as_they_are():
    train(pd.DataFrame({"a": AMOUNTS, "b": NOISE, "y": SIDES}), FIXED)
    predicted = predict("a,b\n,\n1,0\n,\n90,0\n,\nSource: a survey,\n,\n")
    assert predicted[1::2] == ["low", "high"]
    assert len(predicted) == 4
    Path("new.csv").write_text("id,a,b\nNA,1,0\nNULL,2,0\n007,3,0\n")
    copied = pd.read_csv(
        io.StringIO(succeed("predict data.wm new.csv --include id")), na_filter=False
    )
    assert copied["id"].tolist() == ["NA", "NULL", "007"]
    succeed("predict data.wm new.csv -o out.csv.gz")
    assert pd.read_csv("out.csv.gz")["prediction"].tolist() == ["low"] * 3


def test_free_text_is_no_footnote():
    texts = [f"rather {side} thing {n}" for n, side in enumerate(SIDES)]
    train(pd.DataFrame({"text": texts, "y": SIDES}), FIXED)
    assert predict("text,id\nlow thing,1\nlow,2\nSource: high thing,\n") == ["low", "low", "high"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["ok", "call back"] * 3 + [None] * (N - 6), "empty in 114 of 120"), (range(N), "identifier")],
)
def test_an_unlikely_default_target_is_refused(cells, cause):
    pd.DataFrame({"x": NOISE, "y": SIDES, "last": cells}).to_csv("data.csv", index=False)
    result = run(f"train data.csv {FIXED}")
    assert result.exit_code == 1
    assert cause in result.stderr
    assert "--target" in result.stderr
    succeed(f"train data.csv --target last {FIXED}")


def test_scores_on_the_training_file_come_with_a_caution():
    table = pd.DataFrame({"x": NOISE, "y": SIDES})
    train(table, FIXED)
    table.assign(x=NOISE + 0.001).to_csv("new.csv", index=False)
    assert "flatter" in run("evaluate data.wm data.csv").stderr
    assert not run("evaluate data.wm new.csv").stderr
    scores = as_json("evaluate data.wm new.csv")
    assert as_json("report data.wm new.csv") == scores | {"output": "report.html"}


def test_an_outlier_target_must_mark_outliers():
    train(pd.DataFrame({"x": NOISE}), "--task outliers")
    assert "no column 'nope'" in run("evaluate data.wm data.csv --target nope").stderr
    assert "needs two values" in run("evaluate data.wm data.csv --target x").stderr


@pytest.mark.parametrize("task", ["classification", "regression", "outliers"])
def test_evaluating_in_pieces_gives_the_scores_of_the_whole(monkeypatch, task):
    targets = {"classification": SIDES, "regression": AMOUNTS + NOISE, "outliers": AMOUNTS > 90}
    table = pd.DataFrame({"x": AMOUNTS + NOISE, "shop": ["a", "b"] * (N // 2), "y": targets[task]})
    train(table, f"--task {task} --target y --gamma 0.3")
    extra = {"classification": "other", "regression": None, "outliers": True}[task]
    table = pd.DataFrame([*table.itertuples(index=False), (1.5, "c", extra)], columns=table.columns)
    table.sort_values("y").to_csv("new.csv", index=False)  # so that a piece has one label
    whole = as_json("evaluate data.wm new.csv --target y")
    monkeypatch.setattr(source, "BLOCK_BYTES", 200)
    assert len(list(iter_data("new.csv"))) > 5
    assert as_json("evaluate data.wm new.csv --target y") == whole
    assert whole["unseen"] == {"shop": 1 / (N + 1)}
    assert whole["is_training_data"] == (task != "outliers")
