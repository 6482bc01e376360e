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
