"""A seed's problem: an estimator, its parameters, and data as awkward as users bring."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import oracle
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import KFold

import widemargin as wm
from widemargin import kernels

KINDS = [
    *[wm.SVC] * 3,
    *[wm.SVR, wm.LinearSVC, wm.KernelRidge] * 2,
    *[wm.NuSVC, wm.NuSVR, wm.OneClassSVM, wm.LinearSVR, wm.Perceptron],
    *[wm.SVCCV, wm.SVRCV, wm.KernelRidgeCV],
]
# On both sides of the sizes at which the solvers change method.
_SIZES = {4: 5, 13: 15, 45: 30, 150: 22, 260: 15, 650: 6, 900: 5, 2300: 2}


@dataclass
class Problem:
    model: Any
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    kernel: Any  # what a precomputed matrix was made with
    given: Any  # X as the estimator gets it

    def fit(self):
        if getattr(self.model, "warm_start", False):  # from the answer to another problem
            self.model.fit(self.given, self.y[::-1], self.weights[::-1])
        return self.model.fit(self.given, self.y, self.weights)


class _Dice:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.normal = self.generator.standard_normal

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def chance(self, probability):
        return bool(self.generator.random() < probability)

    def power_of_ten(self, low, high):
        return float(10 ** self.generator.uniform(low, high))


def problem_of(seed):
    dice, model = _Dice(seed), KINDS[seed % len(KINDS)]()
    is_search = "cv" in model.get_params()
    n_rows = dice.pick(*(size for size, share in _SIZES.items() for _ in range(share)))
    n_rows = np.clip(n_rows, 45, 260) if is_search else n_rows
    X = dice.normal((n_rows, dice.pick(1, 2, 3, 5, 12, 200 if n_rows < 200 else 30)))
    y = _labels(dice, X) if is_classifier(model) else _targets(dice, X)
    X, y = _in_awkward_form(dice, X, y)
    dtype = np.float64 if seed % 7 else np.float32
    X = X.astype(dtype).astype(float)
    kernel = _kernel(dice, X)
    X = np.abs(X) if isinstance(kernel, kernels.Chi2) else X
    offered = _parameters(dice, model, y) | {"kernel": kernel}
    given = dice.pick(np.asarray, np.asarray, np.asfortranarray, sp.csr_array, sp.csc_matrix)(X)
    given = given.astype(dtype)
    if is_search:
        offered |= {
            "kernel": dice.pick("rbf", "rbf", "linear", ["rbf", "linear"]),
            "tol": model.tol,
        }
    elif "kernel" in model.get_params() and not offered["n_centers"] and dice.chance(0.1):
        offered["kernel"], given = "precomputed", oracle.kernel_matrix(kernel, X, X)
    model.set_params(**{name: offered[name] for name in model.get_params() if name in offered})
    return Problem(model, X, y, _weights(dice, len(y)), kernel, given)


def _labels(dice, X):
    n_classes = min(dice.pick(2, 2, 2, 2, 3, 5, 20 if len(X) < 300 else 4), len(X) // 2)
    score = X[:, 0] + dice.pick(0, 0.5) * X[:, -1] ** 2 + dice.pick(0, 0.4, 9) * dice.normal(len(X))
    ranks = score.argsort().argsort()
    if n_classes == 2 and dice.chance(0.2):
        return (ranks < max(2, len(X) // 12)).astype(int)
    return ranks * n_classes // len(X)


def _targets(dice, X):
    y = np.sin(2 * X[:, 0]) + X[:, -1] + dice.pick(0, 0.2, 3) * dice.normal(len(X))
    return dice.pick(1, 1, 1, 1e-3, 1e3) * y.round(dice.pick(0, 9, 9)) + dice.pick(0, 0, 0, 1e4)


def _in_awkward_form(dice, X, y):
    if dice.chance(0.3):
        X = X * (dice.generator.random(X.shape) < dice.pick(0.1, 0.5))
    if dice.chance(0.2):
        X = X.round()
    if dice.chance(0.2):  # copies of rows, some with another target
        X[len(X) // 2 :] = X[: len(X) - len(X) // 2]
        y = np.r_[y, y[::3]]
        X = np.r_[X, X[::3]]
    if dice.chance(0.1):
        X[:, -1] = dice.pick(1.0, X[:, 0])
    if dice.chance(0.15):
        X = X * 10 ** dice.generator.uniform(-2, 2, X.shape[1])
    return (X + dice.pick(0, 0, 0, 0, 5, 1e4)) * dice.pick(1, 1, 1, 1e-4, 30, 1e3), y


def _weights(dice, n_rows):
    return dice.pick(
        *[np.ones(n_rows)] * 3,
        dice.generator.choice([0.0, 1, 1, 1, 2, 5], n_rows),
        10 ** dice.generator.uniform(-2, 2, n_rows),
    )


def _kernel(dice, X):
    width = dice.power_of_ten(-2, 1.5)
    near, far = (width / (size or 1) for size in (X.var(axis=0).sum(), (X**2).mean(axis=0).sum()))
    gaussian = kernels.Gaussian(near)
    polynomial = kernels.Polynomial(dice.pick(1, 2, 3), far, dice.pick(0, 1))
    return dice.pick(
        *[gaussian, kernels.Linear()] * 3,
        polynomial,
        polynomial,
        kernels.Laplace(near**0.5, dice.pick(1, 2)),
        kernels.Sigmoid(far, dice.pick(-1, 0, 1)),
        kernels.Chi2(near * (np.abs(X).mean() or 1)),
        dice.pick(gaussian + polynomial, 2 * gaussian * polynomial),
    )


def _parameters(dice, model, y):
    """For any estimator: each takes those that it has."""
    unit = y.std() or 1 if is_regressor(model) else 1
    parameters = {
        "C": unit * dice.power_of_ten(-3, 4 if len(y) < 500 else 2),
        "alpha": dice.power_of_ten(-6, 2),
        "nu": dice.pick(0.05, 0.15, 0.3, 0.5, 0.8, 1.0),
        "epsilon": unit * dice.pick(0, 0.1, 0.1, 1, 9),
        "tol": (getattr(model, "tol", None) or 1e-3) * dice.pick(1, 1, 1, 1e-3),
        "shrinking": dice.chance(0.8),
        "cache_size": dice.pick("auto", "auto", 1),
        "n_jobs": dice.pick(1, 2),
        "n_centers": dice.pick(1, 8, 40) if dice.chance(0.2) else None,
        "warm_start": dice.chance(0.15),
        "probability": dice.chance(0.15),
        "class_weight": dice.pick(None, None, "balanced"),
        "decision_function_shape": "ovo",
        "fit_intercept": dice.chance(0.7),
        "intercept_scaling": dice.pick(1.0, 10.0, np.inf),
        "average": dice.chance(0.3),
        "random_state": 0,
        "cv": KFold(3, shuffle=True, random_state=0),
    }
    if isinstance(model, wm.Perceptron) or dice.chance(0.08):
        parameters["max_iter"] = dice.pick(1, 30)
    if type(model) is wm.SVC and not parameters["n_centers"] and dice.chance(0.07):
        parameters["C"] = np.inf
    if isinstance(model, wm.LinearSVC):
        parameters |= dice.pick(
            {}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}
        )
        parameters["class_weight"] = None
    if isinstance(model, wm.LinearSVR):
        parameters["loss"] = dice.pick("", "squared_") + "epsilon_insensitive"
    if dice.chance(0.5):  # or else the search is automatic
        parameters |= {"Cs": [0.3 * unit, 9 * unit], "alphas": [1e-3, 1.0]}
    return parameters
