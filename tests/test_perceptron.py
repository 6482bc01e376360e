"""The perceptron against its textbook form, and its mistake bound."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from widemargin import SVC, Perceptron, kernels
from widemargin.solvers.perceptron.orders import orders_of, rows_in_turn

may_not_separate = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def separable(n_rows, n_columns, margin, seed=0):
    rng = np.random.default_rng(seed)
    X, normal = rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_columns)
    normal /= np.linalg.norm(normal)
    signs = np.resize([1, -1], n_rows)
    X += np.outer(signs * (np.abs(X @ normal) + margin) - X @ normal + 0.5, normal)
    return X, signs


def noisy(n_rows, n_columns=5, n_classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.resize(np.arange(n_classes), n_rows))
    return rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_classes, n_columns))[y], y


def textbook(K, signs, steps, passes):
    """The last and the mean (αy, b), and the mistakes of each pass, for rows in order."""
    theta, held, mistakes = np.zeros(len(signs) + 1), [], []
    while len(mistakes) < passes and 0 not in mistakes:
        mistakes.append(0)
        for row, sign in enumerate(signs):
            if sign * (K[row] @ theta[:-1] + theta[-1]) <= 0:
                theta[[row, -1]] += sign * steps[row]
                mistakes[-1] += 1
            held.append(theta.copy())
    return theta, np.mean(held, axis=0), mistakes


def _weight_checks(_):
    reason = "one large update is not several small ones"
    kinds = "dense", "sparse"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@may_not_separate
@parametrize_with_checks(
    [Perceptron(), Perceptron(kernel="rbf", average=True, max_iter=50)],
    expected_failed_checks=_weight_checks,
)
def test_estimator_check(estimator, check):
    check(estimator)


@may_not_separate
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_each_class_follows_the_textbook(kernel, average):
    X, y = noisy(600)
    X[y == 0] += 9  # this class is done sooner than the others
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = Perceptron(kernel=kernel, gamma=0.3, average=average, shuffle=False, max_iter=6)
    model.set_params(eta0=0.5, class_weight={1: 3}).fit(X, y, weights)
    K = X @ X.T if kernel == "linear" else rbf_kernel(X, gamma=0.3)
    totals = np.zeros(6, int)
    for code, scores in enumerate(model.decision_function(X).T):
        steps = 0.5 * weights * np.where(y == 1, 3, 1)
        last, mean, mistakes = textbook(K, np.where(y == code, 1, -1), steps, 6)
        theta = mean if average else last
        assert_allclose(scores, K @ theta[:-1] + theta[-1], atol=1e-9)
        totals[: len(mistakes)] += mistakes
    assert_array_equal(model.mistakes_, totals)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    n_rows=st.integers(2, 150),
    n_columns=st.integers(1, 12),
    margin=st.floats(0.05, 2),
    seed=st.integers(0, 1000),
)
def test_mistake_bound(n_rows, n_columns, margin, seed):
    X, signs = separable(n_rows, n_columns, margin, seed)
    svm = SVC(kernel="linear", C=float("inf")).fit(X, signs)
    bound = ((X**2).sum(axis=1).max() + 1) * ((svm.coef_**2).sum() + svm.intercept_[0] ** 2)
    model = Perceptron(random_state=seed).fit(X, signs)
    assert model.mistakes_.sum() <= bound * (1 + 1e-9)
    assert model.mistakes_[-1] == 0
    assert model.mistakes_[:-1].all()
    assert_array_equal(model.predict(X), signs)


@may_not_separate
@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    shape=st.tuples(st.integers(4, 600), st.integers(1, 20), st.integers(2, 4)),
    average=st.booleans(),
    fit_intercept=st.booleans(),
    passes=st.sampled_from([3, 21]),
    seed=st.integers(0, 1000),
)
def test_linear_and_kernel_forms_agree(shape, average, fit_intercept, passes, seed):
    X, y = noisy(*shape, seed)
    X = np.round(2 * X)  # whole numbers, so that no rounding can break a tie
    shared = {"average": average, "fit_intercept": fit_intercept, "random_state": seed}
    expected = Perceptron(max_iter=passes, **shared).fit(X, y)
    for kernel, rows in [
        ("linear", sp.csr_array(X)),
        (kernels.Linear() + 0, X),
        (lambda A, B: A @ B.T, X),
        ("precomputed", X @ X.T),
    ]:
        model = Perceptron(kernel=kernel, max_iter=passes, **shared).fit(rows, y)
        assert_array_equal(model.mistakes_, expected.mistakes_)
        assert_allclose(model.decision_function(rows), expected.decision_function(X), atol=1e-8)
    assert_allclose(model.dual_coef_ @ X[model.support_], expected.coef_, atol=1e-9)


@pytest.mark.parametrize("n_rows", [5, 8, 43, 400])
def test_each_pass_has_every_row_in_an_order_of_its_own(n_rows):
    def passes(count, at_once):
        batches = orders_of(n_rows, count, at_once, np.random.default_rng(0))
        return np.array([rows_in_turn(own, t) for own in batches for t in range(len(own.hands))])

    orders = passes(300, 1000)
    assert_array_equal(np.sort(orders), np.tile(np.arange(n_rows), (300, 1)))
    assert (orders[1:] != orders[:-1]).any(axis=1).mean() > 0.97
    assert_array_equal(passes(45, 7), orders[:45])


def test_narrow_margin_is_not_given_up():
    X, signs = np.array([[0.0], [9], [10], [20]]), [0, 0, 1, 1]
    model = Perceptron(shuffle=False).fit(X, signs)
    assert model.mistakes_[:-1].argmin() + 10 * model.n_iter_no_change < model.n_iter_
    assert model.mistakes_[-1] == 0


@may_not_separate
@pytest.mark.parametrize("kernel", ["linear", kernels.Linear() + 0])
def test_it_gives_up_at_the_pass_where_the_updates_have_cancelled(kernel):
    X, y = noisy(40, 1, 2)
    signed = np.c_[X, np.ones(40)] * (2 * y - 1)[:, None]
    theta, path, history = np.zeros(2), 0, []
    while (
        len(history) < 6 or min(history[-5:]) < min(history[:-5]) or np.hypot(*theta) >= path / 400
    ):
        history.append(0)
        for row in signed:
            if row @ theta <= 0:
                theta, path = theta + row, path + np.hypot(*row)
                history[-1] += 1
    assert len(history) < 1000
    assert Perceptron(kernel=kernel, shuffle=False).fit(X, y).mistakes_.tolist() == history


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({}, "no longer fell"),
        ({"tol": None, "max_iter": 70}, "max_iter=70, after 70 passes"),
        ({"time_limit": 1e-9}, "time_limit"),
    ],
)
def test_inseparable_data_warns(params, reason, capsys):
    X, y = noisy(3000, 1, 2)
    with pytest.warns(ConvergenceWarning, match=reason):
        model = Perceptron(verbose=True, **params).fit(X, y)
    assert model.mistakes_.shape == (model.n_iter_,)
    assert model.mistakes_.all()
    assert "Perceptron 100%" in capsys.readouterr().err


def test_separating_at_the_time_limit_is_no_failure():
    assert Perceptron(time_limit=1e-9).fit(*separable(40, 2, 2)).mistakes_[-1] == 0


@may_not_separate
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_batches_make_up_passes(kernel, average, container):
    X, y = noisy(90)
    params = {"kernel": kernel, "gamma": 0.1, "average": average, "shuffle": False}
    whole, online = Perceptron(max_iter=2, **params).fit(X, y), Perceptron(**params)
    for batch in 2 * np.split(np.arange(90), [1, 40]):
        online.partial_fit(container(X[batch]), y[batch], classes=[0, 1, 2])
        online = pickle.loads(pickle.dumps(online))
    assert_allclose(online.decision_function(X), whole.decision_function(X), atol=1e-9)
    assert_array_equal(online.mistakes_.reshape(2, 3).sum(axis=1), whole.mistakes_)
    if kernel == "rbf":
        assert_array_equal(sp.csr_array(online.support_vectors_).toarray(), X[online.support_ % 90])


@may_not_separate
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_only_the_seed_and_the_weighted_rows_matter(kernel):
    X, y = noisy(3000, 300, 6)
    X += 6 * np.random.default_rng(2).normal(size=X.shape)
    kept = np.arange(len(y)) % 7 > 0

    def scores(*data, **params):
        return Perceptron(kernel=kernel, max_iter=2, **params).fit(*data).decision_function(X[:9])

    expected = scores(X[kept], y[kept], n_jobs=1, cache_size=0.001)
    assert_array_equal(scores(X[kept], y[kept], n_jobs=3), expected)
    assert_allclose(scores(X, y, kept), expected, atol=1e-9)
    assert not np.allclose(scores(X[kept], y[kept], random_state=1), expected)


@may_not_separate
def test_balanced_weights_leave_gamma_alone():
    X, y = noisy(80)
    y = y == 2
    X[y] *= 3
    model = Perceptron(kernel="rbf", class_weight="balanced", max_iter=3)
    expected = model.fit(X, y).decision_function(X)
    model.set_params(gamma=1 / (X.shape[1] * X.var()))
    assert_allclose(model.fit(X, y).decision_function(X), expected)


def test_kernel_on_strings():
    def shared_letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A])

    words, y = ["tea", "eat", "ten", "moor", "room", "mop"], [0, 0, 0, 1, 1, 1]
    model = Perceptron(kernel=shared_letters).fit(words, y).partial_fit(["ate", "prom"], [0, 1])
    assert model.predict(words).tolist() == y


def test_bad_batches_are_named_and_change_nothing():
    X, y = noisy(30)
    with pytest.raises(ValueError, match="classes must be passed"):
        Perceptron().partial_fit(X, y)
    with pytest.raises(ValueError, match="balanced"):
        Perceptron(class_weight="balanced").partial_fit(X, y, [0, 1, 2])
    model = Perceptron().partial_fit(X, y, [0, 1, 2])
    before = model.coef_.copy()
    for arguments, cause in [
        ((X, y + 1), r"not among the classes: \[3\]"),
        ((X, y, [0, 1]), "differs"),
        ((X[:, :2], y), "features"),
        ((X * 1e300, y, None, np.full(30, 1e60)), "overflow"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(*arguments)
    with pytest.raises(ValueError, match="average cannot change"):
        model.set_params(average=True).partial_fit(X, y)
    assert_array_equal(model.coef_, before)
