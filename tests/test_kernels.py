import pickle

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from samples import MODELS, clusters, scores
from sklearn.base import clone
from sklearn.metrics import pairwise
from sklearn.model_selection import GridSearchCV

import widemargin
from widemargin import SVC
from widemargin.kernels import (
    Chi2,
    Constant,
    Gaussian,
    Laplace,
    Linear,
    Polynomial,
    Sigmoid,
    check_psd,
)

X, Z = np.random.default_rng(0).random((2, 30, 5))
POLYNOMIALS = [
    Linear(),
    Constant(2),
    Polynomial(2),
    Polynomial(4, gamma=0.5, coef0=2),
    Polynomial(0),
    1 + Linear() + Polynomial(2),
    3 * Linear() * Polynomial(2, coef0=1),
]
OTHERS = [
    Gaussian(gamma=0.7),
    Gaussian(sigma=0.4),
    Laplace(0.5),
    Laplace(0.5, norm=1),
    Chi2(0.8),
    Gaussian(1) + np.float64(0.5) * Laplace(2),
    (Gaussian(1) + Constant(1)) * (Chi2(1) + Linear()),
]


@pytest.mark.parametrize("kernel", POLYNOMIALS + OTHERS, ids=repr)
def test_contract(kernel):
    assert_allclose(kernel(X, Z), oracle.kernel_matrix(kernel, X, Z), rtol=1e-13)
    assert_allclose(kernel(sp.coo_array(X)), oracle.kernel_matrix(kernel, X, X), rtol=1e-13)
    assert check_psd(kernel, X)
    assert clone(kernel) == kernel == pickle.loads(pickle.dumps(kernel))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kernel", [POLYNOMIALS[-2], *OTHERS[1:]], ids=repr)
def test_fit_equals_precomputed(model, kernel):
    rows, y = clusters(260)
    rows = np.abs(rows + 1) / 2
    K = oracle.kernel_matrix(kernel, rows, rows)
    direct = model(kernel=kernel, tol=1e-7).fit(rows, y)
    ready = model(kernel="precomputed", tol=1e-7).fit(K, y)
    assert_allclose(scores(direct, rows), scores(ready, K), atol=1e-4)


@pytest.mark.parametrize("name", ["laplacian", "chi2", "sigmoid", "poly"])
def test_names_mean_what_scikit_learn_means(name):
    y, settings = np.arange(30) % 2, {"gamma": 0.3, "coef0": 0.5, "degree": 2}
    model = SVC(kernel=name, **settings).fit(X, y)
    K = pairwise.pairwise_kernels(Z, model.support_vectors_, name, filter_params=True, **settings)
    assert_allclose(model.decision_function(Z), K @ model.dual_coef_[0] + model.intercept_)


@pytest.mark.parametrize("kernel", POLYNOMIALS, ids=repr)
def test_feature_map(kernel):
    products = kernel.feature_map(X) @ kernel.feature_map(sp.csr_array(Z)).T
    assert_allclose(products, oracle.kernel_matrix(kernel, X, Z))


def test_feature_map_of_the_textbook_example():
    assert_allclose(Polynomial(2).feature_map([[2, 3]]), [[4, 6 * 2**0.5, 9]])


def test_check_psd_finds_faults():
    verdict = check_psd(Sigmoid(1, -1), X)
    assert (verdict.is_symmetric, verdict.is_psd) == (True, False)
    assert verdict.min_eigenvalue == pytest.approx(np.linalg.eigvalsh(np.tanh(X @ X.T - 1))[0])
    lopsided = check_psd(lambda A, B: A @ B.T + A[:, :1], X)
    assert (lopsided.is_symmetric, lopsided.is_psd) == (False, False)


@pytest.mark.parametrize("start", [Gaussian(), Gaussian(sigma=1)], ids=repr)
def test_search_over_kernel_parameters(start):
    rows, y = clusters(90)
    nested = GridSearchCV(SVC(kernel=start), {"kernel__gamma": [0.1, 30]}).fit(rows, y)
    plain = GridSearchCV(SVC(), {"gamma": [0.1, 30]}).fit(rows, y)
    assert_allclose(nested.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])


def test_model_keeps_the_kernel_it_was_fitted_with():
    kernel = Gaussian(1) + Linear()
    model = SVC(kernel=kernel).fit(X, np.arange(30) % 2)
    before = model.decision_function(Z)
    model.set_params(kernel__left__gamma=9)
    assert_allclose(model.decision_function(Z), before)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: -2 * Linear(), "positive multiple"),
        (lambda: Linear() + -1, "'c' parameter"),
        (lambda: Gaussian(gamma=1, sigma=1)(X), "not both"),
        (lambda: Gaussian(gamma=-1)(X), "'gamma'"),
        (lambda: Gaussian(gamma="scale")(X), "only in a fit"),
        (lambda: Laplace(norm=3)(X), "'norm'"),
        (lambda: Polynomial(degree=1.5)(X), "'degree'"),
        (lambda: Chi2()(X, -Z), "non-negative"),
        (lambda: Linear()(X, Z[:, :2]), "features"),
        (lambda: Gaussian().feature_map(X), "Only polynomial"),
        (lambda: Polynomial(2, coef0=-1).feature_map(X), "negative coefficient"),
        (lambda: Polynomial(9).feature_map(np.ones((2, 500))), "limit"),
        (lambda: check_psd(Linear(), np.ones((10_001, 1))), "up to 10,000"),
    ],
)
def test_misuse(misuse, cause):
    with pytest.raises(ValueError, match=cause):
        misuse()


@pytest.mark.parametrize("gamma", [1.0, 0.5, 2.0, "auto"])
@pytest.mark.parametrize("n_columns", [1, 4])
@pytest.mark.parametrize(
    "model",
    [
        widemargin.SVC(),
        widemargin.SVR(),
        widemargin.SVC(n_centers=30, tol=1e-9),
        widemargin.KernelRidge(),
        widemargin.KernelRidge(n_centers=30, tol=1e-9),
        widemargin.Perceptron(fit_intercept=False),
    ],
    ids=repr,
)
def test_a_polynomial_of_degree_one_is_the_linear_kernel_on_scaled_rows(model, n_columns, gamma):
    rows = np.random.default_rng(0).normal(size=(60, n_columns))
    y, scaled = 1 * (rows[:, 0] > 0), rows * (1 / n_columns if gamma == "auto" else gamma) ** 0.5
    outputs = []
    for X, kernel in (rows, "poly"), (scaled, "linear"):
        fitted = clone(model).set_params(kernel=kernel, degree=1, gamma=gamma, coef0=0).fit(X, y)
        outputs.append(getattr(fitted, "decision_function", fitted.predict)(X))
    np.testing.assert_allclose(*outputs, atol=1e-4)
