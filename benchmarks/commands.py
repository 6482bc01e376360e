"""Time whole commands beside scikit-learn scripts and LIBSVM: `python -m benchmarks.commands`.

Each time is that of a new process. Run `widemargin compile` first.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file

from benchmarks.results import record
from benchmarks.timing import seconds_of

MOST_TRAINING_ROWS = 10_000  # the peers take minutes on more, so later sizes keep the last models
OURS = [sys.executable, "-m", "widemargin"]
# Kinder to the peer than `train` is to itself: a small grid, no held-out score, no probabilities.
TRAIN = """
import joblib, pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
X = pd.read_csv("rows.csv")
y = X.pop("label")
numbers = make_column_selector(dtype_include="number")
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
    remainder=OneHotEncoder(handle_unknown="ignore"),
)
grid = {"svc__C": [1, 10, 100], "svc__gamma": [0.01, 0.1, 1]}
search = GridSearchCV(make_pipeline(columns, SVC()), grid, refit=False).fit(X[:5000], y[:5000])
joblib.dump(search.estimator.set_params(**search.best_params_).fit(X, y), "peer.joblib")
"""
LOAD = """
import joblib, pandas as pd
from sklearn.metrics import classification_report
X = pd.read_csv("rows.csv")
predicted = joblib.load("peer.joblib").predict(X)
"""
PREDICT = LOAD + 'pd.DataFrame({"prediction": predicted}).to_csv("peer.csv", index=False)'
EVALUATE = LOAD + 'print(classification_report(X["label"], predicted))'
CASES = {
    "train": ("rows.csv -o ours.wm", [sys.executable, "-c", TRAIN]),
    "predict": ("ours.wm rows.csv -o ours.csv", [sys.executable, "-c", PREDICT]),
    "evaluate": ("ours.wm rows.csv", [sys.executable, "-c", EVALUATE]),
    "svm-train": ("rows.txt ours.model", ["svm-train", "rows.txt", "peer.model"]),
    "svm-predict": (
        "rows.txt ours.model ours.out",
        ["svm-predict", "rows.txt", "peer.model", "peer.out"],
    ),
}


def write_rows(folder, n_rows):
    """Ten measurements, one with gaps, a category, and two classes with a curved boundary."""
    rng = np.random.default_rng(0)
    X, colours = rng.normal(size=(n_rows, 10)).round(4), rng.integers(3, size=n_rows)
    y = X[:, 0] * X[:, 1] + X[:, 2] + colours + rng.normal(0, 0.3, n_rows) > 1
    dump_svmlight_file(np.c_[X, colours], y, str(folder / "rows.txt"), zero_based=False)
    frame = pd.DataFrame(X).add_prefix("x")
    frame.loc[rng.random(n_rows) < 0.05, "x9"] = np.nan
    frame["colour"] = np.array(["red", "green", "blue"])[colours]
    frame["label"] = np.where(y, "yes", "no")
    frame.to_csv(folder / "rows.csv", index=False)


def seconds(command, folder):
    return seconds_of(subprocess.run, command, cwd=folder, check=True, capture_output=True)


def best_seconds(commands, folder):
    """The commands take turns. Only quick ones are repeated."""
    best = [seconds(command, folder) for command in commands]
    if max(best) < 3:
        best = np.minimum(best, [seconds(command, folder) for command in commands])
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 100_000])
    arguments = parser.parse_args()
    most_training_rows = max(MOST_TRAINING_ROWS, arguments.rows[0])
    print("| command | rows | widemargin, s | peer, s | peer / widemargin |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for n_rows in arguments.rows:
            write_rows(folder, n_rows)
            for name, (words, peer) in CASES.items():
                is_too_long = name.endswith("train") and n_rows > most_training_rows
                if is_too_long or not shutil.which(peer[0]):
                    continue
                commands = [*OURS, name, *words.split()], peer
                ours, theirs = best_seconds(commands, folder)
                is_libsvm, case = name.startswith("svm-"), f"{name}, {n_rows:,} rows"
                who = "LIBSVM" if is_libsvm else "scikit-learn"
                record("commands libsvm" if is_libsvm else "commands", case, ours, who, theirs)
                print(f"| {name} | {n_rows:,} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
