"""LinearSVC and LinearSVR reach their optimum, and say how close they are."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_oracle import MODELS, Definition, blobs, data_for, in_units
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from widemargin import SVC, LinearSVC, LinearSVR, c_from_lambda, l1_min_c
from widemargin.runtime.arrays import to_dense
from widemargin.solvers.linear.lasso_descent import Descent
from widemargin.solvers.linear.problems import Model, Point

INTERCEPTS = {
    "penalised": {"intercept_scaling": 3},
    "free": {"intercept_scaling": np.inf},
    "none": {"fit_intercept": False},
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
each_intercept = pytest.mark.parametrize("intercept", INTERCEPTS.values(), ids=INTERCEPTS)


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_certified(model, X, y):
    """The certificate is of the model that was returned."""
    certificate = model.certificate_
    assert certificate.converged
    assert certificate.duality_gap <= model.tol
    assert_allclose(Definition(model, X, y).objective_of(model), certificate.primal, rtol=1e-7)


@each_model
@each_intercept
@pytest.mark.parametrize("C", [0.01, 100])
def test_small_problems_are_solved_to_the_last_digits(model, intercept, C):
    X, y = data_for(model, 0, 50)
    model = clone(model).set_params(C=C, **intercept).fit(X, y)
    assert_certified(model, X, y)
    assert_allclose(model.certificate_.primal, Definition(model, X, y).optimum(), rtol=1e-8)


@each_model
def test_certificate_brackets_the_optimum(model):
    X, y = data_for(model, 1, 410)
    model = clone(model).set_params(tol=0.02, intercept_scaling=np.inf).fit(X, y)
    optimum = Definition(model, X, y).optimum()
    assert model.certificate_.dual * (1 - 1e-8) <= optimum <= model.certificate_.primal * (1 + 1e-8)


@each_model
@pytest.mark.parametrize("units", ["mixed", "wild", "unix time"])
def test_unscaled_columns(model, units):
    X, y = data_for(model, 2, 60)
    X = in_units(X, units)
    model = clone(model).set_params(C=100).fit(X, y)
    assert_certified(model, X, y)
    assert model.certificate_.primal <= Definition(model, X, y).optimum() * (1 + 1e-7)


@pytest.mark.parametrize("name", ["hinge", "joint"])
def test_rounding_at_the_margin_costs_nothing(name):
    """On separable rows in large units, the whole objective is less than C times rounding."""
    X, y = blobs(14, 200, n_classes=2 + (name == "joint"), gap=9)
    assert_certified(clone(MODELS[name]).set_params(C=1e7).fit(1e5 * X, y), 1e5 * X, y)


@each_model
@pytest.mark.parametrize("n_rows", [60, 11_000])
def test_free_intercept_absorbs_a_far_shift(model, n_rows):
    X, y = data_for(model, 3, n_rows)
    X = np.round(X * 1024) / 1024  # so that the shift is exact
    model = clone(model).set_params(C=10, tol=1e-7, intercept_scaling=np.inf)
    shift = [0, 0, 1.7e9, -1e6]
    near, far = clone(model).fit(X, y), clone(model).fit(X + shift, y)
    assert_allclose(outputs(far, X + shift), outputs(near, X), atol=2e-3)


@each_model
@each_intercept
@pytest.mark.parametrize("shape", [(450, 3500), (120, 3500), (500, 400)], ids=str)
def test_wide_sparse_rows(model, intercept, shape):
    rng = np.random.default_rng(4)
    X = sp.random_array(shape, density=10 / shape[1], format="csr", rng=rng)
    scores = X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0])
    _, example = data_for(model, 0, 6)
    y = scores if example.dtype == float else np.digitize(scores, [0.5, 2][: example.max()])
    assert_certified(clone(model).set_params(**intercept).fit(X, y), X.toarray(), y)


def test_contradictory_wide_rows_at_large_c():
    """Coordinate ascent would creep towards the bounds, so Newton has to take over."""
    rng = np.random.default_rng(5)
    X, y = sp.random_array((450, 4000), density=0.005, format="csr", rng=rng), np.arange(450) % 2
    X, y = sp.vstack([X, X[:5]]), np.r_[y, 1 - y[:5]]
    assert_certified(LinearSVC(loss="hinge", C=1e5).fit(X, y), X.toarray(), y)


@each_model
def test_storage_changes_no_answer(model):
    X, y = data_for(model, 6, 80, n_columns=12)
    X[np.abs(X) < 1.2] = 0
    dense, sparse = clone(model).fit(X, y), clone(model).fit(sp.coo_array(X), y)
    assert_allclose(outputs(sparse, sp.csc_matrix(X)), outputs(dense, X), atol=1e-8)


@each_model
@settings(derandomize=True, max_examples=8, deadline=None)
@given(seed=st.integers(0, 10**6), exponent=st.integers(-2, 3), width=st.integers(3, 40))
def test_weights_are_copies(model, seed, exponent, width):
    X, y = data_for(model, seed, 30, width)
    counts = np.random.default_rng(seed).integers(0, 4, 30)
    counts[np.unique(y, return_index=True)[1][:3]] = 1
    X[counts == 0] = 1e200
    model = clone(model).set_params(C=10.0**exponent)
    weighted = clone(model).fit(X, y, counts)
    repeated = clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(seed=st.integers(0, 10**6), exponent=st.integers(-4, 4), squared=st.booleans())
def test_rotating_and_rescaling_the_rows_moves_w_with_them(seed, exponent, squared):
    X, y = blobs(seed, 40)
    turn, scale = np.linalg.qr(np.random.default_rng(seed).normal(size=(4, 4)))[0], 10.0**exponent
    options = {"loss": "squared_hinge" if squared else "hinge", "intercept_scaling": np.inf}
    plain = LinearSVC(**options).fit(X, y)
    moved = LinearSVC(C=scale**-2, **options).fit(scale * X @ turn, y)
    assert_allclose(scale * moved.coef_, plain.coef_ @ turn, atol=1e-8)


def test_squared_regression_is_ridge_regression():
    X, y = data_for(MODELS["absolute"], 7, 12_000, 9)
    model = LinearSVR(loss="squared_epsilon_insensitive", C=1e-3, fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, np.linalg.solve(X.T @ X + 500 * np.eye(9), X.T @ y), rtol=1e-9)


def test_tube_that_holds_every_target_gives_a_flat_model():
    X, y = data_for(MODELS["absolute"], 8, 500)
    model = LinearSVR(epsilon=1e3).fit(X, y)
    assert model.certificate_.converged
    assert_array_equal(model.predict(X), 0)


def test_one_against_the_rest_weights_only_the_one():
    X, y = blobs(9, 90, n_classes=3)
    model = LinearSVC(class_weight={0: 5, 1: 0.5}).fit(X, y)
    for label, weight in enumerate([5, 0.5, 1]):
        alone = LinearSVC().fit(X, y == label, np.where(y == label, weight, 1))
        assert_allclose(model.coef_[label], alone.coef_[0], atol=1e-9)


def test_joint_fit_of_two_classes_is_the_hinge_at_twice_the_cost():
    X, y = blobs(10, 60)
    joint, hinge = LinearSVC(multi_class="crammer_singer"), LinearSVC(loss="hinge", C=2)
    assert_allclose(outputs(joint.fit(X, y), X), outputs(hinge.fit(X, y), X), atol=1e-8)


def test_loss_form():
    X, y = blobs(11, 70)
    lam, C = 0.03, c_from_lambda(0.03, 70)
    linear = LinearSVC(loss="hinge", C=C, intercept_scaling=np.inf)
    problem = Definition(linear, X, y)
    problem.ridge, problem.costs = 2 * lam * problem.ridge, np.full(70, 1 / 70)
    for model in linear.fit(X, y), SVC(kernel="linear", C=C).fit(X, y):
        slack = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
        assert_allclose(slack.mean() + lam * (model.coef_**2).sum(), problem.optimum(), rtol=1e-8)


@each_intercept
@pytest.mark.parametrize("n_classes", [2, 3])
def test_l1_min_c_is_where_the_first_weight_appears(intercept, n_classes):
    X, y = blobs(12, 61, n_classes=n_classes)
    least = l1_min_c(sp.csr_array(X), y, **intercept)
    assert l1_min_c(X, y, loss="log", **intercept) == pytest.approx(4 * least)
    for factor, count in (0.999, 0), (1.001, 1):
        model = LinearSVC(penalty="l1", C=factor * least, **intercept).fit(X, y)
        penalised = np.count_nonzero(model.intercept_) * (model.intercept_scaling < np.inf)
        assert min(np.count_nonzero(model.coef_) + penalised, 1) == count


def test_l1_zeros_are_exact_and_are_the_right_ones():
    X, y = blobs(13, 300, n_columns=400, gap=2)
    model = LinearSVC(penalty="l1", C=0.03, fit_intercept=False).fit(X, y)
    w, signs = model.coef_[0], 2 * y - 1
    pull = 2 * model.C * X.T @ (signs * np.maximum(0, 1 - signs * (X @ w)))
    assert 2 <= np.count_nonzero(w) < 100
    assert_allclose(pull[w != 0], np.sign(w[w != 0]), atol=1e-8)
    assert np.abs(pull[w == 0]).max() <= 1


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("slack", [0, 1])
def test_free_intercept_finds_the_flat_tube_that_holds_every_target(loss, slack):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(700, 6)), rng.exponential(size=700)
    model = LinearSVR(epsilon=np.ptp(y) / 2 + slack, intercept_scaling=np.inf, loss=loss).fit(X, y)
    assert model.certificate_.primal == model.certificate_.duality_gap == 0
    assert_array_equal(model.coef_, 0)
    assert_allclose(model.intercept_, (y.min() + y.max()) / 2)


@each_model
@pytest.mark.parametrize("scaling", [1e5, 1e15, 1e300])
def test_huge_intercept_scaling_is_nearly_a_free_intercept(model, scaling):
    X, y = data_for(model, 15, 60)
    free = clone(model).set_params(intercept_scaling=np.inf).fit(X + 1, y)
    model = clone(model).set_params(intercept_scaling=scaling).fit(X + 1, y)
    assert model.certificate_.converged
    optimum = Definition(free, X + 1, y).optimum()
    assert_allclose(model.certificate_.dual, optimum, rtol=1e-8 + 10 / scaling)


def test_columns_far_from_zero_at_large_c():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 140))
    y = X[:, 0] + 0.5 * rng.normal(size=300) > 0
    X += 10 ** rng.uniform(0, 4, 140)
    model = LinearSVC(loss="hinge", C=1e4).fit(X, y)
    assert_certified(model, X, y)
    optimum = Definition(model, X @ np.linalg.svd(X)[2].T, y).optimum()
    assert_allclose(model.certificate_.primal, optimum, rtol=model.tol)


@each_model
@each_intercept
@pytest.mark.parametrize("width", [90, 800])
def test_few_wide_rows_are_solved_to_the_last_digits(model, intercept, width):
    """Some rows repeat, so neither their products nor the free ones' have full rank."""
    X, y = data_for(model, 18, 24)
    X = np.c_[X, np.random.default_rng(18).normal(0.3, 1, (24, width))]
    X, y = np.r_[X, X[:4]], np.r_[y, y[:2], y[5:7]]
    model = clone(model).set_params(C=0.3, **intercept)
    for rows in (X, sp.csr_array(X * (X > 1))):
        assert_certified(model.fit(rows, y), to_dense(rows), y)
        assert model.certificate_.duality_gap < 1e-8
        if width < 100:
            optimum = Definition(model, to_dense(rows), y).optimum()
            assert_allclose(model.certificate_.primal, optimum, rtol=1e-7)


@each_intercept
def test_joint_fit_of_two_classes(intercept):
    X, y = blobs(19, 50)
    model = LinearSVC(multi_class="crammer_singer", C=3, **intercept).fit(X, y)
    twin = LinearSVC(loss="hinge", C=6, **intercept)
    assert_allclose(2 * model.certificate_.primal, Definition(twin, X, y).optimum(), rtol=1e-8)
    assert_allclose(model.decision_function(X), twin.fit(X, y).decision_function(X))


@pytest.mark.parametrize("n_rows", [100, 5000])
def test_l1_on_nearly_equal_columns_of_unix_times(n_rows):
    """Any w that tells the classes apart is all but (−v, v), so the waits cost 2|v|."""
    rng = np.random.default_rng(0)
    starts, waits = 1.7e9 + 3e7 * rng.random(n_rows), rng.exponential(size=n_rows)
    model = LinearSVC("l1").fit(np.c_[starts, starts + 10 * waits], waits > 1)
    assert model.certificate_.converged
    apart = LinearSVC("l1").fit(np.c_[starts, 5 * waits], waits > 1)
    assert_allclose(model.certificate_.primal, apart.certificate_.primal, rtol=2e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_nearly_equal_columns_of_unix_times(loss):
    rng = np.random.default_rng(0)
    starts, waits = 1.7e9 + 3e7 * rng.random(500), rng.exponential(size=500)
    X, y = np.c_[starts, starts + 10 * waits], waits > 1
    model = LinearSVC(loss=loss).fit(X, y)
    assert model.certificate_.converged
    assert model.score(X, y) > 0.99
    turned = np.c_[X[:, 0] + X[:, 1], X[:, 1] - X[:, 0]] / np.sqrt(2)
    assert_allclose(model.certificate_.primal, Definition(model, turned, y).optimum(), rtol=1e-4)


def test_joint_fit_of_wide_ill_conditioned_rows():
    """Classes × columns is too many for a factor. The same rows in their own span are not."""
    rng = np.random.default_rng(16)
    narrow, y = rng.normal(size=(60, 12)) * np.logspace(2, -2, 12), np.arange(60) % 4
    X = narrow @ np.linalg.qr(rng.normal(size=(1600, 12)))[0].T
    model = LinearSVC(multi_class="crammer_singer", C=10, max_iter=40).fit(X, y)
    assert_certified(model, X, y)
    assert_allclose(model.certificate_.primal, Definition(model, narrow, y).optimum(), rtol=1e-6)


@each_model
def test_empty_columns_cost_only_their_place_in_coef(model):
    X, y = data_for(model, 17, 40)
    columns = np.array([0, 5, 70_000, 2**20 - 2])
    wide = sp.csr_array((X.ravel(), np.tile(columns, 40), 4 * np.arange(41)), (40, 2**20))
    expected = clone(model).fit(X, y).coef_
    tracemalloc.start()
    coef = clone(model).fit(wide, y).coef_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * coef.nbytes
    assert_allclose(coef[..., columns], expected, atol=1e-8)
    assert np.count_nonzero(coef) == np.count_nonzero(expected)


@pytest.mark.parametrize("model", [LinearSVC(loss="hinge"), LinearSVR(epsilon=0.1)], ids=str)
@pytest.mark.parametrize("seed", [1, 2, 3, 9, 11, 13, 143])
def test_few_distant_rows_with_weights_over_ten_decades_converge(model, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(150, 70))[random.integers(0, 50, 150)] + 100
    model = clone(model).set_params(C=100, max_iter=400)
    model.fit(X, np.arange(150) % 2, 10 ** random.uniform(-5, 5, 150))
    assert model.certificate_.duality_gap <= model.tol


def test_l1_does_not_crawl_on_a_stiff_pair_of_rows():
    model = LinearSVC(penalty="l1", C=1e4, max_iter=10).fit(
        [[29.5], [-2492.3]], [0, 1], [1e3, 0.167]
    )
    assert model.certificate_.converged


@pytest.mark.parametrize("model", [LinearSVC(loss="hinge", C=0.01), LinearSVC(C=0.01)], ids=str)
def test_an_intercept_that_does_most_of_the_work_costs_no_rounds(model):
    X = normalize(sp.random_array((400, 5000), density=0.003, rng=0, format="csr"))
    assert model.fit(X, np.arange(400) % 8 == 0).n_iter_ == 1


def test_l1_does_not_crawl_among_dependent_columns():
    random = np.random.default_rng(0)
    X = np.eye(8)[random.integers(8, size=(400, 14))].reshape(400, -1)  # each eight sum to 1
    y = X @ random.normal(size=112) + 2 * random.normal(size=400) > 0
    assert LinearSVC(penalty="l1", C=100, max_iter=8).fit(X, y).certificate_.converged


@pytest.mark.parametrize("seed", [1, 2, 6])
def test_far_more_free_rows_than_columns_do_not_derail_a_leap(seed):
    random = np.random.default_rng(seed)
    X = sp.random_array((2300, 12), density=0.2, rng=random, format="csr")
    y = 1e-3 * random.normal(size=2300) * (random.random(2300) < 0.5)  # half lie on w = 0
    model = LinearSVR(C=1e-4, epsilon=5e-7, intercept_scaling=np.inf).fit(X, y)
    definition = Definition(model, X.toarray(), y)
    assert model.certificate_.primal == pytest.approx(definition.objective_of(model), rel=1e-9)
    assert model.certificate_.dual <= definition.objective(np.zeros(13))
    assert model.certificate_.converged


@pytest.mark.parametrize("name", ["hinge", "joint", "l1"])
def test_a_search_that_ends_in_nan_leaves_a_finite_model_and_a_warning(name, monkeypatch):
    def spoil(model, linear, theta, beta):
        point = point_at(model, linear, theta, beta)
        return Point(*(each * np.nan for each in point)) if theta.any() else point

    point_at = Model.point_at
    monkeypatch.setattr(Model, "point_at", spoil)
    monkeypatch.setattr(Descent, "round", lambda _, point, level: point.theta * np.nan)
    X, y = data_for(MODELS[name], 0, 100, 300)
    with pytest.warns(ConvergenceWarning):
        model = clone(MODELS[name]).fit(X, y)
    assert np.isfinite(model.coef_).all()
    assert model.certificate_.dual <= model.certificate_.primal < np.inf
