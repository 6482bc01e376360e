"""The compiled routes for small problems, against the general solver and closed forms."""

import itertools
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from audit import audit
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from random_problems import Problem
from scipy.special import expit
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.estimators.training import Training
from widemargin.kernels import Gaussian, Linear
from widemargin.rows.distinct import distinct_rows
from widemargin.solvers.coupling import LEAST_PROBABILITY, class_probabilities
from widemargin.solvers.dual import small_pairs
from widemargin.solvers.dual.problems import fill
from widemargin.solvers.dual.seeds import empty_to
from widemargin.solvers.outcome import certify

seeded = settings(max_examples=40, deadline=None, derandomize=True)


def by_both_routes(model, *data):
    """As fitted by default, and by the general solver, since no quick answer is good enough."""
    with (
        mock.patch("widemargin.solvers.dual.solve._solve_at_once", return_value=(None, 0, None)),
        mock.patch("widemargin.solvers.dual.small_pairs._solve_class", return_value=(0, 0.0)),
    ):
        general = clone(model).fit(*data)
    return model.fit(*data), general


def classes(sizes, seed=0, spread=1):
    rng, y = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return spread * rng.normal(size=(len(sizes), 6))[y] + rng.normal(size=(len(y), 6)), y


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_nu_pairs_of_any_size_are_libsvms(kernel):
    X, y = classes([30, 150, 40, 25, 120], seed=1, spread=2)
    options = {"nu": 0.25, "kernel": kernel, "decision_function_shape": "ovo"}
    model, reference = NuSVC(tol=1e-8, **options).fit(X, y), svm.NuSVC(tol=1e-9, **options)
    assert model.certificate_.converged
    assert_allclose(model.decision_function(X), reference.fit(X, y).decision_function(X), atol=2e-3)


@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel=Gaussian(0.1)),
        SVC(kernel=Gaussian(0.01), C=1e4),  # the gap is still open at a violation of tol
        SVC(kernel=Gaussian(0.1) + Linear(), tol=1e-7),
        NuSVC(kernel=Gaussian(0.1), nu=0.02),  # its margin is far below 1
        NuSVC(kernel=Gaussian(0.1), nu=0.02, probability=True, random_state=0),
    ],
    ids=repr,
)
def test_pairs_of_a_few_hundred_rows_meet_their_tolerance(model, monkeypatch):
    monkeypatch.setattr(small_pairs, "_TILES_AT_ONCE", 150_000)
    monkeypatch.setattr(small_pairs, "_WITHIN_AT_ONCE", 130_000)
    X, y = classes([130, 9, 420, 75, 290, 203], spread=1.5)
    model = clone(model).set_params(decision_function_shape="ovo")
    problem = Problem(model, X, y, np.ones(len(y)), model.kernel, X)
    with mock.patch.object(Training, "run", autospec=True, side_effect=Training.run) as run:
        audit(problem.fit(), problem)
    assert model.certificate_.converged
    assert 420 + 290 in run.call_args.args[-1]  # is left to the general solver
    assert len(run.call_args.args[-1]) < 8
    alone = clone(model).set_params(n_jobs=1).fit(X, y)
    assert_array_equal(alone.dual_coef_, model.dual_coef_)


def test_the_matrices_of_all_classes_are_never_held_together(monkeypatch):
    monkeypatch.setattr(small_pairs, "_WITHIN_AT_ONCE", 200_000)
    monkeypatch.setattr(small_pairs, "_TILES_AT_ONCE", 1)
    X, y = classes([300] * 48, spread=4)
    SVC().fit(X[:900], y[:900])
    tracemalloc.start()
    SVC(n_jobs=1).fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 48 * 300**2 * 8 * 0.6


def test_a_small_pair_whose_w_vanishes_is_refused():
    X = np.tile(np.random.default_rng(0).normal(size=(10, 2)), (3, 1))
    X[20:] += 5
    with pytest.raises(ValueError, match="too small for classes 0 and 1"):
        NuSVC().fit(X, np.repeat([0, 1, 2], 10))


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("sizes", [[12, 20, 9, 15], [3, 4, 3]])
def test_small_pairs_are_calibrated_as_large_ones_are(kind, sizes):
    X, y = classes(sizes)
    weights = np.random.default_rng(0).uniform(0.8, 1.2, len(y))
    quick, general = by_both_routes(kind(probability=True, random_state=0), X, y, weights)
    assert_allclose(quick.decision_function(X), general.decision_function(X), atol=1e-9)
    assert_allclose(quick.predict_proba(X), general.predict_proba(X), atol=0.01)


def test_the_certificate_of_many_pairs_is_that_of_one_of_them():
    X, y = classes([10] * 6)
    duals = [
        SVC(gamma=0.2).fit(X[np.isin(y, pair)], y[np.isin(y, pair)]).certificate_.dual
        for pair in itertools.combinations(range(6), 2)
    ]
    certificate = SVC(gamma=0.2).fit(X, y).certificate_
    assert np.isclose(duals, certificate.dual, rtol=1e-12).any()
    assert certificate.duality_gap < 1e-12


@seeded
@given(st.sampled_from([SVC, NuSVC, SVR, NuSVR, OneClassSVM]), st.integers(4, 50), st.integers(0))
def test_one_call_reaches_the_general_solvers_optimum(kind, size, seed):
    X, y = classes([size, size], seed)
    quick, general = (model.certificate_ for model in by_both_routes(kind(), X, y))
    assert_allclose(quick.dual, general.dual, rtol=1e-10)
    assert quick.kkt_violation < 1e-11


@seeded
@given(st.integers(1, 3000), st.floats(0, 1), st.integers(0))
def test_a_fill_adds_up_with_one_amount_off_its_bounds(count, share, seed):
    capacities = np.random.default_rng(seed).lognormal(0, 3, count)
    amounts = fill(capacities, share * capacities.sum())
    assert_allclose(amounts.sum(), share * capacities.sum(), rtol=1e-13)
    assert ((amounts >= 0) & (amounts <= capacities)).all()
    assert np.count_nonzero((amounts > 0) & (amounts < capacities)) <= 1


@pytest.mark.parametrize("count", [1000, 1001, 2310, 4096])
def test_a_fill_is_spread_evenly(count):
    tenths = np.array_split(fill(np.ones(count), count / 4), 10)
    assert_allclose([tenth.mean() for tenth in tenths], 0.25, atol=0.05)


def test_a_seed_that_is_off_by_rounding_stays_on_its_bounds():
    beta = np.array([0.1, 0.2, -0.3])
    empty_to(0.0, beta)
    assert_array_equal(beta, [0.1, 0.2, -0.3])
    empty_to(-0.15, beta)
    assert_allclose(beta, [0, 0.15, -0.3])


@seeded
@given(st.integers(3, 70), st.sampled_from([0.1, 3, 30, 1e4]), st.integers(0))
def test_coupling_solves_its_equations_for_inconsistent_odds(count, scale, seed):
    first, second = np.triu_indices(count, 1)
    logits = scale * np.random.default_rng(seed).normal(size=(len(first), 2))
    logits[first == 0, 1] = scale  # one class wins every pair
    for odds, found in zip(logits.T, class_probabilities(logits, count), strict=True):
        wins = np.zeros((count, count))
        wins[first, second] = expit(odds).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        wins[second, first] = 1 - wins[first, second]
        form, ones = np.diag((wins**2).sum(axis=0)) - wins * wins.T, np.ones((count, 1))
        bordered = np.block([[form, ones], [ones.T, np.zeros((1, 1))]])
        assert_allclose(found, np.linalg.solve(bordered, np.eye(count + 1)[-1])[:-1], atol=1e-13)


def test_sparse_rows_whose_fingerprints_collide_stay_distinct():
    X = sp.csr_array(
        [[1.0, 2, 0], [1, 2, 0], [1, 0, 2], [1, 0, 3], [1, 0, 0], [0, 0, 0], [0, 0, 0]]
    )
    distinct = distinct_rows(X, np.zeros(7), np.ones(7), fingerprints=np.zeros(7))
    assert_array_equal(distinct.owners, [0, 0, 1, 2, 3, 4, 4])


def test_one_pair_far_from_the_origin_takes_the_others_to_the_feature_map():
    X, y = classes([15] * 4)
    X = X[:, :2] + 1e5 * (y[:, None] > 1)
    options = {
        "kernel": "poly",
        "degree": 2,
        "gamma": 1,
        "C": 100,
        "decision_function_shape": "ovo",
    }
    model = SVC(**options).fit(X, y)
    near = SVC(**options).fit(X[y < 2], y[y < 2])
    assert model._expansion.is_lifted
    assert_allclose(
        model.decision_function(X[y < 2])[:, 0], -near.decision_function(X[y < 2]), atol=1e-3
    )


def test_many_small_classes_under_a_supplied_kernel():
    X, y = classes([8] * 12)
    expected = SVC(kernel="linear").fit(X, y).decision_function(X)
    assert_allclose(SVC(kernel="precomputed").fit(X @ X.T, y).decision_function(X @ X.T), expected)
    model = SVC(kernel=lambda A, B: np.einsum("id,jd->ij", A, B)).fit(X, y)
    assert_allclose(model.decision_function(X), expected)
    assert_array_equal(model.decision_function(X[:2]), model.decision_function(X)[:2])
    with pytest.raises(ValueError, match="not symmetric"):
        SVC(kernel="precomputed").fit(X @ X.T + (y[:, None] > y), y)


def test_a_search_over_many_small_classes_scores_as_scikit_learns():
    X, y = classes([10] * 16, spread=2)
    search = SVCCV(Cs=[1, 10], gammas=[0.1]).fit(X, y)
    reference = GridSearchCV(svm.SVC(gamma=0.1, tol=1e-9), {"C": [1, 10]}).fit(X, y)
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (search, reference)))


@pytest.mark.parametrize("numbers", [(np.nan, 1, 0), (0, np.nan, 0), (0, 1, np.nan)])
def test_nan_is_never_certified(numbers):
    assert not certify(True, *numbers).converged


@pytest.mark.parametrize("sizes", [[150, 150], [150, 150, 150]])
def test_a_hard_tile_keeps_to_its_step_limit(sizes):
    X, y = classes(sizes, spread=0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(C=1e6, max_iter=10).fit(X, y)
    assert_array_equal(model.n_iter_, 10)


def test_runs_of_uneven_classes_stay_near_their_limit():
    sides = [690] * 60 + [3] * 1000
    runs = list(small_pairs._runs(list(range(len(sides))), sides, 2**21))
    assert [item for run in runs for item in run] == list(range(len(sides)))
    assert max(sum(sides[item] ** 2 for item in run) for run in runs) < 2**21 + 690**2


@pytest.mark.parametrize(("shape", "decades"), [((350, 300), 2), ((200, 200), 0)])
@pytest.mark.parametrize("seed", range(3))
def test_newton_steps_keep_the_sums_of_a_singular_problem(shape, decades, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) * 10 ** rng.uniform(-decades, decades, shape[1])
    y = np.sin(X[:, 0]) + 0.2 * rng.normal(size=len(X))
    coefficients = NuSVR(kernel="linear", nu=0.3).fit(X, y).dual_coef_
    assert abs(coefficients.sum()) <= 1e-11 * np.abs(coefficients).sum()
