"""How LinearSVC and LinearSVR behave towards their callers."""

import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from linear_oracle import MODELS, Definition, blobs, data_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

from widemargin import SVC, LinearSVC, LinearSVR, c_from_lambda, l1_min_c
from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.monitor import Monitor

each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@parametrize_with_checks([LinearSVC(), MODELS["hinge"], MODELS["l1"], MODELS["joint"], LinearSVR()])
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "model", [*MODELS.values(), SVC(kernel="linear")], ids=[*MODELS, "linear kernel"]
)
def test_threads_change_no_bit(model):
    X, y = data_for(model, 0, 25_000, 60)

    def fit(n_jobs):
        return clone(model).set_params(n_jobs=n_jobs).fit(X, y).coef_

    with threadpool_limits(1):
        alone = fit(1)
    with ThreadPoolExecutor(2) as pool:
        for coef in pool.map(fit, [None, 3]):
            assert_array_equal(coef, alone)


def test_blas_gets_its_threads_back():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2):
        before = counts()
        with single_threaded_blas():
            LinearSVC().fit(*blobs(0, 20))
            assert counts() <= {1}
        assert counts() == before


def test_dual_and_seed_change_no_bit():
    X, y = blobs(1, 500, 400)
    first = LinearSVC(loss="hinge", dual=True, random_state=0).fit(X, y)
    assert_array_equal(LinearSVC(loss="hinge", dual=False).fit(X, y).coef_, first.coef_)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_a_row_is_predicted_alike_in_any_batch(convert):
    X, y = blobs(2, 150, 19, n_classes=3)
    model = LinearSVC().fit(X, y)
    singly = [model.decision_function(convert(row[None]))[0] for row in X]
    assert_array_equal(singly, model.decision_function(convert(X)))


@each_model
@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"time_limit": 1e-9}], ids=str)
def test_limits_warn_and_leave_an_honest_certificate(model, limit):
    # Under L1, one round of coordinate descent is enough for fewer rows.
    X, y = data_for(model, 3, 6000 if model is MODELS["l1"] else 600)
    model = clone(model).set_params(C=1e6, tol=1e-9)
    optimum = model.fit(X, y).certificate_.primal
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        certificate = model.set_params(**limit).fit(X, y).certificate_
    assert not certificate.converged
    assert model.n_iter_ == 1
    assert certificate.dual <= optimum <= certificate.primal
    assert_allclose(Definition(model, X, y).objective_of(model), certificate.primal)


@each_model
def test_no_rounds_leave_the_model_at_zero(model):
    X, y = data_for(model, 3, 60)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = clone(model).set_params(max_iter=0).fit(X, y)
    assert model.n_iter_ == 0
    assert_array_equal(model.coef_, 0)
    assert_allclose(Definition(model, X, y).objective_of(model), model.certificate_.primal)


@pytest.mark.parametrize("order", "CF")
def test_prediction_does_not_convert_all_rows_at_once(order):
    X = np.random.default_rng(0).integers(0, 256, (60_000, 300), np.uint8).copy(order)
    model = LinearSVC(n_jobs=2).fit(X[:50], np.arange(50) % 2)
    expected = model.decision_function(X[::100].astype(float))
    tracemalloc.start()
    decisions = model.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert_array_equal(decisions[::100], expected)


def test_unreachable_tolerance_ends_with_a_warning():
    X, y = blobs(4, 600)
    with pytest.warns(ConvergenceWarning, match="limit of float64"):
        model = LinearSVC(loss="hinge", tol=1e-300, max_iter=-1).fit(X, y)
    assert model.certificate_.duality_gap < 1e-12


def test_ctrl_c_keeps_the_last_fit(monkeypatch):
    model = LinearSVC(loss="hinge").fit(*blobs(5, 50))
    before = model.coef_

    def interrupt(*_, **__):
        if threading.current_thread() is threading.main_thread():
            signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(Monitor, "report", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*blobs(5, 500, 9))
    assert model.coef_ is before
    assert model.n_features_in_ == 4


def test_progress_goes_to_standard_error(capsys):
    LinearSVC(verbose=1).fit(*blobs(6, 90, n_classes=3))
    out, err = capsys.readouterr()
    assert not out
    assert "LinearSVC 100%" in err
    assert "3/3 problems" in err


def test_attributes_follow_scikit_learn():
    X, y = blobs(7, 60, n_classes=3)
    labels = np.array(["c", "a", "b"])[y]
    model = LinearSVC(penalty="l1").fit(X, labels)
    assert (model.coef_.shape, model.intercept_.shape) == ((3, 4), (3,))
    assert model.classes_.tolist() == ["a", "b", "c"]
    expected = X @ model.coef_.T + model.intercept_
    assert sp.issparse(model.sparsify().coef_)
    assert_allclose(pickle.loads(pickle.dumps(model)).decision_function(X), expected)
    assert isinstance(model.densify().coef_, np.ndarray)
    assert LinearSVC(fit_intercept=False).fit(X, y).intercept_ == 0.0
    regressor = LinearSVR().fit(X, y)
    assert (regressor.coef_.shape, regressor.intercept_.shape) == ((4,), (1,))
    with pytest.raises(NotFittedError):
        LinearSVC().sparsify()


def test_predictions_follow_coefficients_set_by_hand():
    X, y = blobs(8, 30)
    model = LinearSVR().fit(X, y)
    model.coef_, model.intercept_ = np.arange(4), 2
    assert_allclose(model.predict(X), X @ np.arange(4) + 2)
    model.coef_ = np.ones(3)
    with pytest.raises(ValueError, match="coef_ has shape"):
        model.predict(X)


@each_model
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_rows_of_zeros(model, convert):
    _, y = data_for(model, 9, 450)
    model = clone(model).fit(convert(np.zeros((450, 3))), y)
    assert model.certificate_.converged
    assert not model.coef_.any()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearSVC(penalty="l1", loss="hinge"), "penalty='l1' and loss='hinge'"),
        (LinearSVC(C=np.inf), "'C' parameter"),
        (LinearSVC(C=1e200), "C times each row's weight"),
        (LinearSVC(loss="log"), "'loss' parameter"),
        (LinearSVC(intercept_scaling=0), "'intercept_scaling' parameter"),
        (LinearSVR(epsilon=-1), "'epsilon' parameter"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*blobs(10, 20))


@pytest.mark.parametrize("scaling", [1, np.inf])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "too large")]
)
def test_bad_values_are_named(value, message, scaling):
    X, y = blobs(11, 20)
    X[0, 1] = value
    for rows in X, sp.csr_array(X):
        with pytest.raises(ValueError, match=message):
            LinearSVC(intercept_scaling=scaling).fit(rows, y)


def test_helpers_refuse_what_has_no_answer():
    with pytest.raises(ValueError, match="'lam' parameter"):
        c_from_lambda(0, 10)
    with pytest.raises(ValueError, match="Ill-posed"):
        l1_min_c([[0, 0], [0, 0]], [0, 1])
