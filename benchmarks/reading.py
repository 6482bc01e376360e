"""Time the file readers beside pandas and scikit-learn: `python -m benchmarks.reading`."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from benchmarks.results import record
from benchmarks.timing import seconds_of
from widemargin.tables import read_data

N_FEATURES = 20
MOST_ROWS = {"mixed.xlsx": 10_000, "wide.csv": 10_000}  # writing more takes minutes


def mixed(n_rows):
    """Measurements with gaps, counts, categories, and names that need quotes."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 20, (n_rows, 6)).round(4)).add_prefix("x")
    frame.loc[rng.random(n_rows) < 0.05, "x0"] = np.nan
    frame["count"] = rng.integers(0, 1000, n_rows)
    frame["colour"] = rng.choice(["red", "green", "blue"], n_rows)
    frame["name"] = [f"Family{number}, Given" for number in rng.integers(0, 10**6, n_rows)]
    frame["label"] = rng.choice(["yes", "no"], n_rows)
    return frame


def numeric(n_rows, width=N_FEATURES):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, width))).add_prefix("x")


def write_rows(path, n_rows, template, header="", width=N_FEATURES):
    rows = numeric(n_rows, width).to_numpy().tolist()
    path.write_text(header + "".join(template % tuple(row) for row in rows))


def write_numbers(path, n_rows, form="%.6g", width=N_FEATURES):
    template = ",".join([form] * width) + "\n"
    write_rows(path, n_rows, template, ",".join(numeric(0, width).columns) + "\n", width)


def write_reviews(path, n_rows):
    """Prose with commas, quotes and line breaks."""
    rng = np.random.default_rng(0)
    words = np.array([*(f"word{n}" for n in range(60)), "well,", "but,", '"so"', "end.\n"])
    texts = ["The " + " ".join(row) + " end" for row in rng.choice(words, (n_rows, 25)).tolist()]
    pd.DataFrame({"stars": rng.integers(1, 6, n_rows), "review": texts}).to_csv(path, index=False)


def write_libsvm(path, n_rows, digits):
    pairs = (f"{index + 1}:%.{digits}g" for index in range(N_FEATURES))
    write_rows(path, n_rows, f"1 {' '.join(pairs)}\n")


EUROPEAN = {"sep": ";", "decimal": ","}
CASES = {
    "numbers.csv": (write_numbers, pd.read_csv),
    "17-digits.csv": (partial(write_numbers, form="%r"), pd.read_csv),
    "wide.csv": (partial(write_numbers, width=1000), pd.read_csv),
    "reviews.csv": (write_reviews, pd.read_csv),
    "mixed.csv": (lambda path, n: mixed(n).to_csv(path, index=False), pd.read_csv),
    "european.csv": (
        lambda path, n: mixed(n).to_csv(path, index=False, **EUROPEAN),
        partial(pd.read_csv, **EUROPEAN),
    ),
    "mixed.parquet": (lambda path, n: mixed(n).to_parquet(path), pd.read_parquet),
    "mixed.xlsx": (
        lambda path, n: mixed(n).to_excel(path, index=False),
        partial(pd.read_excel, engine="calamine"),
    ),
    "6-digits.libsvm": (partial(write_libsvm, digits=6), load_svmlight_file),
    "17-digits.libsvm": (partial(write_libsvm, digits=17), load_svmlight_file),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 500_000])
    parser.add_argument("--folder", type=Path, help="keep the files here for the next run")
    arguments = parser.parse_args()
    print("| file | rows | MB | widemargin, ms | peer, ms | peer / widemargin |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases:
            write, peer = CASES[name]
            for n_rows in arguments.rows:
                if n_rows > MOST_ROWS.get(name, n_rows):
                    continue
                path = (arguments.folder or Path(scratch)) / f"{n_rows}-{name}"
                if not path.exists():
                    write(path, n_rows)
                turns = range(5 if n_rows > 10_000 else 15)
                times = [[seconds_of(read, path) for read in (read_data, peer)] for _ in turns]
                ours, theirs = np.min(times, axis=0)
                peer_name = "scikit-learn" if peer is load_svmlight_file else "pandas"
                record("reading", f"{name}, {n_rows:,} rows", ours, peer_name, theirs)
                print(
                    f"| {name} | {n_rows:,} | {path.stat().st_size / 1e6:.2f} "
                    f"| {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
