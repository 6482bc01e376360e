"""python -m benchmarks.workflows: loops of many small fits, with our SVC and scikit-learn's."""

import timeit
from functools import partial

import click
import numpy as np
import sklearn
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.feature_selection import RFECV
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate, permutation_test_score

from benchmarks.results import record
from widemargin import SVC

_COSTS = {"C": [0.01, 0.1, 1, 10]}


def nested_grouped_search(kind, X, y):
    search = GridSearchCV(kind(), _COSTS, cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        cross_validate(search, X, y, params={"groups": np.arange(len(y)) % 15}, cv=GroupKFold(3))


def precomputed_search(kind, X, y):
    GridSearchCV(kind(kernel="precomputed"), _COSTS).fit(X @ X.T / X.shape[1], y)


def feature_elimination(kind, X, y):
    RFECV(kind(kernel="linear"), step=0.1, cv=3).fit(X, y)


def permutation_test(kind, X, y):
    permutation_test_score(kind(kernel="linear"), X, y, n_permutations=8)


def main():
    shapes = [(100, 20), (100, 5000), (400, 1000), (600, 20)]
    click.echo("| ratio |" + "".join(f" {n} × {d} |" for n, d in shapes) + "\n" + "|---" * 5 + "|")
    for work in nested_grouped_search, precomputed_search, feature_elimination, permutation_test:
        ratios = []
        for shape in shapes:
            X, y = make_classification(*shape, n_informative=10, random_state=0)
            ours, theirs = (
                min(timeit.repeat(partial(work, kind, X, y), number=1, repeat=5))
                for kind in (SVC, svm.SVC)
            )
            name = f"{work.__name__.replace('_', ' ')} on {shape[0]} × {shape[1]:,}"
            record("workflows", name, ours, "scikit-learn", theirs)
            ratios.append(f" {theirs / ours:.1f}× |")
        click.echo(f"| {work.__name__.replace('_', ' ')} |" + "".join(ratios))


if __name__ == "__main__":
    main()
