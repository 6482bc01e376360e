"""Linear ridge regression where the normal equations lose their digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from widemargin import KernelRidge


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("alpha", [0, 1])
def test_duration_from_start_and_end_times(alpha, fit_intercept):
    rng = np.random.default_rng(0)
    start, minutes = 1.7e9 + np.round(3e7 * rng.random(1000)), rng.integers(1, 9, 1000)
    model = KernelRidge(alpha, fit_intercept=fit_intercept).fit(
        np.c_[start, start + 60 * minutes], minutes
    )
    assert_allclose(model.coef_, [-1 / 60, 1 / 60], rtol=1e-5)
    assert model.certificate_.converged
    assert model.certificate_.dual <= alpha * 2 / 60**2 + 1e-12  # the objective at that w


@pytest.mark.parametrize("alpha", [1e-6, 1e-10, 1e-14])
def test_dual_coefficients_solve_the_system_at_tiny_alpha(alpha):
    X = np.random.default_rng(0).normal(size=(200, 5))
    y = X @ np.arange(1.0, 6)
    c = KernelRidge(alpha).fit(X, y).dual_coef_
    assert_allclose(X @ (X.T @ c) + alpha * c, y, atol=1e-8)


def test_wide_rows_with_one_large_column():
    X = np.random.default_rng(0).normal(size=(60, 100))
    X[:, 0] = 1e7 * (1.7 + 0.1 * X[:, 0])
    want = np.linalg.lstsq(np.r_[X, np.eye(100)], np.r_[X[:, 1], np.zeros(100)])[0]
    assert_allclose(KernelRidge().fit(X, X[:, 1]).coef_, want, atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_repeated_column_hides_no_nearly_equal_one(fit_intercept):
    rng = np.random.default_rng(0)
    start, minutes = 1.7e9 + np.round(3e7 * rng.random(1000)), rng.integers(1, 9, 1000)
    X = np.c_[start, start, start + minutes]
    model = KernelRidge(0, fit_intercept=fit_intercept).fit(X, minutes)
    assert_allclose(model.coef_, [-0.5, -0.5, 1], rtol=1e-5)
    assert model.certificate_.converged
    assert model.certificate_.dual <= 1e-9  # the optimum is 0


def test_dependent_columns_get_the_shortest_w_and_a_closed_gap():
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(3)[rng.integers(3, size=200)], 1e4 * rng.normal(size=200), np.full(200, 7.0)]
    y = rng.normal(size=200)
    want = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-12)[0]
    model = KernelRidge(0, fit_intercept=True).fit(X, y)
    assert_allclose(model.coef_, want, atol=1e-10)
    assert model.certificate_.duality_gap < 1e-12


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("distance", "cache_size"), [(2.0**-30, 1e-5), (2.0**-43, "auto")])
def test_a_small_residual_alone_is_no_bound(distance, cache_size):
    """The second column less the first fits y exactly, but the solver cannot see that far."""
    rng = np.random.default_rng(0)
    first, y = rng.integers(1, 4, 300).astype(float), rng.choice([-1.0, 1], 300)
    model = KernelRidge(0, cache_size=cache_size).fit(np.c_[first, first + distance * y], y)
    assert model.certificate_.dual == 0
