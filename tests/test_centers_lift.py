"""n_centers under linear and polynomial kernels, on uneven or distant columns."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.linear_model import Ridge

from widemargin import SVC, SVR, KernelRidge, OneClassSVM
from widemargin.storage import load, save

each_form = pytest.mark.parametrize("form", [np.asarray, sp.csr_array])


def sample(n_rows=600):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, 5))
    return X, X[:, 1] - X[:, 2] + 0.3 * generator.normal(size=n_rows)


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@each_form
@pytest.mark.parametrize("n_rows", [600, 5000])
@pytest.mark.parametrize(
    "model",
    [SVC(probability=True, random_state=0), SVR(), KernelRidge(fit_intercept=True)],
    ids=lambda model: type(model).__name__,
)
def test_a_linear_model_is_the_same_far_from_the_origin(model, n_rows, form, tmp_path):
    X, y = sample(n_rows)
    y = y > 0 if isinstance(model, SVC) else y
    near = clone(model).set_params(kernel="linear", n_centers=50, tol=1e-8).fit(X, y)
    save(clone(near).fit(form(X + 1e6), y), tmp_path / "model")
    far = load(tmp_path / "model")
    assert far.certificate_.converged
    assert far.certificate_.n_centers == 5
    assert far.certificate_.primal == pytest.approx(near.certificate_.primal, rel=1e-7)
    assert np.allclose(outputs(far, X + 1e6), outputs(near, X), atol=1e-3)
    assert np.allclose(
        (X + 1e6) @ np.ravel(far.coef_) + far.intercept_, outputs(near, X), atol=1e-3
    )
    if isinstance(model, SVC):
        assert np.allclose(far.predict_proba(X + 1e6), near.predict_proba(X), atol=0.03)


@each_form
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_ridge_keeps_narrow_columns_beside_a_wide_one(form, fit_intercept):
    X, y = sample()
    X = X * [1e8, 1, 1, 1, 1] + [5e8, 0, 0, 0, 0]
    model = KernelRidge(30, n_centers=50, fit_intercept=fit_intercept).fit(form(X), y)
    peer = Ridge(30, fit_intercept=fit_intercept, solver="svd").fit(X, y)
    assert model.certificate_.converged
    assert np.allclose(model.predict(X), peer.predict(X), atol=1e-5)


def test_fewer_centers_than_columns_keep_w_in_their_span():
    X, y = sample()
    X += 1e3
    model = SVC(kernel="linear", n_centers=3, tol=1e-6).fit(X, y > 0)
    axes = np.linalg.qr(model.support_vectors_.T).Q
    peer = svm.SVC(kernel="linear", tol=1e-7).fit((X - 1e3) @ axes, y > 0)
    assert np.allclose(model.coef_, peer.coef_ @ axes.T, atol=5e-3)
    assert np.allclose(model.dual_coef_ @ model.support_vectors_, model.coef_)


@pytest.mark.parametrize(("scales", "shift"), [(1, 1e3), ([1e4, 1, 1, 1, 1], 0)])
def test_a_quadratic_kernel_keeps_every_monomial(scales, shift, tmp_path):
    X, _ = sample()
    y, X = X[:, 1] * X[:, 2], X * scales + shift
    quadratic = {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1, "n_centers": 50}
    save(KernelRidge(1e-9, fit_intercept=True, **quadratic).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.certificate_.converged
    assert model.score(X, y) > 0.999
    classifier = SVC(**quadratic).fit(X, y > 0)
    assert classifier.certificate_.converged
    assert classifier.certificate_.n_centers >= 20


def test_one_class_far_from_the_origin_is_the_exact_fit():
    X = sample()[0] + 1e3
    reduced, exact = (
        OneClassSVM(kernel="linear", nu=0.2, tol=1e-7, n_centers=count).fit(X)
        for count in (9, None)
    )
    assert reduced.certificate_.converged
    assert np.allclose(reduced.coef_, exact.coef_, rtol=1e-4)


def test_large_values_alone_or_a_repeated_column_lose_nothing():
    X, y = sample()
    model = SVC(kernel="linear", n_centers=50).fit(100 * np.c_[X, X[:, 0]], y > 0)
    assert model.certificate_.n_centers == 5


def test_a_feature_map_too_wide_to_form_is_refused():
    X = np.random.default_rng(0).normal(size=(600, 60)) + 1e6
    with pytest.raises(ValueError, match="Centre and scale"):
        SVC(kernel="poly", gamma=1, n_centers=50).fit(X, X[:, 0] > X[:, 1])


@pytest.mark.parametrize("shift", [0, 10, 30, 100, 150, 200, 1000])
def test_a_cubic_kernel_keeps_its_35_monomials_at_any_offset(shift):
    X = np.random.default_rng(0).normal(size=(600, 4))
    model = SVC(kernel="poly", gamma=1, coef0=1, n_centers=200)
    assert model.fit(X + shift, X[:, :3].prod(axis=1) > 0).certificate_.n_centers == 35


def test_a_tiny_column_is_kept_for_a_tiny_penalty():
    X = sample()[0]
    model = KernelRidge(alpha=1e-16, n_centers=50).fit(X * [1, 1, 1e-6, 1, 1], X[:, 2])
    assert model.score(X * [1, 1, 1e-6, 1, 1], X[:, 2]) > 0.999


def test_monomials_that_rounding_hides_are_refused():
    X, y = sample()
    with pytest.raises(ValueError, match="Centre and scale"):
        SVC(kernel="poly", degree=2, gamma=1, coef0=1, n_centers=200).fit(X + 3e6, y > 0)
