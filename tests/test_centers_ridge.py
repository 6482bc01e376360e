"""The rough preconditioners of ridge regression with n_centers must not change its answer."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import Ridge

from widemargin import KernelRidge, kernels
from widemargin.runtime.updates import add_square, factorise, subtract_product
from widemargin.solvers.ridge import streamed_inverse
from widemargin.solvers.ridge.streamed_plan import cheapest_plan

GAUSSIAN = kernels.Gaussian(0.15)


def sample(n_rows=5000, n_columns=8):
    generator = np.random.default_rng(0)
    X = generator.uniform(-2, 2, size=(n_rows, n_columns))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, -1] + 0.1 * generator.normal(size=n_rows)
    return X, y, generator.integers(0, 4, n_rows).astype(float)


@pytest.fixture
def plans(monkeypatch):
    made = []

    def record(*arguments):
        made.append(cheapest_plan(*arguments))
        return made[-1]

    monkeypatch.setattr(streamed_inverse, "cheapest_plan", record)
    return made


def assert_optimal(model, X, y, weights):
    values, vectors = np.linalg.eigh(model.kernel(model.X_fit_, model.X_fit_))
    features = model.kernel(X, model.X_fit_) @ (vectors / np.sqrt(values))
    peer = Ridge(model.alpha, fit_intercept=model.fit_intercept).fit(features, y, weights)
    least = weights @ (y - peer.predict(features)) ** 2 + model.alpha * peer.coef_ @ peer.coef_
    assert model.certificate_.converged
    assert model.certificate_.dual <= least * (1 + 1e-10)
    assert model.certificate_.primal == pytest.approx(least, rel=model.tol)
    assert np.allclose(model.predict(X), peer.predict(features), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "form", "unit", "fit_intercept"),
    [
        (GAUSSIAN, np.asarray, 1, False),
        (GAUSSIAN, sp.csr_array, 1e50, True),
        (kernels.Gaussian(5), np.asarray, 1e-50, True),
        (GAUSSIAN + kernels.Gaussian(0.3), np.asarray, 1, True),
    ],
)
def test_a_float32_matrix_leads_to_the_optimum(kernel, form, unit, fit_intercept, plans):
    X, y, weights = sample()
    model = KernelRidge(0.1 * unit, kernel=kernel, n_centers=800, fit_intercept=fit_intercept)
    model.fit(form(X), y, unit * weights)
    assert [plan.dtype for plan in plans] == [np.float32]
    assert model.n_iter_ <= 3
    assert_optimal(model, X, y, unit * weights)


@pytest.mark.parametrize("alpha", [1e-7, 1e-12, 0])
def test_a_tiny_ridge_is_certified_as_tightly_as_any(alpha, plans):
    X, y, weights = sample()
    model = KernelRidge(alpha, kernel=kernels.Gaussian(0.5), n_centers=800).fit(X, y, weights)
    assert not plans[0].is_exact
    assert alpha or plans[-1].is_exact  # without a ridge, a rough matrix proves nothing
    assert model.certificate_.duality_gap <= model.tol
    assert_optimal(model, X, y, weights)


def test_threads_change_no_bit_of_a_float32_matrix(plans):
    X, y, _ = sample()
    model = KernelRidge(kernel=GAUSSIAN, n_centers=700)
    one, many = (clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert plans[0].dtype == np.float32
    assert np.array_equal(one.dual_coef_, many.dual_coef_)


def test_float32_is_not_used_where_it_would_drown_the_ridge(plans):
    X, y, _ = sample(n_columns=4)
    model = KernelRidge(1e-3, kernel=GAUSSIAN, n_centers=600).fit(X, y)
    assert [plan.is_exact for plan in plans] == [True]
    assert model.certificate_.converged


def test_a_rough_matrix_that_fails_gives_way_to_an_exact_one(monkeypatch):
    def misjudge(features, weights, ridge, tol):
        plan = cheapest_plan(features, weights, ridge, None)
        return plan if tol is None else plan._replace(rank=1, dtype=np.dtype(np.float32))

    monkeypatch.setattr(streamed_inverse, "cheapest_plan", misjudge)
    X, y, weights = sample(3000, n_columns=4)
    model = KernelRidge(1e-3, kernel=GAUSSIAN, n_centers=300).fit(X, y, weights)
    assert model.n_iter_ > 20
    assert_optimal(model, X, y, weights)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(0, 5)] * 3), st.sampled_from("fd"), st.integers(0, 2))
def test_products_in_place_touch_nothing_else(shape, dtype, padding):
    generator, (n_rows, depth, n_columns) = np.random.default_rng(0), shape

    def view(height, width):
        whole = generator.integers(-9, 9, (height, width + padding)).astype(dtype)
        return whole, whole[:, :width]

    left, right = view(n_rows, depth)[1], view(depth, n_columns)[1]
    whole, out = view(n_rows, n_columns)
    expected = np.c_[out - left @ right, whole[:, n_columns:]]
    subtract_product(out, left, right)
    assert np.array_equal(whole, expected)

    whole, out = view(n_rows, n_rows)
    expected = np.c_[out + np.tril(left @ left.T), whole[:, n_rows:]]
    add_square(out, left)
    assert np.array_equal(whole, expected)


@pytest.mark.parametrize("order", [1, 20, 200])
def test_a_factor_in_place_reads_the_lower_triangle_alone(order):
    rows = np.random.default_rng(0).normal(size=(order, 2 * order))
    lower = np.tril(rows @ rows.T)
    assert not factorise(-lower)
    assert factorise(lower)
    assert np.allclose(lower, np.linalg.cholesky(rows @ rows.T))
