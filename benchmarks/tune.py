"""A cross-validated search beside GridSearchCV over each peer, with every cell's score checked."""

import importlib
import importlib.util
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import click
import numpy as np
from sklearn.model_selection import GridSearchCV

from benchmarks.data import load
from benchmarks.results import record
from benchmarks.timing import run_times

GAMMA_FACTORS = (0.25, 0.5, 1, 2, 4)  # of "scale"
# Peers with all cores inside one fit, or with one fit on each core.
_PEERS = {
    "SVM": [
        ("scikit-learn", "sklearn.svm", -1),
        *[("intelex", "sklearnex.svm", n) for n in (1, -1)],
    ],
    "KernelRidge": [("scikit-learn", "sklearn.kernel_ridge", -1)],
}
_MOST_SCORE_GAP = 3e-3  # in a cell's mean; a few rows lie within tol of the boundary
_RUNS = 3


def _grid(case, X):
    return {**case.params, "gamma": [factor / (X.shape[1] * X.var()) for factor in GAMMA_FACTORS]}


def _timed(search, X, y, runs):
    return min(run_times(lambda: search.fit(X, y), runs)), search.cv_results_["mean_test_score"]


def _ours(case, folder):
    X, y, *_ = load(case, folder)
    grids = {f"{name}s": values for name, values in _grid(case, X).items()}
    search = getattr(importlib.import_module("widemargin"), f"{case.estimator}CV")(**grids, cv=5)
    return _timed(search, X, y, 1 + _RUNS)


def _theirs(case, folder, module, n_jobs):
    warnings.simplefilter("ignore")
    X, y, *_ = load(case, folder)
    options = {} if case.estimator == "KernelRidge" else {"cache_size": 2000}
    model = getattr(importlib.import_module(module), case.estimator)(kernel="rbf", **options)
    search = GridSearchCV(model, _grid(case, X), cv=5, n_jobs=n_jobs)
    X = X.astype(np.float32) if module.startswith("sklearnex") else X
    search.fit(X[:300], y[:300])  # starts the workers
    return _timed(search, X, y, 1)


def _apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_then_stop_workers, function, *arguments).result()


def _then_stop_workers(function, *arguments):
    try:
        return function(*arguments)
    finally:  # or the process would wait for them to time out
        importlib.import_module("joblib.externals.loky").get_reusable_executor().shutdown()


def measure(case, folder, with_peers):
    """Print the case's line, and return its ratio."""
    seconds, scores = _apart(_ours, case, folder)
    peers = _PEERS.get(case.estimator, _PEERS["SVM"]) if with_peers else []
    runs = [
        (*_apart(_theirs, case, folder, module, n_jobs), name)
        for name, module, n_jobs in peers
        if importlib.util.find_spec(module.split(".")[0])
    ]
    if not runs:
        click.echo(f"| {case.name} | {seconds:.3g} | | {scores.max():.4f} | |")
        return None
    if (gap := np.abs(scores - runs[0][1]).max()) > _MOST_SCORE_GAP:
        raise click.ClickException(f"{case.name}: a cell is {gap:.2g} from scikit-learn's score.")
    their_seconds, their_scores, name = min(runs, key=lambda run: run[0])
    record(case.group, case.name, seconds, name, their_seconds)
    ratio = their_seconds / seconds
    click.echo(
        f"| {case.name} | {seconds:.3g} | {gap:.1e} | {scores.max():.4f} | | {name} | "
        f"{their_seconds:.3g} | {their_scores.max():.4f} | {ratio:.1f}× |"
    )
    return ratio
