"""train --scheduler, on a cluster of worker processes."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from clusters import in_time, running  # noqa: F401
from numpy.testing import assert_allclose
from sklearn.base import clone

from widemargin import storage
from widemargin.cli import main
from widemargin.recipe import cluster


@pytest.fixture(scope="module")
def address():
    with running(2) as local:
        yield local.scheduler_address


def test_parts_give_the_fit_of_the_whole_table(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "SAMPLE_ROWS", 200)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1200), "size": rng.choice(["1", "2"], 1200)})
    table["sign"] = np.where((table["x"] > 0) == (table["size"] == "1"), "+1", "-1")
    table.loc[1100:, "size"] = "large"  # so that one part reads it as text, and another as numbers
    table.loc[5, "sign"], table.loc[6:8, "sign"] = "0", None
    (folder := tmp_path / "parts").mkdir()
    table[:300].to_csv(folder / "a.csv", index=False)
    table[:0].to_csv(folder / "b.csv", index=False)
    table[300:].to_parquet(folder / "c.parquet", index=False)
    (folder / "_SUCCESS").touch()

    options = ["-C", "10", "--gamma", "1", "--scheduler", address, "--json"]
    command = ["train", str(folder), "-o", str(tmp_path / "model"), *options]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    facts = json.loads(result.stdout)
    assert (facts["n_rows"], facts["n_unlabelled"]) == (1197, 3)
    assert facts["classes"] == ["-1", "0", "+1"]
    assert facts["held_out"]["n_rows"] < 400

    model, known = storage.load(tmp_path / "model"), table.dropna()
    X = model.transform(known)
    local = clone(model.estimator).fit(X, known["sign"].astype(int) + 1)
    assert_allclose(model.estimator.predict_proba(X), local.predict_proba(X), atol=0.02)

    table[["x", "sign"]].to_csv(folder / "d.csv", index=False)
    assert "d.csv does not have the same columns" in CliRunner().invoke(main, command).stderr


def write_parts(folder, *texts):
    folder.mkdir()
    for index, text in enumerate(texts):
        (folder / f"{index}.csv").write_text(text)
    return str(folder)


def lines(pattern, start=0):
    return "".join(pattern.format(i=start + i, y=i % 2) + "\n" for i in range(30))


def trained(data, output, *options):
    fixed = ["-C", "1", "--gamma", "1", "--no-probabilities", "-o", str(output)]
    return CliRunner().invoke(main, ["train", str(data), *fixed, *options])


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("x,y\n", lines('"1,{i}",{y}', 100), lines('"1,{i}",{y}')),
        ("x,y\n", lines('"1,{i}",{y}'), lines('"1,{i}",{y}', 100)),
        ("x;y\n", lines("1,{i};{y}", 100), lines("1,{i};{y}")),
        ("x;y\n", lines("1.{i};{y}", 100), lines("1.{i},5;{y}", 100)),
        ("x;w;y\n", lines("1,{i};{i};{y}", 100), lines("2,{i};0,5;{y}", 100)),
        ("x,y\n", lines('"1,{i}",{y}', 100), lines('"2,{i}",{y}', 100)),
    ],
    ids=["later", "earlier", "semicolons", "thousands", "another column", "no part decides"],
)
def test_parts_have_the_numbers_of_the_whole_file(address, tmp_path, header, first, second):
    (tmp_path / "all.csv").write_text(header + first + second)
    folder = write_parts(tmp_path / "parts", header + first, header + second)
    assert trained(tmp_path / "all.csv", tmp_path / "whole.wm").exit_code == 0
    assert trained(folder, tmp_path / "parts.wm", "--scheduler", address).exit_code == 0
    whole, parts = (storage.load(tmp_path / name) for name in ("whole.wm", "parts.wm"))
    assert parts.source["notations"]["x"] == whole.source["notations"]["x"]
    assert_allclose(parts.estimator.support_vectors_, whole.estimator.support_vectors_)


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["1.{i};{y}", "1,{i};{y}"], "'x' has decimal points in"),
        (["{i};{y}", "${i};{y}", "€{i};{y}"], "another unit"),
    ],
)
def test_parts_in_conflicting_notations_are_refused(address, tmp_path, patterns, message):
    folder = write_parts(tmp_path / "parts", *("x;y\n" + lines(each) for each in patterns))
    assert message in trained(folder, tmp_path / "m.wm", "--scheduler", address).stderr


def test_columns_are_aligned_by_name(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "SAMPLE_ROWS", 10)
    first, models = "x,w,y\n" + 2 * lines("0.{i},{y}.{i},{y}"), []
    for name, second in {
        "same": "x,w,y\n" + lines("1.{i},{y}.5,{y}"),
        "other": "y,w,x\n" + lines("{y},{y}.5,1.{i}"),
    }.items():
        folder = write_parts(tmp_path / name, first, second)
        assert trained(folder, tmp_path / f"{name}.wm", "--scheduler", address).exit_code == 0
        models.append(storage.load(tmp_path / f"{name}.wm"))
    assert [(model.target, model.training["n_rows"]) for model in models] == [("y", 90)] * 2
    assert_allclose(*(model.estimator.support_vectors_ for model in models))


def test_exact_ridge_is_refused_before_any_reading(address, tmp_path):
    command = ["train", str(tmp_path), "--model", "ridge", "--scheduler", address]
    assert "needs --centers" in CliRunner().invoke(main, command).stderr
