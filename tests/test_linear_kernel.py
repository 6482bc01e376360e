"""Kernel estimators under the linear kernel, on enough rows to be solved with w in hand."""

import numpy as np
import pytest
import scipy.sparse as sp
from linear_oracle import Definition, blobs, in_units, noisy_plane
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, kernels


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


@pytest.mark.parametrize(
    "model", [SVC(C=3), NuSVC(nu=0.6), SVR(C=3), NuSVR(), OneClassSVM(nu=0.2)], ids=repr
)
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_agrees_with_the_precomputed_kernel(model, convert):
    X, y = noisy_plane(0, 900) if is_regressor(model) else blobs(0, 900, 4, 3)
    X = np.where(np.abs(X) < 0.5, 0, X)
    X[:, 3] += 3 if isinstance(model, OneClassSVM) else 60
    weights = np.random.default_rng(0).integers(0, 9, 900) / 4
    model, method = (
        clone(model).set_params(tol=1e-7),
        "predict" if y.dtype == float else "decision_function",
    )
    linear = clone(model).set_params(kernel=kernels.Linear()).fit(convert(X), y, weights)
    kernel = model.set_params(kernel="precomputed").fit(X @ X.T, y, weights)
    assert_array_equal(linear.support_, kernel.support_)
    assert_allclose(getattr(linear, method)(X), getattr(kernel, method)(X @ X.T), atol=1e-4)


@pytest.mark.parametrize("shape", [(3000, 10, 0.6), (4500, 6000, 0.002)], ids=["tall", "wide"])
def test_dual_coefficients_meet_the_kkt_conditions(shape):
    rng = np.random.default_rng(1)
    X = sp.random_array(shape[:2], density=shape[2], format="csr", rng=rng)
    signs = np.where(X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0]) > 0, 1, -1)
    model, beta = SVC(kernel="linear", C=2).fit(X, signs), np.zeros(shape[0])
    beta[model.support_] = dense(model.dual_coef_)[0]
    alpha, w = signs * beta, X.T @ beta
    gradient = signs - X @ w
    can_rise, can_fall = beta < np.maximum(2 * signs, 0), beta > np.minimum(2 * signs, 0)
    violation = gradient[can_rise].max() - gradient[can_fall].min()
    assert 0 <= alpha.min() <= alpha.max() <= 2
    assert abs(beta.sum()) < 1e-9
    assert violation <= 1e-3
    assert_allclose(model.certificate_.kkt_violation, violation, atol=5e-5)
    assert_allclose(dense(model.coef_)[0], w, atol=2e-5)
    assert_allclose(model.slack_, np.maximum(0, 1 - signs * model.decision_function(X)), atol=1e-9)
    assert np.count_nonzero((alpha > 0) & (alpha < 2)) <= shape[1] + 10


@pytest.mark.parametrize("units", ["mixed", "wild", "unix time"])
@pytest.mark.parametrize("C", [1, 1e7])
@pytest.mark.parametrize("is_regression", [False, True])
def test_ill_conditioned_rows(units, C, is_regression):
    X, y = noisy_plane(2, 80) if is_regression else blobs(2, 80)
    X, twin = (
        in_units(X, units),
        LinearSVR(epsilon=0.1) if is_regression else LinearSVC(loss="hinge"),
    )
    model = (SVR if is_regression else SVC)(kernel="linear", C=C).fit(X, y)
    problem = Definition(twin.set_params(C=C, intercept_scaling=np.inf), X, y)
    assert model.certificate_.converged
    assert_allclose(problem.objective_of(model), problem.optimum(), rtol=1e-7)


@pytest.mark.parametrize("units", ["plain", "mixed", "wild"])
def test_hard_margin(units):
    X, y = blobs(3, 800, gap=7)
    model = SVC(kernel="linear", C=np.inf, tol=1e-8).fit(X := in_units(X, units), y)
    margins = (2 * y - 1) * model.decision_function(X)
    assert len(model.support_) <= 5
    assert_allclose([margins.min(), *margins[model.support_]], 1, atol=1e-7)
    assert_allclose(model.margin_, 1 / np.linalg.norm(model.coef_), rtol=1e-6)
    with pytest.raises(ValueError, match="not separable"):
        model.fit(np.r_[X, X[y == 0].mean(axis=0, keepdims=True)], np.r_[y, 1])


def test_hard_margin_below_a_millionth_of_the_radius_advises_scaling():
    X, y = blobs(3, 800, gap=7)
    with pytest.raises(ValueError, match="scale the columns"):
        SVC(kernel="linear", C=np.inf).fit(in_units(X, "unix time"), y)


@pytest.mark.parametrize("share_of_zeros", [0, 0.95])
def test_large_input_of_another_type_and_order(share_of_zeros):
    rng = np.random.default_rng(9)
    X = rng.integers(-128, 128, (90_000, 100), dtype=np.int8)
    X[rng.random(X.shape, dtype=np.float32) < share_of_zeros] = 0
    y = X[:, :20].sum(axis=1) + rng.normal(0, 300, len(X)) > 0
    given, plain = (SVC(kernel="linear").fit(rows, y) for rows in (np.asfortranarray(X), X * 1.0))
    assert_array_equal(given.coef_, plain.coef_)


def test_nu_too_small_for_overlapping_classes():
    with pytest.raises(ValueError, match="too small"):
        NuSVC(kernel="linear", nu=0.02).fit(*blobs(4, 800, gap=0.5))


def test_one_class_around_the_origin_has_no_direction():
    X, _ = blobs(5, 800, gap=0)
    with pytest.warns(UserWarning, match="w = 0"):
        model = OneClassSVM(kernel="linear").fit(X)
    assert model.certificate_.converged
    assert_allclose(model.coef_, 0, atol=1e-10)


def test_pairs_of_different_sizes_may_use_different_solvers():
    X, y = blobs(6, 2100, n_classes=3)
    kept = (y == 0) | (np.arange(2100) < 150)
    X, y = X[kept], y[kept]
    for rows in X, sp.csr_array(X):
        model = SVC(kernel="linear", tol=1e-7).fit(rows, y)
        for coef, left_out in zip(dense(model.coef_), [2, 1, 0], strict=True):
            pair = SVC(kernel="linear", tol=1e-7).fit(X[y != left_out], y[y != left_out])
            assert_allclose(coef, -pair.coef_[0], atol=1e-5)


@pytest.mark.parametrize("model", [SVC(), NuSVC()], ids=repr)
def test_probabilities_are_near_the_true_ones(model):
    X, y = blobs(7, 4000)
    model = clone(model).set_params(kernel="linear", probability=True, random_state=0)
    truth = 1 / (1 + np.exp(1.5 * (X[:, 0] - X[:, 1])))
    assert np.abs(model.fit(X + 500, y).predict_proba(X + 500)[:, 1] - truth).mean() < 0.02


def test_max_iter_leaves_a_feasible_model():
    X, y = blobs(8, 900)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(kernel="linear", max_iter=1).fit(X, y)
    assert abs(model.dual_coef_.sum()) < 1e-9
    assert model.certificate_.dual <= SVC(kernel="linear").fit(X, y).certificate_.primal
    assert model.score(X, y) > 0.8
