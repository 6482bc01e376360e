"""Independent answers: kernels by their definitions, and optima by cvxopt."""

import itertools

import numpy as np
import scipy.sparse as sp
from cvxopt import matrix, solvers

from widemargin import kernels


def dense(array):
    return np.asarray(array.toarray() if sp.issparse(array) else array, dtype=float)


def _summed(X, Z, term):
    X, Z = dense(X), dense(Z)
    return sum(term(X[:, k, None], Z[None, :, k]) for k in range(X.shape[1]))


def squared_distances(X, Z):
    return _summed(X, Z, lambda x, z: (x - z) ** 2)


def rbf(X, Z, gamma):
    return np.exp(-gamma * squared_distances(X, Z))


def kernel_matrix(kernel, X, Z):
    """The definition of each class in `widemargin.kernels`."""
    match kernel:
        case kernels.Sum(left, right):
            return kernel_matrix(left, X, Z) + kernel_matrix(right, X, Z)
        case kernels.Product(left, right):
            return kernel_matrix(left, X, Z) * kernel_matrix(right, X, Z)
        case kernels.Constant(c):
            return np.full((X.shape[0], Z.shape[0]), float(c))
        case kernels.Linear():
            return dense(X) @ dense(Z).T
        case kernels.Polynomial(degree, gamma, coef0):
            return (gamma * dense(X) @ dense(Z).T + coef0) ** degree
        case kernels.Sigmoid(gamma, coef0):
            return np.tanh(gamma * dense(X) @ dense(Z).T + coef0)
        case kernels.Gaussian(gamma, sigma):
            return rbf(X, Z, gamma if sigma is None else 1 / (2 * sigma**2))
        case kernels.Laplace(gamma, 1):
            return np.exp(-gamma * _summed(X, Z, lambda x, z: np.abs(x - z)))
        case kernels.Laplace(gamma, 2):
            return np.exp(-gamma * np.sqrt(squared_distances(X, Z)))
        case kernels.Chi2(gamma):
            distance = _summed(X, Z, lambda x, z: (x - z) ** 2 / np.where(x + z > 0, x + z, 1))
            return np.exp(-gamma * distance)


def quadratic_programme(P, q, G, h, A=None, b=None):
    """min ½xᵀPx + qᵀx with Gx ≤ h and Ax = b. Returns x, the value, and the multipliers of A."""
    parts = [matrix(np.array(part, dtype=float)) for part in (P, q, G, h, A, b) if part is not None]
    options = {"show_progress": False, "abstol": 1e-10, "reltol": 1e-10, "feastol": 1e-9}
    answer = solvers.qp(*parts, options=options)
    assert answer["status"] == "optimal"
    return np.ravel(answer["x"]), answer["primal objective"], np.ravel(answer["y"])


def _in_box(P, q, upper, A, b):
    eye = np.eye(len(q))
    if np.isinf(upper).any():
        return quadratic_programme(P, q, -eye, np.zeros(len(q)), A, b)
    return quadratic_programme(P, q, np.r_[-eye, eye], np.r_[np.zeros(len(q)), upper], A, b)


def svc(K, signs, costs):
    """The coefficients, intercept and objective of the C-SVC."""
    ones = np.ones(len(signs))
    alpha, value, (b,) = _in_box(K * np.outer(signs, signs), -ones, costs * ones, [signs], [0])
    return alpha * signs, b, -value


def nu_svc(K, signs, nu):
    ones = np.ones(len(signs))
    P, sums = K * np.outer(signs, signs), [0, nu * len(signs)]
    alpha, _, (b, minus_rho) = _in_box(P, 0 * ones, ones, [signs, ones], sums)
    return alpha * signs / -minus_rho, b / -minus_rho


def one_class(K, nu):
    ones = np.ones(len(K))
    alpha, _, (b,) = _in_box(K, 0 * ones, ones, [ones], [nu * len(K)])
    return alpha, b


def svr(K, y, C, epsilon=0.0, nu=None):
    signs, ones = np.repeat([1.0, -1.0], len(y)), np.ones(2 * len(y))
    P, q = np.block([[K, -K], [-K, K]]), epsilon - signs * np.r_[y, y]
    A, b = ([signs], [0]) if nu is None else ([signs, ones], [0, C * nu * len(y)])
    alpha, _, multipliers = _in_box(P, q, C * ones, A, b)
    return alpha[: len(y)] - alpha[len(y) :], multipliers[0]


def hinge_optimum(features, signs, C):
    """The least ½‖w‖² + C Σ hinge with a free intercept, solved in the primal on an SVD basis."""
    basis, strengths, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    kept = strengths > 1e-13 * strengths[0]
    rows = signs[:, None] * np.c_[basis[:, kept], np.ones(len(signs))]
    n, d = rows.shape
    P = np.diag(np.r_[1 / (C * strengths[kept] ** 2), np.zeros(n + 1)])
    G = -np.block([[rows, np.eye(n)], [np.zeros((n, d)), np.eye(n)]])
    q, h = np.r_[np.zeros(d), np.ones(n)], np.r_[-np.ones(n), np.zeros(n)]
    return C * quadratic_programme(P, q, G, h)[1]


def violation(gradient, beta, lower, upper):
    """LIBSVM's stopping quantity."""
    can_rise, can_fall = beta < upper * (1 - 1e-12), beta > lower * (1 - 1e-12)
    return max(0, gradient[can_rise].max(initial=-np.inf) - gradient[can_fall].min(initial=np.inf))


def svc_violation(model, K, y, weights=1.0):
    """The largest over the pairs of a fitted SVC, from its public attributes."""
    alphas = np.zeros((len(model.classes_) - 1, len(y)))
    alphas[:, model.support_] = np.abs(dense(model.dual_coef_))
    costs, worst = model.C * weights * np.ones(len(y)), 0
    for (i, first), (j, second) in itertools.combinations(enumerate(model.classes_), 2):
        rows = np.flatnonzero(((y == first) | (y == second)) & (costs > 0))
        signs = np.where(y[rows] == first, 1.0, -1.0)
        beta = signs * np.where(signs > 0, alphas[j - 1, rows], alphas[i, rows])
        bounds = signs * costs[rows]
        assert abs(beta.sum()) <= 1e-9 * np.abs(beta).sum()
        assert (np.abs(beta) <= costs[rows]).all()
        gradient = signs - K[np.ix_(rows, rows)] @ beta
        worst = max(worst, violation(gradient, beta, np.minimum(bounds, 0), np.maximum(bounds, 0)))
    return worst
