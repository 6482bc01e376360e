"""Ill-conditioned, degenerate and indefinite problems."""

import pickle

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import MODELS, clusters, scores
from sklearn import preprocessing
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernels
from widemargin.solvers.dual import descent
from widemargin.solvers.dual.newton import newton_step


def _objective(model, X, y):
    hinge = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
    return 0.5 / model.margin_**2 + model.C * hinge.sum()


@pytest.mark.parametrize("n_rows", [100, 500])
@pytest.mark.parametrize(
    ("kernel", "scale", "shift", "C"),
    [
        (kernels.Linear(), [1e-2, 50, 2e4], 0, 1),
        (kernels.Linear(), [1, 1, 100], [0, 0, 1.7e9], 1),
        (kernels.Linear(), 1, 0, 1e7),
        (kernels.Polynomial(2, 1, 1), 1, 0, 1e7),
        (kernels.Polynomial(3, 1 / 3, 0), 1, 30, 1),
        (kernels.Polynomial(3, 1 / 3, 0), 1, 1000, 1),
        (kernels.Polynomial(3, 1, 1), 1, 100, 1e4),
        (kernels.Polynomial(2, 1, 1), [0.1, 3, 100], 0, 1),
        (kernels.Polynomial(2, 1, 1), [0.01, 30, 1e4], 0, 1e3),
    ],
    ids=str,
)
def test_ill_conditioned_problems_reach_the_optimum(kernel, scale, shift, C, n_rows):
    X, y = clusters(n_rows, n_features=3, spacing=1)
    X = X * scale + shift
    model = SVC(kernel=kernel, C=C).fit(X, y)
    optimum = oracle.hinge_optimum(kernel.feature_map(X), 2.0 * y - 1, C)
    assert model.certificate_.converged
    assert _objective(model, X, y) == pytest.approx(optimum, rel=1e-3)


@pytest.mark.parametrize("model", [SVC, SVR, NuSVR])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_polynomial_far_from_the_origin_equals_its_feature_map(model, form):
    X, y = clusters(240, n_features=2, n_classes=3)
    X, kernel = X + 500, kernels.Polynomial(2, 1, 1)
    weights = np.arange(240) % 4
    fitted = model(kernel=kernel, C=1e4, tol=1e-5).fit(form(X), y, sample_weight=weights)
    features = kernel.feature_map(X)
    features = PCA(svd_solver="full").fit_transform(features)
    explicit = model(kernel="linear", C=1e4, tol=1e-5).fit(features, y, sample_weight=weights)
    restored = pickle.loads(pickle.dumps(fitted))
    assert_allclose(scores(restored, form(X)), scores(explicit, features), atol=1e-2)
    assert_array_equal(scores(restored, X[5:6]), scores(fitted, X)[5:6])
    assert not hasattr(fitted, "coef_")


@pytest.mark.parametrize("model", [NuSVC, OneClassSVM])
def test_scale_free_models_ignore_the_kernels_size(model):
    X, y = clusters(300)
    small, huge = (model(kernel="poly", gamma=g, tol=1e-6).fit(X + 3, y) for g in (1, 1e6))
    unit = 1 if model is NuSVC else 1e18
    assert_allclose(huge.decision_function(X) / unit, small.decision_function(X), rtol=1e-4)


def test_features_beyond_float64_are_not_claimed():
    X, y = clusters(80, n_features=2)
    with pytest.warns(ConvergenceWarning, match="limit of float64"):
        model = SVC(kernel="poly", gamma=1).fit(X + 1.7e9, y)
    assert not model.certificate_.converged


@pytest.mark.parametrize("n_rows", [90, 900])
def test_wide_gaussian_at_huge_c(n_rows):
    X, y = clusters(n_rows, n_features=2, spacing=1)
    model = SVC(C=1e7, gamma=2e-3).fit(X, y)
    assert oracle.svc_violation(model, oracle.rbf(X, X, 2e-3), y) <= model.tol


@pytest.mark.parametrize("scale", [1e-100, 1e-20, 1e25, 1e100])
def test_units_do_not_matter_under_gamma_scale(scale):
    X, y = clusters(400)
    want = SVC(tol=1e-6).fit(X, y).decision_function(X)
    assert_allclose(SVC(tol=1e-6).fit(X * scale, y).decision_function(X * scale), want, atol=1e-4)


def test_targets_far_from_zero():
    X, y = clusters(300)
    want = SVR(tol=1e-6).fit(X, y).predict(X)
    assert_allclose(SVR(tol=1e-6).fit(X, y + 1.7e12).predict(X) - 1.7e12, want, atol=1e-2)


def test_a_tolerance_beyond_float64_is_not_claimed():
    with pytest.warns(ConvergenceWarning, match="limit of float64"):
        model = SVC(tol=1e-19).fit(*clusters(400))
    assert not model.certificate_.converged
    assert model.certificate_.kkt_violation < 1e-12


@pytest.mark.parametrize("model", MODELS)
def test_constant_columns_change_nothing(model):
    X, y = clusters(80)
    padded = np.c_[X, np.full(80, 7.0), np.zeros(80)]
    want = scores(model(gamma=0.3).fit(X, y), X)
    assert_allclose(scores(model(gamma=0.3).fit(padded, y), padded), want, atol=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_identical_rows(kernel):
    X, y = np.full((30, 2), 0.1), np.arange(30) % 3 == 0
    assert_allclose(SVC(kernel=kernel).fit(X, y).decision_function(X), -1)  # the majority's margin
    assert_allclose(SVR(kernel=kernel, epsilon=0).fit(X, y).predict(X), 0, atol=1e-12)  # the median
    assert (OneClassSVM(kernel=kernel).fit_predict(X) == 1).all()
    with pytest.raises(ValueError, match="w = 0"):
        NuSVC(kernel=kernel).fit(X, y)


def test_every_row_with_both_labels():
    X, _ = clusters(150)
    model = SVC().fit(np.r_[X, X], np.repeat([0, 1], 150))
    assert_allclose(model.decision_function(X), 0, atol=1e-6)
    assert model.certificate_.primal == pytest.approx(300)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n_rows", [60, 700])
def test_indefinite_kernels_end_and_claim_no_optimum(model, n_rows):
    X, y = clusters(n_rows)
    settings = {"nu": 0.9} if model is NuSVC else {}
    built_in = model(kernel="sigmoid", gamma=1, coef0=1, **settings).fit(X, y)
    supplied = model(kernel="precomputed", **settings).fit(np.tanh(X @ X.T + 1), y)
    for proof in built_in.certificate_, supplied.certificate_:
        assert proof.kkt_violation <= 1e-3
        assert (proof.convex, proof.duality_gap) == (False, np.inf)


@pytest.mark.parametrize("model", [SVC, NuSVC])
def test_more_free_vectors_than_a_tile_holds(model, monkeypatch):
    steps = []
    monkeypatch.setattr(descent, "newton_step", lambda *a: steps.append(a) or newton_step(*a))
    X, y = clusters(2200, n_features=8, spacing=0.3)
    fitted = model(gamma=0.1, **{"C": 1e4} if model is SVC else {"nu": 0.3}).fit(X, y)
    assert steps
    fitted.C = np.abs(fitted.dual_coef_).max()  # a ν fit is the C fit with this C
    assert oracle.svc_violation(fitted, oracle.rbf(X, X, 0.1), y) <= 2 * fitted.tol


def test_nu_svc_goes_on_when_an_indefinite_kernel_passes_zero():
    X, y = load_breast_cancer(return_X_y=True)
    assert (
        NuSVC(kernel="sigmoid", nu=0.1)
        .fit(preprocessing.scale(X), y)
        .score(preprocessing.scale(X), y)
        > 0.9
    )


def test_a_product_with_an_indefinite_factor_claims_no_optimum():
    kernel = kernels.Polynomial(1, 1, -5) * kernels.Gaussian(0.5)
    assert not SVC(kernel=kernel).fit(*clusters(80)).certificate_.convex


def test_one_class_warns_when_w_vanishes():
    with pytest.warns(UserWarning, match="w = 0"):
        OneClassSVM(kernel="linear", nu=0.1).fit(clusters(600)[0])


def test_many_sparse_columns_of_huge_values_of_both_signs():
    rng, X = np.random.default_rng(0), np.zeros((400, 300))
    X[np.arange(400), np.arange(400) % 50] = np.repeat([1.7e9, -1.7e9], 200) + rng.normal(size=400)
    X[:, 50:] = rng.random((400, 250)) < 0.02
    y = np.arange(400) % 3 == 0
    model = SVC(gamma=0.1).fit(sp.csr_array(X), y)
    assert oracle.svc_violation(model, oracle.rbf(X, X, 0.1), y) <= model.tol
    assert_allclose(kernels.Gaussian(0.1)(sp.csr_array(X)), oracle.rbf(X, X, 0.1), atol=1e-14)


@pytest.mark.parametrize("seed", range(3))
def test_nu_svc_on_an_informative_unix_time(seed):
    X, y = clusters(700, n_features=2, spacing=0, seed=seed)
    y = np.where(X.sum(axis=1) > np.median(X.sum(axis=1)), 1.0, -1.0)
    times = X * [1e6, 1] + [1.7e9, 0]
    model = NuSVC(kernel="linear", nu=0.85).fit(times, y)
    unit = X * [1, 1e-6]  # a change of units does not change a ν classifier
    beta, _ = oracle.nu_svc(unit @ unit.T, y, 0.85)
    assert model.coef_[0, 0] * 1e6 == pytest.approx(beta @ unit[:, 0], rel=0.02)
