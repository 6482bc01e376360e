"""NuSVC, SVR, NuSVR and OneClassSVM."""

import re

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import MODELS, clusters, scores, wave
from sklearn import svm

from widemargin import SVR, NuSVC, NuSVR, OneClassSVM

GAMMA = 0.5
SIZES = pytest.mark.parametrize("n_rows", [50, 260])


@SIZES
@pytest.mark.parametrize("nu", [0.3, 0.7])
def test_nu_svc_is_cvxopts(n_rows, nu):
    X, y = clusters(n_rows, spacing=1)
    K = oracle.rbf(X, X, GAMMA)
    beta, b = oracle.nu_svc(K, 2.0 * y - 1, nu)
    model = NuSVC(nu=nu, gamma=GAMMA, tol=1e-6).fit(X, y)
    assert_allclose(model.decision_function(X), K @ beta + b, atol=1e-3)
    assert model.margin_ == pytest.approx((beta @ K @ beta) ** -0.5, rel=1e-3)
    assert np.mean(model.slack_ > 1e-5) <= nu <= len(model.support_) / n_rows


@SIZES
@pytest.mark.parametrize("settings", [{"epsilon": 0.2}, {"epsilon": 0}, {"nu": 0.4}], ids=str)
def test_regression_is_cvxopts(n_rows, settings):
    X, y = wave(n_rows)
    K = oracle.rbf(X, X, GAMMA)
    beta, b = oracle.svr(K, y, 3, **settings)
    model = (NuSVR if "nu" in settings else SVR)(C=3, gamma=GAMMA, tol=1e-6, **settings).fit(X, y)
    assert_allclose(model.predict(X), K @ beta + b, atol=1e-4)


@SIZES
@pytest.mark.parametrize("nu", [0.1, 0.6])
def test_one_class_is_cvxopts(n_rows, nu):
    X, _ = wave(n_rows)
    K = oracle.rbf(X, X, GAMMA)
    alpha, b = oracle.one_class(K, nu)
    model = OneClassSVM(nu=nu, gamma=GAMMA, tol=1e-6).fit(X)
    assert_allclose(model.decision_function(X), K @ alpha + b, atol=1e-4)
    assert_allclose(model.score_samples(X), K @ alpha, atol=1e-4)


@pytest.mark.parametrize("n_rows", [40, 700, 5000])
@pytest.mark.parametrize("nu", [0.01, 0.3])
def test_one_class_flags_at_most_nu(n_rows, nu):
    X, _ = wave(n_rows, n_features=8)
    assert np.mean(OneClassSVM(nu=nu).fit_predict(X) == -1) <= nu


@pytest.mark.parametrize("model", MODELS[1:])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_attributes_are_scikit_learns(model, kernel):
    X, y = clusters(150, n_classes=3) if model is NuSVC else wave(150)
    X += 2
    settings = {"kernel": kernel, "tol": 1e-9} | ({"nu": 0.77} if model is NuSVC else {})
    ours = model(**settings).fit(X, y)
    theirs = getattr(svm, model.__name__)(**settings).fit(X, y)
    assert_array_equal(ours.support_, theirs.support_, strict=True)
    assert_array_equal(ours.n_support_, theirs.n_support_, strict=True)
    for name in "dual_coef_", "intercept_", "coef_", "offset_":
        if hasattr(theirs, name):
            assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-3, 2e-3, strict=True)
    assert type(ours.n_iter_) is type(theirs.n_iter_)
    assert_allclose(scores(ours, X), scores(theirs, X), atol=1e-3)


def test_large_regression_meets_its_tolerance():
    X, y = wave(3000)
    model = SVR(C=10, gamma=GAMMA).fit(X, y)
    beta, zeros = np.zeros((2, 3000))
    beta[model.support_] = model.dual_coef_[0]
    residual = y - oracle.rbf(X, X, GAMMA) @ beta
    twins = np.r_[np.maximum(beta, 0), np.minimum(beta, 0)]
    bounds = np.r_[zeros, zeros - 10], np.r_[zeros + 10, zeros]
    violation = oracle.violation(np.r_[residual - 0.1, residual + 0.1], twins, *bounds)
    assert violation <= model.tol
    assert model.certificate_.kkt_violation == pytest.approx(violation, abs=model.tol / 10)


@pytest.mark.parametrize("model", [SVR, NuSVR])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_several_targets_equal_one_fit_each(model, kernel):
    X, y = wave(80)
    X[1], Y = X[0], np.c_[y, 50 - 2 * y, X[:, 1]]
    together = model(kernel=kernel).fit(X, Y)
    apart = np.transpose([model(kernel=kernel).fit(X, target).predict(X) for target in Y.T])
    assert_allclose(together.predict(X), apart, atol=1e-7)
    assert together.dual_coef_.shape == (3, len(together.support_))
    assert together.intercept_.shape == together.n_iter_.shape == (3,)


def test_svr_with_infinite_c():
    line = SVR(kernel="linear", C=float("inf"), epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    assert (line.coef_[0, 0], line.intercept_[0]) == pytest.approx((1.5, 0.5))
    X, y = wave(300, n_features=6)
    model = SVR(C=float("inf")).fit(X, y)
    assert np.abs(model.predict(X) - y).max() <= 0.1 + model.tol
    assert model.certificate_.duality_gap <= 10 * model.tol
    with pytest.raises(ValueError, match="within epsilon"):
        SVR(kernel="linear", C=float("inf")).fit(X, y)


def test_no_support_vectors():
    X, y = wave(40)
    for kernel in "rbf", "linear":
        model = SVR(kernel=kernel, epsilon=100).fit(X, y)
        assert model.dual_coef_.shape == (1, 0)
        assert_allclose(model.predict(X), (y.min() + y.max()) / 2)


def test_infeasible_nu_names_the_largest_that_works():
    X, _ = clusters(70)
    y = np.repeat([0, 1, 2], [40, 23, 7])
    with pytest.raises(ValueError, match="infeasible") as refusal:
        NuSVC(nu=0.5, kernel=lambda A, B: pytest.fail("the kernel was called")).fit(X, y)
    largest = float(re.search(r"allow is ([\d.]*\d)", str(refusal.value))[1])
    assert largest == pytest.approx(14 / 47, rel=1e-5)
    for nu in largest, 14 / 47:
        assert np.isfinite(NuSVC(nu=nu).fit(X, y).decision_function(X)).all()


def test_nu_of_one():
    X, y = clusters(60)
    K, signs = oracle.rbf(X, X, GAMMA), 2.0 * y - 1
    model = NuSVC(nu=1, gamma=GAMMA).fit(X, y)  # compares the class means
    assert np.corrcoef(model.decision_function(X), K @ signs)[0, 1] == pytest.approx(1)
    assert np.max(signs * model.decision_function(X)) == pytest.approx(1)
    density = OneClassSVM(nu=1, gamma=GAMMA).fit(X)
    assert_allclose(density.decision_function(X), K.sum(axis=1) - K.sum(axis=1).max(), atol=1e-9)


@pytest.mark.parametrize("n_rows", [60, 400])
def test_tiny_nu_is_the_hard_margin(n_rows):
    X, y = clusters(n_rows, spacing=5)
    K = oracle.rbf(X, X, GAMMA)
    beta, b, _ = oracle.svc(K, 2.0 * y - 1, float("inf"))
    model = NuSVC(nu=1e-9, gamma=GAMMA).fit(X, y)
    assert_allclose(model.decision_function(X), K @ beta + b, atol=5e-3)


@pytest.mark.parametrize("n_rows", [100, 3000])
def test_nu_so_small_that_w_vanishes(n_rows):
    with pytest.raises(ValueError, match="w = 0"):
        NuSVC(nu=0.05, kernel="linear").fit(*clusters(n_rows, spacing=0.3))


def test_tol_tightens_for_tiny_targets():
    X, y = wave(500)
    plain = SVR(C=2, epsilon=0.1, tol=1e-6).fit(X, y).predict(X)
    tiny = SVR(C=2e-6, epsilon=1e-7).fit(X, 1e-6 * y).predict(X)
    assert_allclose(1e6 * tiny, plain, atol=3e-3)


def test_tol_tightens_for_tiny_nu_and_weights():
    X, _ = wave(500)
    exact = OneClassSVM(nu=0.05, tol=1e-7).fit(X)
    faint = OneClassSVM(nu=0.05).fit(X, sample_weight=np.full(500, 1e-7))
    assert_allclose(1e7 * faint.score_samples(X), exact.score_samples(X), rtol=0.03)


@pytest.mark.parametrize("n_rows", [150, 300, 900])
def test_a_one_class_decision_is_exactly_its_score_less_the_offset(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    model = OneClassSVM().fit(X)
    assert (model.decision_function(X) == model.score_samples(X) - model.offset_).all()
