"""python -m benchmarks.width: each model, action and form of input, at each size, beside its peers.

The peers run at their default tolerances and their answers go unchecked, which favours them.
"""

import importlib
import importlib.util
import multiprocessing
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import joblib
import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import KBinsDiscretizer

import widemargin
from benchmarks.results import record
from benchmarks.timing import run_times

FORMS = ("dense", "sparse", "DataFrame")
_PEERS = [name for name in ("sklearn", "sklearnex") if importlib.util.find_spec(name)]
_PROCESSES = multiprocessing.get_context("forkserver")
_PATIENCE, _LEAST_PATIENCE = 3, 0.1  # a peer is given up at this multiple of our time, in seconds
_MOST_RUNS, _ENOUGH = 200, 0.25  # seconds
_MOST_FITTED = 3000  # rows, for a model that is only going to be used
_MOST_STORED = 20_000  # rows; beyond this, the peer's kernel matrix would not fit in memory
_COSTS, _GAMMAS = [0.3, 3], [0.02, 0.1]


class Model(NamedTuple):
    module: str  # of the peer
    name: str
    n_classes: int  # 0 for regression
    params: dict = {}  # noqa: RUF012
    actions: tuple[str, ...] = ("fit", "predict")


MODELS = {
    "SVC": Model("svm", "SVC", 2, actions=("fit", "predict", "save", "load")),
    "SVC, 5 classes": Model("svm", "SVC", 5),
    "SVC, linear": Model("svm", "SVC", 2, {"kernel": "linear"}),
    "SVC, probability": Model("svm", "SVC", 3, {"probability": True}, ("fit", "predict_proba")),
    "NuSVC": Model("svm", "NuSVC", 3, {"nu": 0.2}),
    "SVR": Model("svm", "SVR", 0),
    "NuSVR": Model("svm", "NuSVR", 0, {"nu": 0.2}),
    "OneClassSVM": Model("svm", "OneClassSVM", 2, {"nu": 0.1}),
    "LinearSVC": Model("svm", "LinearSVC", 3),
    "LinearSVR": Model("svm", "LinearSVR", 0),
    "KernelRidge": Model("kernel_ridge", "KernelRidge", 0, {"kernel": "rbf"}),
    "Perceptron": Model("linear_model", "Perceptron", 3),
    "SVCCV": Model("svm", "SVC", 2, actions=("search",)),
}


def data(n_rows, n_classes, form):
    X, y = make_classification(
        n_rows, 20, n_informative=10, n_classes=n_classes or 2, class_sep=2, random_state=0
    )
    X /= X.std(axis=0)
    if not n_classes:
        y = (X[:, 0] + np.sin(X[:, 1])) / 4 + np.random.default_rng(0).normal(0, 0.05, n_rows)
    if form == "sparse":
        return KBinsDiscretizer(10, strategy="uniform").fit_transform(X), y
    if form == "DataFrame":
        return pd.DataFrame(X).add_prefix("x"), pd.Series(y)
    return X, y


def _dump(estimator, path):
    with path.open("wb") as stream:
        joblib.dump(estimator, stream)
        stream.flush()
        os.fsync(stream.fileno())  # to the disk, as `save` goes


def prepare(library, model, action, n_rows, form, folder):
    """The call to time, or None if the library lacks the model."""
    is_ours = library == "widemargin"
    module = library if is_ours else f"{library}.{model.module}"
    if not importlib.util.find_spec(module):
        return None
    if (kind := getattr(importlib.import_module(module), model.name, None)) is None:
        return None
    estimator = kind(**model.params)
    if not is_ours and "cache_size" in estimator.get_params():
        estimator.set_params(cache_size=2000)
    X, y = data(n_rows, model.n_classes, form)
    if action == "search":
        estimator.fit(X[:50], y[:50])
        jobs = 1 if n_rows < 1000 or library == "sklearnex" else -1
        peer = GridSearchCV(estimator, {"C": _COSTS, "gamma": _GAMMAS}, n_jobs=jobs)
        ours = widemargin.SVCCV(Cs=_COSTS, gammas=_GAMMAS)
        return partial((ours if is_ours else peer).fit, X, y)
    if action == "fit":
        estimator.fit(X[:100], y[:100])
        return partial(estimator.fit, X, y)
    fitted = _MOST_FITTED if action.startswith("predict") else _MOST_STORED
    estimator.fit(X[:fitted], y[:fitted])
    if action.startswith("predict"):
        return partial(getattr(estimator, action), X)
    save, load = (widemargin.save, widemargin.load) if is_ours else (_dump, joblib.load)
    save(estimator, path := Path(folder) / library)
    return partial(save, estimator, path) if action == "save" else partial(load, path)


def _compete(pipe, *cell):
    warnings.simplefilter("ignore")
    if call := prepare(*cell):
        pipe.send(None)
        with joblib.parallel_config("threading"):  # LIBSVM frees the GIL; no worker outlives us
            for seconds in run_times(call, _MOST_RUNS, _ENOUGH):
                pipe.send(seconds)


def peer_seconds(limit, *cell):
    """The best time, which is infinite if the peer has no such model or passed the limit."""
    ours, theirs = _PROCESSES.Pipe()
    process = _PROCESSES.Process(target=_compete, args=(theirs, *cell))
    process.start()
    theirs.close()
    best = np.inf
    try:
        ours.recv()
        while ours.poll(limit):
            best = min(best, ours.recv())
    except EOFError:
        pass
    process.kill()
    process.join()
    return best


def ratio(name, action, n_rows, form, folder):
    """The fastest peer's time over ours, as text."""
    cell = MODELS[name], action, n_rows, form, folder
    call = prepare("widemargin", *cell)
    times = list(run_times(call, _MOST_RUNS, _ENOUGH))
    if len(times) == 1:  # which may have compiled
        times += run_times(call, _MOST_RUNS, _ENOUGH)
    ours = min(times)
    best, winner = _PATIENCE * ours + _LEAST_PATIENCE, None
    for peer in _PEERS:
        if (seconds := peer_seconds(best + 0.1, peer, *cell)) < best:
            best, winner = seconds, peer
    if action in ("save", "load"):
        case = f"{action}, {min(n_rows, _MOST_STORED):,} {form} rows"
        record("width files", case, ours, "joblib", best, not winner)
    else:
        record(f"width {n_rows}", f"{name}: {action}, {form}", ours, winner, best, not winner)
    return f"{'' if winner else '>'}{best / ours:.2f}"


@click.command(help=__doc__)
@click.option("--model", "names", multiple=True, type=click.Choice(list(MODELS)))
@click.option("--rows", "sizes", multiple=True, default=[100, 10_000, 100_000])
@click.option("--form", "forms", multiple=True, default=FORMS, type=click.Choice(FORMS))
@click.option("--action", "actions", multiple=True, help="Time only this action.")
def main(names, sizes, forms, actions):
    warnings.simplefilter("ignore")  # the perceptron says that it has made its last pass
    _PROCESSES.set_forkserver_preload(["widemargin", *(f"{peer}.svm" for peer in _PEERS)])
    click.echo(f"| {' / '.join(forms)} |" + "".join(f" {size:,} rows |" for size in sizes))
    click.echo("|---" * (len(sizes) + 1) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in names or MODELS:
            model = MODELS[name]
            for action in (each for each in model.actions if each in (actions or model.actions)):
                line = f"| {name}: {action} |"
                for size in sizes:
                    if (model.name, action) == ("KernelRidge", "fit") and size > _MOST_STORED:
                        line += " no peer |"
                        continue
                    cells = (ratio(name, action, size, form, folder) for form in forms)
                    line += f" {' / '.join(cells)} |"
                click.echo(line)


if __name__ == "__main__":
    main()
