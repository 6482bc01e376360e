"""Every cell scores as it does in GridSearchCV, and the automatic search finds a good one."""

import time
import tracemalloc
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, svm
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFECV, SelectKBest
from sklearn.kernel_ridge import KernelRidge as PlainRidge
from sklearn.linear_model import LinearRegression
from sklearn.metrics import make_scorer, matthews_corrcoef, r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_validate,
    permutation_test_score,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from widemargin import SVC, SVCCV, SVR, SVRCV, KernelRidge, KernelRidgeCV, kernels
from widemargin.tuning import svm as shared_svm
from widemargin.tuning.lattice import Climb, Doublings, Given

PLAIN = {SVCCV: SVC, SVRCV: SVR, KernelRidgeCV: KernelRidge}
GRID = {"Cs": [10, 0.1, 1000], "gammas": [0.02, 0.3]}
TUBES = {"Cs": [0.1, 10], "gammas": [0.02, 0.3], "epsilons": [0.05, 0.5]}
RIDGES = {"alphas": [1e-3, 0.1, 10], "gammas": [0.02, 0.3]}


def classes(n_rows=300, n_classes=2, n_features=8, seed=0):
    return datasets.make_classification(
        n_rows, n_features, n_informative=5, n_classes=n_classes, flip_y=0.05, random_state=seed
    )


def curve(n_rows=300, seed=0):
    X, y = datasets.make_friedman1(n_rows, noise=1, random_state=seed)
    return 3 * X, y / 5


def splits_of(results):
    return np.array([results[name] for name in results if name.startswith("split")])


def assert_as_grid_search(search, X, y, atol=1e-6, **fit_params):
    """At a tolerance so tight that no row lies within it of the boundary."""
    params = search.set_params(tol=1e-8).get_params(deep=False)
    plain = PLAIN[type(search)]()
    plain.set_params(**{name: params[name] for name in plain.get_params() if name in params})
    grid = {
        name[:-1]: params[name]
        for name in ("Cs", "alphas", "gammas", "epsilons")
        if params.get(name)
    }
    if search.preprocessor is not None:
        plain = Pipeline([("first", search.preprocessor), ("model", plain)])
        grid = {f"model__{name}": values for name, values in grid.items()}
    expected = GridSearchCV(plain, grid, cv=search.cv, scoring=search.scoring)
    expected.fit(X, y, **fit_params)
    search.fit(X, y, **fit_params)
    assert_allclose(splits_of(search.cv_results_), splits_of(expected.cv_results_), 0, atol)
    assert search.best_index_ == expected.best_index_
    assert_allclose(search.score(X, y), expected.score(X, y), 0, atol)
    return expected


def test_results_are_laid_out_as_grid_searchs():
    search = SVCCV(**GRID)
    expected = assert_as_grid_search(search, *classes())
    assert list(search.cv_results_) == list(expected.cv_results_)
    assert search.cv_results_["params"] == expected.cv_results_["params"]
    for name in ("param_C", "param_gamma", "rank_test_score", "std_test_score"):
        assert_allclose(search.cv_results_[name], expected.cv_results_[name])
        assert search.cv_results_[name].dtype == expected.cv_results_[name].dtype
    assert search.best_params_ == expected.best_params_
    assert search.best_score_ == pytest.approx(expected.best_score_)
    assert search.certificate_.converged
    assert len(pd.DataFrame(search.cv_results_)) == 6


def test_scores_are_those_of_libsvm():
    X, y = classes(n_classes=3)
    theirs = GridSearchCV(svm.SVC(tol=1e-7), {"C": GRID["Cs"], "gamma": GRID["gammas"]}).fit(X, y)
    ours = SVCCV(**GRID).fit(X, y)
    assert_allclose(splits_of(ours.cv_results_), splits_of(theirs.cv_results_))


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced", "scoring": "balanced_accuracy"},
        {"class_weight": {0: 5}, "scoring": make_scorer(matthews_corrcoef)},
        {"gammas": ["scale", "auto"], "cv": TimeSeriesSplit(3)},
        {"cv": ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0)},
        {"cv": [(np.arange(400) % 150, np.arange(140, 300))]},
        {"kernel": "poly", "coef0": 1, "Cs": [0.1, 10]},
        {"kernel": "laplacian", "cache_size": 0.01},
        {"kernel": "linear", "gammas": None, "Cs": [0.01, 1]},
        {"kernel": kernels.Gaussian("scale") + kernels.Linear(), "gammas": None, "Cs": [0.1, 1]},
        {"kernel": rbf_kernel, "gammas": None},
        {"Cs": [1, np.inf], "gammas": [1.0]},
        {"scoring": lambda model, X, y: -len(model.support_) / 1e3, "Cs": [0.1, 1]},
        {"scoring": "neg_log_loss", "probability": True, "random_state": 0, "Cs": [1]},
        {"probability": True, "random_state": 0, "Cs": [0.1, 1]},
        {"kernel": "sigmoid", "Cs": [1, 10]},
        {"preprocessor": SelectKBest(k=4)},
        {"preprocessor": StandardScaler().set_output(transform="pandas"), "gammas": ["scale"]},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifier_cells(options, n_classes):
    assert_as_grid_search(SVCCV(**{"cv": 3} | GRID | options), *classes(n_classes=n_classes))


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1"])
def test_scores_of_two_classes(scoring):
    assert_as_grid_search(SVCCV(**GRID, scoring=scoring, cv=3), *classes())


def test_a_score_for_each_of_many_classes():
    assert_as_grid_search(SVCCV(**GRID, scoring="top_k_accuracy", cv=3), *classes(n_classes=4))


@pytest.mark.parametrize("search", [SVCCV(**GRID), SVRCV(**TUBES), KernelRidgeCV(**RIDGES, cv=3)])
@pytest.mark.parametrize("form", ["weights", "sparse", "precomputed", "groups", "wide", "levels"])
def test_forms_of_input(search, form):
    search, random = sklearn.clone(search).set_params(cv=3), np.random.default_rng(0)
    size = 1100 if form == "levels" else 240
    X, y = classes(size, 3) if isinstance(search, SVCCV) else curve(size)
    extra = {}
    if form == "weights":
        X, y = np.r_[X, X[:60]], np.r_[y, y[:30], y[:30]]
        extra["sample_weight"] = random.choice([0, 0.5, 1, 3], len(y))
    elif form == "sparse":
        X = sp.csr_array(X * (random.random(X.shape) < 0.7))
    elif form == "precomputed":
        X = rbf_kernel(X, gamma=0.1)
        search.set_params(kernel="precomputed", gammas=None)
    elif form == "groups":
        search.set_params(cv=GroupKFold(3))
        extra["groups"] = np.arange(len(y)) % 7
    else:  # costly distances are shared between the gammas
        X = X @ random.normal(size=(X.shape[1], 300)) / 300**0.5
        X = np.round(X * 64) / 64 if form == "levels" else X
    assert_as_grid_search(search, X, y, **extra)


@pytest.mark.parametrize("most_stored", [0, 6000])
def test_large_problems_at_the_default_tolerance(most_stored, monkeypatch):
    monkeypatch.setattr(shared_svm, "_MOST_STORED", most_stored)
    X, y = classes(2400)
    search = SVCCV(Cs=[1, 300], gammas=[0.1], cv=3).fit(X, y)
    expected = GridSearchCV(SVC(gamma=0.1), {"C": [1, 300]}, cv=3).fit(X, y)
    assert_allclose(splits_of(search.cv_results_), splits_of(expected.cv_results_), 0, 1.01 / 800)


@pytest.mark.parametrize(
    "search",
    [
        SVRCV(**TUBES, scoring="neg_mean_absolute_error"),
        SVRCV(**TUBES, preprocessor=StandardScaler()),
        SVRCV(Cs=[1], epsilons=[0.1], kernel="linear"),
        KernelRidgeCV(**RIDGES, fit_intercept=True),
        KernelRidgeCV(**RIDGES, preprocessor=StandardScaler(), cache_size=1),
        KernelRidgeCV(alphas=[0.1, 1], kernel="linear", fit_intercept=True),
        KernelRidgeCV(alphas=[0.1, 1], kernel="cosine"),
        KernelRidgeCV(alphas=[1], gammas=[0.01], kernel="sigmoid"),
    ],
    ids=str,
)
@pytest.mark.parametrize("n_targets", [1, 2])
def test_regression_cells(search, n_targets):
    X, y = curve(600 if isinstance(search, KernelRidgeCV) else 200)
    y = np.c_[y, 100 + X[:, 0] ** 2] if n_targets == 2 else y
    assert_as_grid_search(sklearn.clone(search).set_params(cv=3), X, y)


@pytest.mark.parametrize("seed", range(3))
def test_a_polynomial_that_turns_out_to_need_its_feature_space(seed):
    random = np.random.default_rng(seed)
    X = random.normal(1, 0.2, (12, 1))
    y = 500 * (X[:, 0] - 1) + random.normal(1000, 50, 12)
    model = SVR(kernel="poly", coef0=1, tol=1e-9)
    expected = GridSearchCV(model, {"C": [0.2, 3], "epsilon": [0, 0.3]}, cv=3).fit(X, y)
    search = SVRCV(Cs=[0.2, 3], epsilons=[0, 0.3], gammas=["scale"], cv=3)
    search.set_params(kernel="poly", coef0=1, tol=1e-9).fit(X, y)
    assert_allclose(splits_of(search.cv_results_), splits_of(expected.cv_results_), 0, 1e-6)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(2, 4), st.floats(-3, 4), st.floats(-3, -0.5))
def test_random_searches(seed, n_classes, log_cost, log_gamma):
    X, y = classes(60, n_classes, seed=seed)
    weights = np.random.default_rng(seed).exponential(size=60)
    search = SVCCV(Cs=[10**log_cost, 1], gammas=[10**log_gamma], cv=2)
    assert_as_grid_search(search, X, y, sample_weight=weights)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_ridge_leaves_one_out_by_default(fit_intercept):
    X, y = curve(40)
    weights = np.random.default_rng(0).exponential(size=40)
    search = KernelRidgeCV(**RIDGES, fit_intercept=fit_intercept).fit(X, y, weights)
    assert search.n_splits_ == 1
    for cell, score in zip(
        *map(search.cv_results_.get, ["params", "mean_test_score"]), strict=True
    ):
        plain = KernelRidge(fit_intercept=True) if fit_intercept else PlainRidge()
        plain.set_params(kernel="rbf", **cell)
        left_out = cross_val_predict(
            plain, X, y, cv=LeaveOneOut(), params={"sample_weight": weights}
        )
        assert score == pytest.approx(r2_score(y, left_out, sample_weight=weights), abs=1e-9)


def test_ridge_takes_folds_where_the_closed_form_would_leak_or_be_slow():
    X, y = curve(60)
    one = KernelRidgeCV(alphas=[1], gammas=[0.1])
    assert one.fit(X, y, groups=np.arange(60) % 6).n_splits_ == 5
    assert one.fit(*curve(2600)).n_splits_ == 5
    assert one.set_params(preprocessor=StandardScaler()).fit(X, y).n_splits_ == 5


@pytest.mark.parametrize("peak", [(0, 0), (9, -7), (-8, 5)])
def test_the_climb_widens_to_a_peak_beyond_its_first_range(peak):
    seen = {}

    def score(cells):
        for cell in cells:
            place = np.log2(cell["a"]), np.log2(cell["b"])
            assert (*place, cell["c"]) not in seen
            seen[*place, cell["c"]] = -np.hypot(*np.subtract(place, peak))
        return list(seen.values())[-len(cells) :]

    axis = Doublings(1.0, (-2, 0, 2), range(-12, 13))
    climb = Climb({"a": axis, "b": axis, "c": Given("xy")}, score)
    climb.start()
    climb.finish()
    assert max(seen, key=seen.get)[:2] == peak
    assert len(seen) < 100


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_automatic_search_learns_a_fine_pattern_in_any_unit(unit):
    X = np.random.default_rng(0).uniform(0, 5, (1400, 2))
    y = X.astype(int).sum(axis=1) % 2
    search = SVCCV().fit(unit * X[:700], y[:700])
    assert SVC().fit(X[:700], y[:700]).score(X[700:], y[700:]) < 0.65
    assert search.score(unit * X[700:], y[700:]) > 0.88
    assert len(search.cv_results_["params"]) < 60


def test_the_targets_unit_does_not_change_the_score():
    X, y = curve(400)
    plain, scaled = (SVRCV().fit(X[:200], unit * y[:200]) for unit in (1, 1e5))
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=1e-4)
    assert scaled.best_params_["C"] == pytest.approx(1e5 * plain.best_params_["C"])
    assert scaled.score(X[200:], 1e5 * y[200:]) == pytest.approx(
        plain.score(X[200:], y[200:]), abs=1e-3
    )
    assert plain.best_score_ > 0.75


def test_several_kernels():
    X, y = datasets.make_circles(200, noise=0.05, factor=0.5, random_state=0)
    search = SVCCV(kernel=["linear", "rbf"]).fit(X, y)
    assert search.best_params_["kernel"] == search.best_estimator_.kernel == "rbf"
    results = search.cv_results_
    assert_array_equal(results["param_gamma"].mask, results["param_kernel"] == "linear")


def test_feature_selection_cannot_leak():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(100, 3000)), np.arange(100) % 2
    grid = {"Cs": [1], "gammas": ["scale"]}
    assert SVCCV(**grid).fit(SelectKBest(k=30).fit_transform(X, y), y).best_score_ > 0.85
    assert SVCCV(**grid, preprocessor=SelectKBest(k=30)).fit(X, y).best_score_ < 0.65


def test_text_goes_through_a_preprocessor():
    texts = [f"{word} item {number}" for number in range(20) for word in ("good", "bad")]
    search = SVCCV(preprocessor=TfidfVectorizer()).fit(texts, ["yes", "no"] * 20)
    assert search.predict(["a good one", "a bad one"]).tolist() == ["yes", "no"]


def test_groups_share_a_fold_when_cv_is_a_number():
    random = np.random.default_rng(0)
    groups = np.arange(300) % 60
    X, y = random.normal(size=(60, 5))[groups], groups % 2
    search = SVCCV(Cs=[100], gammas=[3], cv=KFold(5))
    assert search.fit(X, y).best_score_ == 1
    assert search.set_params(cv=5).fit(X, y, groups=groups).best_score_ < 0.7


@pytest.mark.parametrize("shape", [(120, 8), (60, 2000)])
def test_nested_grouped_search_with_metadata_routing(shape):
    X, y = classes(shape[0], n_features=shape[1])
    params = {"groups": np.arange(len(y)) % 12}
    grid = {"C": [0.1, 10], "gamma": [1 / shape[1]]}
    ours = SVCCV(Cs=grid["C"], gammas=grid["gamma"], cv=GroupKFold(3))
    theirs = GridSearchCV(svm.SVC(tol=1e-7), grid, cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        runs = [
            cross_validate(each, X, y, params=params, cv=GroupKFold(4)) for each in (ours, theirs)
        ]
        cross_validate(ours.set_params(cv=KFold(3)), X, y, params=params, cv=GroupKFold(4))
    assert_allclose(runs[0]["test_score"], runs[1]["test_score"])


@pytest.mark.parametrize("shape", [(90, 8), (40, 500)])
def test_researchers_workflows_agree_with_scikit_learn(shape):
    X, y = classes(shape[0], n_features=shape[1])
    found = []
    for kind in (SVC, svm.SVC):
        linear, given = kind(kernel="linear", tol=1e-7), kind(kernel="precomputed", tol=1e-7)
        selection = RFECV(linear, step=0.3, cv=3).fit(X, y).support_
        permuted = permutation_test_score(linear, X, y, n_permutations=5, cv=3)[1]
        search = GridSearchCV(given, {"C": [0.01, 1]}, cv=3).fit(X @ X.T, y)
        found.append(np.r_[selection, permuted, search.cv_results_["mean_test_score"]])
    assert_allclose(*found)


def test_a_rare_class():
    X, y = classes(100)
    y[0] = 2
    with pytest.warns(UserWarning, match="least populated"):
        assert_as_grid_search(SVCCV(**GRID), X, y)
    with (
        pytest.warns(UserWarning, match="least populated"),
        pytest.raises(ValueError, match="only one class to train on"),
    ):
        SVCCV().fit(X, y == 2)


def test_cells_that_fail_score_nan():
    X, y = classes(60)
    with pytest.warns(FitFailedWarning, match="not separable"):
        search = SVCCV(Cs=[np.inf, 1], kernel="linear").fit(np.r_[X, X], np.r_[y, 1 - y])
    assert search.best_params_ == {"C": 1}
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1]
    with pytest.raises(ValueError, match="not separable"):
        search.set_params(Cs=[np.inf]).fit(np.r_[X, X], np.r_[y, 1 - y])
    assert search.best_params_ == {"C": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "'Cs' parameter"),
        ({"Cs": 1.5}, "'Cs' parameter"),
        ({"Cs": [1, -1]}, "'Cs' parameter"),
        ({"gammas": ["wide"]}, "'gammas' parameter"),
        ({"kernel": []}, "'kernel' parameter"),
        ({"kernel": ["rbf", "precomputed"]}, "precomputed"),
        ({"scoring": ["accuracy", "f1"]}, "'scoring' parameter"),
        ({"scoring": "luck"}, "luck"),
        ({"scoring": "neg_log_loss"}, "probability=True"),
        ({"preprocessor": SVC()}, "'preprocessor' parameter"),
        ({"scoring": matthews_corrcoef}, "make_scorer"),
        ({"Cs": [[1, 2], [3]]}, "'Cs' parameter"),
        ({"tol": 0}, "'tol' parameter of SVCCV"),
        ({"cv": []}, "at least one split"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        SVCCV(**options).fit(*classes(40))


def test_the_time_limit_keeps_the_best_so_far(monkeypatch):
    now, record = [0.0], shared_svm.Unit.record

    def record_slowly(*arguments):
        now[0] += 1
        record(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(shared_svm.Unit, "record", record_slowly)
    X, y = classes()
    with pytest.warns(ConvergenceWarning, match="Only 2 of 6 cells"):
        search = SVCCV(**GRID, time_limit=10).fit(X, y)
    assert search.best_score_ == np.nanmax(search.cv_results_["mean_test_score"])
    search = SVCCV(time_limit=30).fit(X, y)
    assert len(search.cv_results_["params"]) == 6
    assert search.score(X, y) > 0.8


def test_no_time_at_all_still_gives_a_model():
    X, y = classes()
    with pytest.warns(ConvergenceWarning):
        assert SVCCV(time_limit=1e-9).fit(X, y).score(X, y) > 0.7


def test_a_search_leaves_the_warning_filters_alone():
    def scorer(model, X, y):
        assert warnings.filters == before
        return model.score(X, y)

    before = list(warnings.filters)
    SVCCV(scoring=scorer, cv=2).fit(*classes(60))


def test_threads_change_no_score():
    X, y = classes(2400, 3)
    one, many = (SVCCV(**GRID, cv=2, n_jobs=n, scoring="f1_macro").fit(X, y) for n in (1, 3))
    assert_array_equal(splits_of(one.cv_results_), splits_of(many.cv_results_))


@pytest.mark.parametrize("search", [SVCCV(Cs=[1]), KernelRidgeCV(alphas=[10], cv=2)])
def test_memory_keeps_to_the_budget(search):
    X, y = classes(4000, n_features=200)
    search.set_params(gammas=[0.002, 0.003, 0.004], cv=2, cache_size=30).fit(X[:600], y[:600])
    tracemalloc.start()
    search.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20 + 2 * X.nbytes < 4 * len(y) ** 2


def test_one_progress_display_covers_the_search(capsys):
    SVCCV(verbose=True).fit(*classes())
    lines = capsys.readouterr().err.splitlines()
    assert all(line.startswith("SVCCV") for line in lines)
    assert [line for line in lines if "100%" in line] == lines[-1:]


def test_a_problem_that_cannot_be_shared_does_not_stop_the_other_threads():
    X, y = curve(450)
    search = SVRCV(Cs=[1, 1e6], epsilons=[0.01, 0.1, 0.2], kernel="linear", cv=2, n_jobs=3)
    assert np.isfinite(search.fit(1e3 * X, y).cv_results_["mean_test_score"]).all()


def test_the_automatic_search_gets_past_one_wide_column():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    given = SVCCV(kernel="linear", Cs=[0.01, 1, 100]).fit(X, y)
    assert SVCCV(kernel="linear").fit(X, y).best_score_ > given.best_score_ - 0.005
    assert RFECV(given.set_params(Cs=[0.01]), step=20, cv=2).fit(X, y).n_features_ > 0


def test_constant_rows_get_a_moderate_cost():
    assert SVCCV().fit(np.ones((40, 3)), np.arange(40) % 2).best_params_["C"] <= 16


def test_a_rival_kernel_changes_no_score():
    X, y = curve(100)
    search = KernelRidgeCV(alphas=[0.01], gammas=[0.1], cv=3)
    alone = [search.set_params(kernel=k).fit(X, y).best_score_ for k in ("cosine", "rbf")]
    search.set_params(kernel=["cosine", "rbf"]).fit(X, y)
    assert_allclose(search.cv_results_["mean_test_score"], alone)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("unit", "alpha"), [(1, 0), (1e5, 1e-6), (1e5, 1e-3)])
def test_leaving_one_out_of_a_singular_matrix(unit, alpha, fit_intercept):
    X, y = curve(60)
    search = KernelRidgeCV(alphas=[alpha], kernel="linear", fit_intercept=fit_intercept)
    plain = LinearRegression(fit_intercept=fit_intercept)
    expected = r2_score(y, cross_val_predict(plain, X, y, cv=LeaveOneOut()))
    assert search.fit(unit * X, y).best_score_ == pytest.approx(expected, abs=1e-5)


def test_a_metric_that_fails_on_some_cells():
    def picky(y, predicted):
        if np.ptp(predicted) < 0.5:
            raise ValueError("too flat")
        return r2_score(y.values, predicted)

    X, y = curve(100)
    search = SVRCV(Cs=[1e-4, 1], gammas=[0.1], epsilons=[0.1], scoring=make_scorer(picky))
    with pytest.warns(FitFailedWarning, match="too flat"):
        assert search.fit(X, pd.Series(y)).best_params_["C"] == 1


@pytest.mark.parametrize("preprocessor", [None, StandardScaler()], ids=str)
def test_scorers_and_splitters_get_the_users_own_table(preprocessor):
    class BySign:
        def split(self, X, y, groups):
            yield np.flatnonzero(X["a"] > 0), np.flatnonzero(X["a"] <= 0)

        def get_n_splits(self, *_, **__):
            return 1

    def by_size(model, X, y):
        return np.average(model.predict(X) == y.values, weights=X["b"].abs())

    X, y = classes()
    search = SVCCV(**GRID, cv=BySign(), scoring=by_size, preprocessor=preprocessor)
    assert_as_grid_search(search, pd.DataFrame(X, columns=list("abcdefgh")), pd.Series(y))


def test_a_scorer_can_decline_the_weights():
    X, y = classes()
    weights = np.random.default_rng(0).exponential(size=len(y))
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(matthews_corrcoef).set_score_request(sample_weight=False)
        plain = SVC(C=10, gamma=0.1).set_fit_request(sample_weight=True)
        expected = cross_validate(plain, X, y, scoring=scorer, params={"sample_weight": weights})
        search = SVCCV(Cs=[10], gammas=[0.1], scoring=scorer).fit(X, y, weights)
    assert search.best_score_ == pytest.approx(expected["test_score"].mean())


@pytest.mark.parametrize("preprocessor", [None, StandardScaler()], ids=str)
def test_many_folds_keep_to_the_budget(preprocessor):
    X, y = classes(60, n_features=5000)
    search = SVCCV(Cs=[1], gammas=[1e-4], cv=LeaveOneOut(), preprocessor=preprocessor)
    expected = search.fit(X, y).best_score_
    tracemalloc.start()
    assert search.set_params(cache_size=20).fit(X, y).best_score_ == expected
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20 + 5 * X.nbytes


def test_kernels_are_spread_over_a_dask_cluster():
    distributed, (X, y) = pytest.importorskip("distributed"), classes()
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    options |= {"protocol": "tcp://", "scheduler_port": 0}
    with distributed.Client(**options) as client, joblib.parallel_config(backend="dask"):
        with distributed.get_task_stream(client) as stream:
            search = SVCCV(**GRID).fit(X, y)
        assert any("work_remotely" in str(task["key"]) for task in stream.data)
        table = pd.DataFrame(X, columns=list("abcdefgh"))
        parts = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)
        small = SVCCV(Cs=[1, 3], gammas=[0.1], cv=2, tol=1e-6)
        sharded = splits_of(small.fit(parts, y).cv_results_)
        assert_array_equal(small.predict(parts).compute(), small.fit(table, y).predict(table))
        assert_array_equal(sharded, splits_of(small.cv_results_))
        assert KernelRidgeCV(n_centers=20, cv=2, gammas=[0.1]).fit(parts, y).best_score_ > 0
    expected = SVCCV(**GRID).fit(X, y)
    assert_array_equal(splits_of(search.cv_results_), splits_of(expected.cv_results_))
