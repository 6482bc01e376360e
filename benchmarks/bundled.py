"""python -m benchmarks.bundled: each model's fit on scikit-learn's own small sets, beside it.

The peer runs at its default tolerance and its answers go unchecked, which favours it.
"""

import importlib
import warnings
from functools import partial

import click
from sklearn import datasets
from sklearn.preprocessing import scale

import widemargin
from benchmarks.results import record
from benchmarks.timing import run_times
from benchmarks.width import MODELS

_CLASSES, _AMOUNTS = ("iris", "wine", "breast_cancer", "digits"), ("diabetes",)
_MOST_RUNS, _ENOUGH = 50, 0.1  # seconds


def ratio(name, data, is_standardised):
    model, (X, y) = MODELS[name], getattr(datasets, f"load_{data}")(return_X_y=True)
    if is_standardised:
        X, y = scale(X), y if model.n_classes else scale(y)
    libraries = widemargin, importlib.import_module(f"sklearn.{model.module}")
    fits = [partial(getattr(each, model.name)(**model.params).fit, X, y) for each in libraries]
    fits[0]()  # loads the compiled code
    ours, theirs = (min(run_times(fit, _MOST_RUNS, _ENOUGH)) for fit in fits)
    case = f"{name}, {'standardised' if is_standardised else 'raw'} {data.replace('_', ' ')}"
    record("bundled", case, ours, "scikit-learn", theirs)
    return theirs / ours


def main():
    warnings.simplefilter("ignore")  # of fits that stop early
    click.echo("| model | raw / standardised |\n|---|---|")
    for name, model in MODELS.items():
        if "fit" in model.actions and "classes" not in name:  # the sets bring their own
            cells = (
                f"{data} {ratio(name, data, False):.2f} / {ratio(name, data, True):.2f}"
                for data in (_CLASSES if model.n_classes else _AMOUNTS)
            )
            click.echo(f"| {name} | {', '.join(cells)} |")


if __name__ == "__main__":
    main()
