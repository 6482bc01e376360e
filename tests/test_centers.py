"""Fits with n_centers, against scikit-learn's solvers on explicit Nyström features."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from widemargin import SVC, SVR, KernelRidge, NuSVR, OneClassSVM, checks, kernels
from widemargin.runtime import monitor
from widemargin.solvers.linear import pilot
from widemargin.storage import load, save

GAMMA = 0.4
MODELS = [
    SVC(gamma=GAMMA, n_centers=30),
    SVR(gamma=GAMMA, n_centers=30),
    OneClassSVM(gamma=GAMMA, nu=0.2, n_centers=30),
    KernelRidge(kernel="rbf", gamma=GAMMA, n_centers=30, fit_intercept=True),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def sample(n_rows=3000, seed=0):
    """More rows than a working set holds, with a noisy real target and weights."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 4))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.4 * generator.normal(size=n_rows)
    return X, y, generator.integers(1, 4, n_rows).astype(float)


def targets_for(model, y):
    return y > 0.5 if isinstance(model, SVC) else y


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def nystrom(X, centers):
    values, vectors = np.linalg.eigh(rbf_kernel(centers, gamma=GAMMA))
    return rbf_kernel(X, centers, gamma=GAMMA) @ vectors / np.sqrt(values)


def penalty(model):
    a = model.dual_coef_[0]
    return a @ rbf_kernel(model.support_vectors_, gamma=GAMMA) @ a / 2


def assert_optimal(model, objective, reference):
    """The certificate's primal is the model's objective, and its bounds hold the optimum."""
    certificate = model.certificate_
    assert certificate.converged
    assert certificate.n_centers == model.n_centers
    assert certificate.duality_gap <= model.tol / 10
    if isinstance(model, OneClassSVM):  # its primal is a bound, as the offset is moved afterwards
        assert certificate.dual <= objective <= certificate.primal + 1e-7 * abs(reference)
    else:
        assert objective == pytest.approx(certificate.primal, rel=1e-9)
    assert certificate.dual <= reference + 1e-9 * abs(reference)
    assert certificate.primal <= reference + model.tol / 10 * abs(reference)


@pytest.mark.parametrize("n_rows", [300, 3000])
def test_classifier_reaches_the_reduced_optimum(n_rows):
    X, y, weights = sample(n_rows)
    signs = np.where(y > 0.5, 1, -1)
    model = SVC(C=2, gamma=GAMMA, n_centers=30).fit(X, signs, weights)
    features = nystrom(X, model.support_vectors_)
    peer = svm.SVC(C=2, kernel="linear", tol=1e-6).fit(features, signs, weights)

    def loss(decisions):
        return 2 * weights @ np.maximum(0, 1 - signs * decisions)

    reference = (peer.coef_**2).sum() / 2 + loss(peer.decision_function(features))
    assert_optimal(model, penalty(model) + loss(model.decision_function(X)), reference)
    assert np.array_equal(model.support_vectors_, X[model.support_])
    assert model.margin_ == pytest.approx((2 * penalty(model)) ** -0.5)
    assert np.allclose(model.slack_, np.maximum(0, 1 - signs * model.decision_function(X)))


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_regressor_reaches_the_reduced_optimum(epsilon):
    X, y, weights = sample(2500)
    model = SVR(gamma=GAMMA, epsilon=epsilon, n_centers=30).fit(X, y + 100, weights)
    features = nystrom(X, model.support_vectors_)
    peer = svm.SVR(kernel="linear", epsilon=epsilon, tol=1e-6).fit(features, y, weights)

    def loss(predictions):
        return weights @ np.maximum(0, np.abs(predictions - y) - epsilon)

    reference = (peer.coef_**2).sum() / 2 + loss(peer.predict(features))
    assert_optimal(model, penalty(model) + loss(model.predict(X) - 100), reference)


@pytest.mark.parametrize(("n_rows", "nu"), [(300, 0.2), (3000, 0.01), (3000, 0.2), (3000, 0.99)])
def test_one_class_reaches_the_reduced_optimum(n_rows, nu):
    X, _, weights = sample(n_rows)
    model = OneClassSVM(gamma=GAMMA, nu=nu, n_centers=30).fit(X, sample_weight=weights)
    features = nystrom(X, model.support_vectors_)
    peer = svm.OneClassSVM(kernel="linear", nu=nu, tol=1e-7).fit(features, sample_weight=weights)

    def loss(fitted, rows):
        slack = weights @ np.maximum(0, -fitted.decision_function(rows))
        return slack - nu * weights.sum() * fitted.offset_[0]

    reference = (peer.coef_**2).sum() / 2 + loss(peer, features)
    assert_optimal(model, penalty(model) + loss(model, X), reference)
    assert np.average(model.predict(X) < 0, weights=weights) <= nu


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("n_rows", "n_centers"), [(500, 30), (40_000, 400)])
def test_ridge_reaches_the_reduced_optimum(n_rows, n_centers, fit_intercept):
    X, y, weights = sample(n_rows)
    Y, alphas = np.c_[y, X[:, 0] ** 2 + 50, 0 * y], np.array([0.1, 3, 1])
    model = KernelRidge(alphas, kernel="rbf", gamma=GAMMA, fit_intercept=fit_intercept)
    model.set_params(n_centers=n_centers, tol=1e-9).fit(X, Y, weights)
    features = nystrom(X, model.X_fit_)
    peer = Ridge(alphas, fit_intercept=fit_intercept).fit(features, Y, weights)
    assert np.allclose(model.predict(X), peer.predict(features), rtol=0, atol=1e-3)
    assert model.dual_coef_.shape == (n_centers, 3)
    assert model.certificate_.converged
    assert model.certificate_.n_centers == n_centers


@each_model
def test_with_every_row_a_center_it_is_the_exact_fit(model):
    X, y, weights = sample(90)
    y, new = targets_for(model, y), sample(50, seed=1)[0]
    reduced = clone(model).set_params(n_centers=10**6).fit(X, y, weights)
    exact = clone(model).set_params(n_centers=None).fit(X, y, weights)
    assert exact.certificate_.n_centers is None
    assert np.allclose(outputs(reduced, new), outputs(exact, new), atol=1e-6)


@each_model
def test_threads_change_no_bit_and_the_model_can_be_saved(model, tmp_path):
    X, y, _ = sample(50_000)
    one, many = (
        clone(model).set_params(n_jobs=n_jobs).fit(X, targets_for(model, y)) for n_jobs in (1, 3)
    )
    save(many, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.array_equal(outputs(one, X[:99]), outputs(loaded, X[:99]))
    assert one.certificate_ == loaded.certificate_


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from(MODELS), st.integers(0, 1000))
def test_order_storage_and_copies_for_weights_change_nothing(model, seed):
    X, y, weights = sample(1200, seed)
    X[np.abs(X) < 0.7], weights[::7], y = 0, 0, targets_for(model, y)
    copies = np.random.default_rng(seed).permutation(np.arange(1200).repeat(weights.astype(int)))
    model = clone(model).set_params(tol=1e-9)
    weighted = clone(model).fit(X, y, weights)
    repeated = clone(model).fit(sp.csr_array(X[copies]), y[copies])
    assert np.allclose(outputs(weighted, X), outputs(repeated, X), atol=1e-3)


def test_many_classes_with_probabilities(tmp_path):
    X, y = make_blobs(9000, centers=4, cluster_std=2.5, random_state=0)
    names = np.array(list("dcba"))[y]
    settings = {"probability": True, "random_state": 0, "class_weight": {"a": 1.5}}
    model = SVC(n_centers=40, **settings).fit(X[:6000], names[:6000])
    exact = SVC(**settings).fit(X[:6000], names[:6000])
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.dual_coef_.shape == (6, 40)
    assert np.array_equal(names[model.support_], np.repeat(model.classes_, model.n_support_))
    assert np.mean(model.predict(X[6000:]) == exact.predict(X[6000:])) > 0.98
    losses = [log_loss(names[6000:], each.predict_proba(X[6000:])) for each in (model, exact)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_binary_probabilities_follow_the_exact_fit():
    X, y, _ = sample(4000)
    model, exact = (
        SVC(probability=True, random_state=0, n_centers=count).fit(X, y > 1)
        for count in (200, None)
    )
    X, y, _ = sample(4000, seed=1)
    losses = [log_loss(y > 1, each.predict_proba(X)) for each in (model, exact)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_more_rows_on_the_margin_than_a_working_set_holds():
    """With labels that are pure noise, w = 0 and b = −1 put the whole majority on the margin."""
    X = sample(30_000)[0]
    y = np.random.default_rng(1).random(len(X)) < 0.1
    model = SVC(gamma=0.05, n_centers=8).fit(X, y)
    assert model.certificate_.converged
    assert model.certificate_.dual <= 2 * y.sum() <= model.certificate_.primal * (1 + 1e-12)


def test_a_class_of_a_few_rows_is_found():
    X = sample(60_000)[0]
    X[:3] += 8
    y = np.arange(len(X)) < 3
    model = SVC(C=10, n_centers=20).fit(X, y)
    assert model.certificate_.converged
    assert np.array_equal(model.predict(X), y)


@pytest.mark.parametrize(("C", "gamma"), [(1e4, 0.2), (1e7, 0.2), (100, 100)])
def test_a_rare_class_among_crowded_rows_at_a_large_cost(C, gamma):
    generator = np.random.default_rng(0)
    X = generator.standard_t(1.5, size=(30_000, 5)) * 0.01
    X[:12] += generator.normal(0.3, 0.2, size=(12, 5))
    model = SVC(C=C, gamma=gamma, n_centers=60).fit(X, np.arange(len(X)) < 12)
    assert model.certificate_.converged


def test_a_trivial_one_class_model_is_reported():
    with pytest.warns(UserWarning, match="trivial w = 0.*Raise n_centers"):
        OneClassSVM(gamma=1e4, n_centers=5).fit(sample(300)[0])


def test_ridge_with_nearly_dependent_centers_and_hardly_a_penalty():
    X, y, _ = sample(20_000)
    X, y = X[:, :2], np.sin(2 * X[:, 0]) + y / 10
    model = KernelRidge(1e-9, kernel="rbf", gamma=0.05, n_centers=200).fit(X, y)
    values = rbf_kernel(X, model.X_fit_, gamma=0.05)
    penalty = np.linalg.cholesky(rbf_kernel(model.X_fit_, gamma=0.05)).T * 1e-9**0.5
    least = np.linalg.lstsq(np.r_[values, penalty], np.r_[y, 0 * penalty[0]], rcond=0)[1][0]
    assert len(model.X_fit_) == model.certificate_.n_centers < 200
    assert model.certificate_.primal == pytest.approx(least, rel=1e-5)
    assert model.n_iter_ < 10


@pytest.mark.parametrize("kernel", ["linear", "poly", kernels.Gaussian(0.3) + kernels.Linear()])
def test_other_kernels(kernel):
    X, y, _ = sample()
    model = SVC(kernel=kernel, n_centers=30).fit(X, X[:, 0] + 0.2 * y > 0)
    assert model.certificate_.converged
    assert model.score(X, X[:, 0] + 0.2 * y > 0) > 0.9


def test_a_kernel_function_over_objects():
    X, y, _ = sample(600)
    words = [f"row {index}" for index in range(len(X))]
    rows = dict(zip(words, X, strict=True))

    def kernel(left, right):
        return rbf_kernel([rows[word] for word in left], [rows[word] for word in right], GAMMA)

    model = SVR(kernel=kernel, n_centers=600).fit(words, y)
    assert np.allclose(model.predict(words), SVR(gamma=GAMMA).fit(X, y).predict(X), atol=0.02)


def test_the_features_of_a_memory_map_are_never_stored(tmp_path):
    X, y, _ = sample(200_000)
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), SVC(n_centers=200, n_jobs=1)
    clone(model).fit(mapped[:5000], y[:5000] > 0)  # compiles
    tracemalloc.start()
    model.fit(mapped, y > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 200 * 8 / 3


@pytest.mark.parametrize("dtype", ["float16", "bool", "uint32", "uint64", ">f4", ">f8"])
def test_a_memory_map_of_any_real_type_is_not_copied(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_LARGE_INPUT", 0)
    X = np.random.default_rng(0).integers(0, 3, size=(80_000, 50)).astype(dtype)
    y, plain = X[:, 0] > X[:, 1], X.astype(float)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for model in SVC(n_centers=20, n_jobs=1), KernelRidge(kernel="rbf", n_centers=20, n_jobs=1):
        expected = outputs(clone(model).fit(plain, y), plain)
        tracemalloc.start()
        found = outputs(model.fit(mapped, y), mapped)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < plain.nbytes
        assert np.array_equal(found, expected)


def test_large_half_precision_rows_do_not_overflow_the_cosine_kernel(monkeypatch):
    monkeypatch.setattr(checks, "_LARGE_INPUT", 0)
    X, y, _ = sample(300)
    X, model = (1e4 * X).astype(np.float16), KernelRidge(kernel="cosine", n_centers=9)
    assert np.allclose(
        model.fit(X, y).predict(X), model.fit(X.astype(float), y).predict(X.astype(float))
    )


def test_a_start_from_an_exact_sample_leads_to_the_same_optimum(monkeypatch):
    X, y, _ = sample(6000)
    model = SVC(n_centers=200)
    piloted = clone(model).fit(X, y > 0).certificate_
    monkeypatch.setattr(pilot, "_LEAST_CENTERS", 201)
    plain = model.fit(X, y > 0).certificate_
    assert piloted != plain
    assert max(piloted.dual, plain.dual) <= min(piloted.primal, plain.primal)


def test_the_centers_beat_a_uniform_sample():
    X, y, _ = sample(6000)
    y = np.exp(-((X - 0.5) ** 2).sum(axis=1)) + np.sin(2 * X[:, 0])
    model = KernelRidge(1e-3, kernel="rbf", gamma=GAMMA, n_centers=150).fit(X[:5000], y[:5000])
    features = nystrom(X, X[:150])
    peer = Ridge(1e-3, fit_intercept=False).fit(features[:5000], y[:5000])
    assert model.score(X[5000:], y[5000:]) > peer.score(features[5000:], y[5000:])


@pytest.mark.parametrize("model", [SVC(), NuSVR(nu=0.05), KernelRidge(kernel="rbf")], ids=repr)
def test_a_long_exact_fit_says_so_early(model, monkeypatch, capsys):
    X, y, _ = sample(1500)
    monkeypatch.setattr(monitor, "_FIRST_TRIAL", 100)
    quiet = clone(model).set_params(verbose=True).fit(X, y > 0)
    assert "n_centers" not in capsys.readouterr().err
    monkeypatch.setattr(monitor, "_LONG_FIT", 1e-6)
    told = clone(quiet).fit(X, y > 0)
    first, *others = capsys.readouterr().err.splitlines()
    assert "may take roughly" in first
    assert "n_centers" in first
    assert "n_centers" not in "".join(others)
    assert told.certificate_ == quiet.certificate_


def test_a_limit_leaves_a_usable_model():
    X, y, _ = sample(20_000)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = SVC(n_centers=50, max_iter=1).fit(X, y > 0)
    assert not model.certificate_.converged
    assert model.score(X, y > 0) > 0.75


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(n_centers=0), "'n_centers' parameter"),
        (SVR(n_centers=2.5), "'n_centers' parameter"),
        (SVC(n_centers=5, C=np.inf), "C=inf cannot be used with n_centers"),
        (KernelRidge(n_centers=5, kernel="precomputed"), "precomputed"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(8), np.arange(8) % 2)


def test_too_many_centers_are_refused():
    with pytest.raises(ValueError, match="10,000 that are supported"):
        OneClassSVM(n_centers=20_000).fit(sample(20_000)[0])


@parametrize_with_checks([clone(model).set_params(n_centers=100) for model in MODELS])
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "model",
    [SVC(kernel="sigmoid"), SVC(kernel="poly", coef0=-1), KernelRidge(kernel="additive_chi2")],
    ids=str,
)
def test_an_indefinite_kernel_is_refused(model):
    X = np.random.default_rng(0).random((300, 4))
    with pytest.raises(ValueError, match="indefinite"):
        model.set_params(n_centers=50).fit(X, X[:, 0] > 0.5)
