"""python -m benchmarks.startup: a script that imports, fits digits and predicts, as a process."""

import os
import subprocess
import sys
import tempfile

import click
import numpy as np

from benchmarks.results import record
from benchmarks.timing import seconds_of

_SCRIPT = """
from sklearn.datasets import load_{data}
from {module} import SVC
X, y = load_{data}(return_X_y=True)
SVC().fit(X, y).predict(X)
"""


def seconds(module, data="digits", **environment):
    command = [sys.executable, "-c", _SCRIPT.format(module=module, data=data)]
    return seconds_of(subprocess.run, command, check=True, env=os.environ | environment)


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    turns = [[seconds("widemargin"), seconds("sklearn.svm")] for _ in range(6)]
    ours, theirs = np.min(turns, axis=0)
    click.echo(f"Once compiled: {ours:.2f} s, against scikit-learn's {theirs:.2f} s")
    record("startup", "import, fit and predict", ours, "scikit-learn", theirs)
    for data in "digits", "iris":
        with tempfile.TemporaryDirectory() as empty:
            first = seconds("widemargin", data, NUMBA_CACHE_DIR=empty)
        click.echo(f"The first run on {data} compiles for {first - ours:.1f} s")


if __name__ == "__main__":
    main()
