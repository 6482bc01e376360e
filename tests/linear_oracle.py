"""Linear SVMs in the primal, as cvxopt solves them, and their objectives from the definitions."""

import numpy as np
from cvxopt import matrix, solvers
from scipy.linalg import null_space
from sklearn.base import is_regressor

from widemargin import LinearSVC, LinearSVR

MODELS = {
    "hinge": LinearSVC(loss="hinge"),
    "squared hinge": LinearSVC(),
    "l1": LinearSVC(penalty="l1"),
    "joint": LinearSVC(multi_class="crammer_singer"),
    "absolute": LinearSVR(),
    "tube": LinearSVR(epsilon=0.3),
    "squared tube": LinearSVR(epsilon=0.3, loss="squared_epsilon_insensitive"),
}


def blobs(seed, n_rows, n_columns=4, n_classes=2, gap=1.5):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    return rng.normal(size=(n_rows, n_columns)) + gap * np.eye(n_classes, n_columns)[y], y


def noisy_plane(seed, n_rows, n_columns=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X @ rng.normal(size=n_columns) + 2 + 0.5 * rng.standard_t(3, n_rows)


def data_for(model, seed, n_rows, n_columns=4):
    if is_regressor(model):
        return noisy_plane(seed, n_rows, n_columns)
    is_joint = getattr(model, "multi_class", "ovr") == "crammer_singer"
    return blobs(seed, n_rows, n_columns, 3 if is_joint else 2)


def in_units(X, units):
    """Four columns as a careless user might give them."""
    if units == "unix time":
        return np.c_[X[:, :3], 1.7e9 + np.random.default_rng(0).uniform(0, 3e7, len(X))]
    return X * {"plain": 1, "mixed": [1, 300, 30000, 1], "wild": [1e-2, 1e2, 1e-6, 1e6]}[units]


def minimise(A, rhs, owners, ridge, prices, costs, squared):
    """The v that minimises Σ (ridge v²/2 + price |v|) + Σ cost ξ, with ξ[owners] ≥ rhs − Av.

    ξ ≥ 0, and with `squared` it is ξ² that costs.
    """
    n_slacks, width = len(costs), A.shape[1]
    units = np.abs(A).max(axis=0)  # a change of variables, which the oracle needs
    priced = np.eye(width)[prices > 0]
    n_priced, slack = len(priced), np.eye(n_slacks)
    G = -np.block(
        [
            [A / units, slack[owners], np.zeros((len(A), n_priced))],
            [np.zeros((n_slacks, width)), slack, np.zeros((n_slacks, n_priced))],
            [priced, np.zeros((n_priced, n_slacks)), np.eye(n_priced)],
            [-priced, np.zeros((n_priced, n_slacks)), np.eye(n_priced)],
        ]
    )
    h = np.r_[-rhs, np.zeros(len(G) - len(A))]
    P = np.diag(np.r_[ridge / units**2, 2 * costs * squared, np.zeros(n_priced)])
    q = np.r_[np.zeros(width), costs * (not squared), (prices / units)[prices > 0]]
    options = {"show_progress": False, "abstol": 1e-11, "reltol": 1e-10, "feastol": 1e-10}
    scale = max(costs.max(), 1.0)
    answer = solvers.qp(*map(matrix, (P / scale, q / scale, G, h)), options=options)
    assert answer["relative gap"] < 1e-7 or answer["gap"] < 1e-10
    return np.ravel(answer["x"])[:width] / units


class Definition:
    """The problem that an unfitted LinearSVC or LinearSVR poses, with one output or joint ones."""

    def __init__(self, model, X, y):
        n_rows, n_columns = X.shape
        self.with_intercept, self.squared = model.fit_intercept, model.loss.startswith("squared")
        X = np.c_[X, np.ones(n_rows)] if model.fit_intercept else X
        lightness = np.r_[np.ones(n_columns), 1 / model.intercept_scaling][: X.shape[1]]
        rows, self.n_sets = np.arange(n_rows), 1
        if hasattr(model, "epsilon"):
            self.A, self.rhs, self.owners = (
                np.r_[X, -X],
                np.r_[y, -y] - model.epsilon,
                np.r_[rows, rows],
            )
        elif model.multi_class == "crammer_singer":
            classes = np.eye(y.max() + 1)
            self.owners, others = np.nonzero(1 - classes[y])
            contrast = classes[y[self.owners]] - classes[others]
            self.A = (contrast[:, :, None] * X[self.owners, None]).reshape(len(others), -1)
            self.rhs, self.squared = np.ones(len(others)), False
            self.n_sets = len(classes)
            lightness = np.tile(lightness, len(classes))
        else:
            self.A, self.rhs, self.owners = (2.0 * y - 1)[:, None] * X, np.ones(n_rows), rows
        is_lasso = getattr(model, "penalty", "l2") == "l1"
        self.ridge, self.prices = lightness**2 * (not is_lasso), lightness * is_lasso
        self.costs = np.full(n_rows, float(model.C))

    def objective(self, v):
        slack = np.zeros(len(self.costs))
        np.maximum.at(slack, self.owners, self.rhs - self.A @ v)
        return (
            self.ridge @ v**2 / 2 + self.prices @ abs(v) + self.costs @ slack ** (1 + self.squared)
        )

    def objective_of(self, fitted):
        coef = np.atleast_2d(fitted.coef_)
        return self.objective(
            (np.c_[coef, fitted.intercept_] if self.with_intercept else coef).ravel()
        )

    def optimum(self):
        basis = np.eye(len(self.ridge) // self.n_sets)
        if self.n_sets > 1:  # the loss ignores what all classes share, and cvxopt needs full rank
            basis = np.kron(null_space(np.ones((1, self.n_sets))), basis)
        penalties = self.ridge[: basis.shape[1]], self.prices[: basis.shape[1]]
        v = minimise(self.A @ basis, self.rhs, self.owners, *penalties, self.costs, self.squared)
        return self.objective(basis @ v)
