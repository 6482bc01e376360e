"""KernelRidge against closed forms, computed by NumPy from scikit-learn's kernel matrices."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from widemargin import KernelRidge, kernels

NAMES = ["linear", "poly", "polynomial", "rbf", "laplacian", "sigmoid", "cosine", "chi2"]


def make(n_rows, n_columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 2, size=(n_rows, n_columns))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] + 0.1 * rng.normal(size=n_rows)


def matrix(name, A, B=None, **params):
    return pairwise_kernels(A, B, metric=name, filter_params=True, **params)


def closed_form(K, y, alpha, weights=None, intercept=False):
    """c and b, from the bordered system."""
    n = len(y)
    A = K + np.diag(alpha / (np.ones(n) if weights is None else weights))
    if not intercept:
        return np.linalg.solve(A, y), 0.0
    bordered = np.block([[A, np.ones((n, 1))], [np.ones((1, n)), np.zeros((1, 1))]])
    solution = np.linalg.solve(bordered, np.r_[y, 0])
    return solution[:n], solution[n]


def residual(model, K, y):
    c = model.dual_coef_
    centred = y - y.mean(axis=0) * model.fit_intercept
    errors = K @ c + np.asarray(model.alpha) * c + model.intercept_ - y
    return (np.linalg.norm(errors, axis=0) / np.linalg.norm(centred, axis=0)).max()


@parametrize_with_checks([KernelRidge(), KernelRidge(kernel="rbf", fit_intercept=True)])
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", [*NAMES, "additive_chi2"])
def test_small_problems_are_exact(name, intercept):
    (X, y), (Z, _) = make(300), make(20, seed=1)
    weights = np.random.default_rng(2).uniform(0.1, 3, len(y))
    model = KernelRidge(0.3, kernel=name, gamma=0.4, fit_intercept=intercept).fit(X, y, weights)
    c, b = closed_form(matrix(name, X, gamma=0.4), y, 0.3, weights, intercept)
    assert_allclose(model.dual_coef_, c, atol=1e-8 * np.abs(c).max())
    assert_allclose(model.predict(Z), matrix(name, Z, X, gamma=0.4) @ c + b, atol=1e-8)
    assert model.certificate_.converged
    assert model.certificate_.convex == (name not in ("sigmoid", "additive_chi2"))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("name", "alpha"),
    [
        ("rbf", 0.1),
        ("rbf", 1e-7),
        ("laplacian", 1e-3),
        ("poly", 1e-4),
        ("sigmoid", 0.1),
        ("additive_chi2", 1.0),
    ],
)
def test_large_problems_meet_the_reported_residual(name, alpha, intercept):
    X, y = make(2000)
    model = KernelRidge(alpha, kernel=name, fit_intercept=intercept).fit(X, y)
    K = matrix(name, X)
    assert residual(model, K, y) <= 1e-6
    assert model.certificate_.kkt_violation == pytest.approx(residual(model, K, y), abs=3e-7)
    assert_allclose(model.predict(X), K @ model.dual_coef_ + model.intercept_, atol=1e-6)


@pytest.mark.parametrize("n_columns", [6, 300])
def test_memory_stays_within_the_budget(n_columns):
    X, y = make(4000, n_columns)
    model = KernelRidge(0.1, kernel="rbf", cache_size=10, n_jobs=1).fit(X[:1500], y[:1500])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    tiles = 6 * 2**20  # a thread's working space; half of the matrix in float32 is 32 MB
    assert peak <= 10 * 2**20 + X.nbytes + tiles
    assert residual(model, matrix("rbf", X), y) <= 1e-6


@pytest.mark.parametrize("n_columns", [4, 150])
def test_threads_change_no_bit(n_columns):
    X, y = make(3000, n_columns)

    def fit(n_jobs):
        return KernelRidge(0.01, kernel="rbf", cache_size=60, n_jobs=n_jobs).fit(X, y).dual_coef_

    with threadpool_limits(1):
        expected = fit(1)
    with ThreadPoolExecutor(2) as pool:
        for coefficients in pool.map(fit, [3, None]):
            assert_array_equal(coefficients, expected)


@pytest.mark.parametrize("name", ["linear", "rbf", "cosine"])
def test_prediction_ignores_batch_and_pickling(name):
    X, y = make(1300, 11)
    model = KernelRidge(kernel=name).fit(X, y)
    singly = np.concatenate([model.predict(row[None]) for row in X[:9]])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X)[:9], singly)


@pytest.mark.parametrize(("name", "n_rows"), [("linear", 80), ("rbf", 80), ("rbf", 1500)])
def test_targets_have_their_own_alphas(name, n_rows):
    X, y = make(n_rows)
    rng = np.random.default_rng(3)
    Y = np.c_[y, y, 1e-9 * y, rng.normal(size=(n_rows, 18))]
    alphas = np.r_[np.full(19, 0.5), 4, 0.01]
    model = KernelRidge(alphas, kernel=name, fit_intercept=True).fit(X, Y)
    assert residual(model, matrix(name, X), Y) <= 1e-6
    assert model.predict(X[:3]).shape == (3, 21)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    shape=st.tuples(st.integers(2, 30), st.integers(1, 30)),
    name=st.sampled_from(["linear", "rbf", "poly", "cosine"]),
    alpha=st.floats(1e-3, 1e3),
    intercept=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_weights_are_copies_and_sparse_is_dense(shape, name, alpha, intercept, seed):
    X, y = make(*shape, seed)
    X[X < 1.3] = 0
    counts = np.r_[1, np.random.default_rng(seed).integers(0, 4, len(y) - 1)]
    model = KernelRidge(alpha, kernel=name, gamma="scale", fit_intercept=intercept)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    objective = model.certificate_.primal
    model.fit(sp.csc_array(X), y, counts)
    assert_allclose(model.predict(sp.csr_array(X)), expected, atol=1e-7)
    assert model.certificate_.primal == pytest.approx(objective, rel=1e-7, abs=1e-12)
    assert not model.dual_coef_[counts == 0].any()


@pytest.mark.parametrize("name", ["linear", "rbf"])
def test_certificate_holds_the_objective(name):
    X, y = make(60)
    model, K = KernelRidge(0.7, kernel=name, fit_intercept=True).fit(X, y), matrix(name, X)
    c, b = closed_form(K, y, 0.7, intercept=True)
    optimum = np.sum((y - K @ c - b) ** 2) + 0.7 * c @ K @ c
    assert model.certificate_.primal == pytest.approx(optimum, rel=1e-10)
    assert model.certificate_.dual == pytest.approx(optimum, rel=1e-10)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("density", [1.0, 0.02])
@pytest.mark.parametrize("shape", [(900, 600), (600, 900), (1400, 1500)])
def test_linear_kernel_in_either_dimension(shape, density, intercept):
    """The budget is too small for XᵀX or XXᵀ."""
    rng = np.random.default_rng(4)
    X = sp.random_array(shape, density=density, rng=rng)
    y, weights, dense = rng.normal(size=shape[0]), rng.uniform(1, 2, shape[0]), X.toarray()
    model = KernelRidge(5, fit_intercept=intercept, cache_size=4, tol=1e-9).fit(X, y, weights)
    c, b = closed_form(dense @ dense.T, y, 5, weights, intercept)
    assert_allclose(model.coef_, dense.T @ c, atol=1e-7)
    assert_allclose(model.dual_coef_, c, atol=1e-7)
    assert model.intercept_ == pytest.approx(b, abs=1e-6)


@pytest.mark.parametrize("shape", [(200, 5), (5, 200)])
@pytest.mark.parametrize("name", ["linear", "rbf"])
def test_far_origins_cost_no_accuracy(name, shape):
    X, y = (np.round(1024 * each) / 1024 for each in make(*shape))  # these shift exactly
    model = KernelRidge(0.1, kernel=name, fit_intercept=True)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(X + 1e8, y + 1e8).predict(X + 1e8) - 1e8, expected, atol=1e-6)


def test_float32_input_is_solved_in_float64():
    X, y = (each.astype(np.float32) for each in make(700))
    model = KernelRidge(1e-6, kernel="rbf").fit(X, y)
    assert residual(model, matrix("rbf", X.astype(float)), y.astype(float)) <= 1e-6


def test_no_penalty_gives_the_shortest_least_squares_weights():
    X, y = make(50)
    X = np.c_[X, X[:, 0] + X[:, 1]]
    model = KernelRidge(0).fit(X, y)
    assert_allclose(model.coef_, np.linalg.lstsq(X, y)[0], atol=1e-9)
    assert_allclose(model.dual_coef_, np.linalg.pinv(X @ X.T, rtol=1e-10) @ y, atol=1e-9)


def test_huge_collinear_columns_do_not_hide_small_ones():
    X, y = make(50)
    expected = X @ np.linalg.lstsq(X, y)[0]
    X = np.c_[X[:, 1:], 1e9 * X[:, 0], 2e9 * X[:, 0]]
    assert_allclose(KernelRidge(1e-9).fit(X, y).predict(X), expected, atol=1e-7)


@pytest.mark.parametrize("n_rows", [100, 1500])
def test_singular_kernel_gives_least_squares(n_rows):
    (X, y), (Z, _) = make(n_rows, 3), make(30, 3, seed=1)
    kernel = kernels.Polynomial(2, coef0=1)
    with pytest.warns(ConvergenceWarning, match="singular"):
        model = KernelRidge(0, kernel=kernel).fit(X, y)
    w = np.linalg.lstsq(kernel.feature_map(X), y)[0]
    assert_allclose(model.predict(Z), kernel.feature_map(Z) @ w, atol=1e-4)
    assert not model.certificate_.converged


def test_no_penalty_interpolates():
    X, y = make(1400)
    assert_allclose(KernelRidge(0, kernel="laplacian").fit(X, y).predict(X), y, atol=1e-4)


@pytest.mark.parametrize("n_rows", [1, 30, 1300])
@pytest.mark.parametrize("name", ["linear", "poly"])
def test_constant_data(name, n_rows):
    X, y = np.zeros((n_rows, 2)), np.full(n_rows, 3.0)
    model = KernelRidge(kernel=name, coef0=0)
    assert_allclose(model.fit(X, y).dual_coef_, y)
    assert_array_equal(model.set_params(fit_intercept=True).fit(X, y).predict(X), y)


@pytest.mark.parametrize("cache_size", ["auto", 0.01])
def test_callable_gets_single_rows_and_parameters(cache_size):
    X, y = make(40)

    def kernel(x, z, power):
        assert x.shape == z.shape == (4,)
        return (1 + x @ z) ** power

    model = KernelRidge(kernel=kernel, kernel_params={"power": 2}, cache_size=cache_size)
    K = (1 + X @ X.T) ** 2
    assert_allclose(model.fit(X, y).predict(X), K @ closed_form(K, y, 1)[0], atol=1e-9)


def test_precomputed_and_fractional_degree():
    X, y = make(40)
    K = matrix("poly", X, degree=1.5)
    expected = K[:, 5:] @ closed_form(K[5:, 5:], y[5:], 1)[0]
    weights = np.arange(40) >= 5
    assert_allclose(KernelRidge(kernel="precomputed").fit(K, y, weights).predict(K), expected)
    assert_allclose(KernelRidge(kernel="poly", degree=1.5).fit(X, y, weights).predict(X), expected)


@pytest.mark.parametrize("n_rows", [1000, 3000])
def test_time_limit_leaves_an_honest_model(n_rows, capsys):
    X, y = make(n_rows)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = KernelRidge(0.01, kernel="laplacian", time_limit=1e-9, verbose=True).fit(X, y)
    reported = model.certificate_.kkt_violation
    assert 1e-6 < reported <= 1
    assert residual(model, matrix("laplacian", X), y) == pytest.approx(reported)
    assert "KernelRidge 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"alpha": -1}, "'alpha'"),
        ({"alpha": [np.nan]}, "'alpha'"),
        ({"alpha": "1"}, "'alpha'"),
        ({"alpha": [1, 2]}, "alpha has 2 values"),
        ({"kernel": "cubic"}, "'kernel'"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": "additive_chi2"}, "non-negative"),
        ({"kernel": "poly", "degree": 500, "gamma": 100}, "too large"),
        ({"kernel": lambda x, z: np.nan}, "NaN"),
        ({"kernel_params": 3}, "'kernel_params'"),
        ({"tol": 0}, "'tol'"),
    ],
)
def test_bad_input_is_named_and_keeps_the_last_fit(params, cause):
    X, y = make(20)
    model = KernelRidge().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=cause):
        model.set_params(**params).fit(X - 1, y)
    assert_array_equal(model.set_params(kernel="linear").predict(X), before)
