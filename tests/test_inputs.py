"""Every form of input gives the same model, and bad input names its cause."""

import tracemalloc
from functools import partial

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import MODELS, clusters, scores
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from widemargin import SVC, SVR, checks
from widemargin.gram import deferred

X, y = clusters(320, n_features=6)
COUNTS = np.round(np.abs(X + 1) * 9)


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda A, t=t: A.astype(t) for t in ("uint8", "int64", "float16", "float32", ">f8", "O")),
        np.asfortranarray,
        np.ndarray.tolist,
        lambda A: A.repeat(2, axis=1)[:, ::2],
        lambda A: pd.DataFrame(A, columns=list("abcdef")).astype({"a": int, "b": "Float32"}),
    ],
)
def test_dense_forms(convert):
    want = SVC().fit(COUNTS, y).decision_function(COUNTS)
    assert_array_equal(SVC().fit(convert(COUNTS), y).decision_function(convert(COUNTS)), want)


@pytest.mark.parametrize("settings", [{}, {"tol": 1e-8}, {"kernel": "poly"}], ids=str)
@pytest.mark.parametrize("convert", [np.uint8, np.float32, np.asfortranarray])
def test_large_input_is_used_unconverted_with_the_same_result(convert, settings, monkeypatch):
    want = SVC(**settings).fit(COUNTS, y)
    monkeypatch.setattr(checks, "_LARGE_INPUT", 0)
    monkeypatch.setattr(deferred, "_VALUES_AT_ONCE", 500)
    got = SVC(**settings).fit(convert(COUNTS), y)
    assert_array_equal(got.support_vectors_, want.support_vectors_, strict=True)
    assert_array_equal(got.decision_function(convert(COUNTS)), want.decision_function(COUNTS))


@pytest.mark.parametrize("model", MODELS)
def test_memory_map(model, tmp_path):
    np.save(tmp_path / "rows.npy", np.c_[X, X])
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    fitted = model().fit(mapped, y)
    assert_array_equal(scores(fitted, mapped), scores(model().fit(np.c_[X, X], y), np.c_[X, X]))
    assert not np.shares_memory(fitted.support_vectors_, mapped)


@pytest.mark.parametrize(
    "labels", [[False, True], [-1.0, 1.0], ["no", "yes"], [10**12, 10**12 + 1]], ids=str
)
def test_labels(labels):
    named = pd.Series(np.array(labels)[y], index=np.arange(320)[::-1])
    assert_array_equal(SVC().fit(X, named).predict(X), np.array(labels)[SVC().fit(X, y).predict(X)])


def thin_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(320, 120)) * (rng.random((320, 120)) < 0.05)
    rows[:, :2] = X[:, :2]
    return rows


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "laplacian"])
def test_sparse_and_dense_mix(model, kernel):
    rows = thin_rows() + 2 * (np.arange(120) == 0)
    thin = sp.csr_array(rows)
    fits = [model(kernel=kernel, tol=1e-7).fit(each, y) for each in (rows, thin)]
    for fitted, new in (fits[0], thin), (fits[1], thin), (fits[1], rows):
        assert_allclose(scores(fitted, new), scores(fits[0], rows), atol=1e-4)
    assert sp.issparse(fits[1].support_vectors_)
    assert sp.issparse(fits[1].dual_coef_)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("kind", [sp.coo_array, sp.coo_matrix])
def test_sparse_formats(kind, form):
    rows = kind(thin_rows()).asformat(form)
    want = SVC().fit(sp.csr_array(thin_rows()), y).decision_function(thin_rows())
    assert_array_equal(SVC().fit(rows, y).decision_function(rows), want)


def test_untidy_csr_with_wide_indices_is_read_but_not_changed():
    tidy = sp.csr_array(thin_rows())
    owners = np.repeat(np.arange(320), np.diff(tidy.indptr))
    order = np.lexsort((-tidy.indices, owners)).repeat(2)  # descending, and each entry in halves
    untidy = sp.csr_array((tidy.data[order] / 2, tidy.indices[order], 2 * tidy.indptr), tidy.shape)
    untidy.indices, untidy.indptr = untidy.indices.astype(np.int64), untidy.indptr.astype(np.int64)
    got = SVC().fit(untidy, y).decision_function(untidy)
    assert_array_equal(got, SVC().fit(tidy, y).decision_function(tidy))
    assert_array_equal(untidy.indices, tidy.indices[order])


@pytest.mark.parametrize("fill", [1.0, 0.2])
def test_sparse_column_of_unix_times(fill):
    rng, rows = np.random.default_rng(1), thin_rows()
    rows[:, 5] = (1.7e9 + rng.integers(5, size=320)) * (rng.random(320) < fill)
    model = SVC(gamma=0.2).fit(sp.csr_array(rows), y)
    assert oracle.svc_violation(model, oracle.rbf(rows, rows, 0.2), y) <= model.tol
    want = oracle.rbf(rows, model.support_vectors_, 0.2) @ oracle.dense(model.dual_coef_)[0]
    assert_allclose(model.decision_function(rows), want + model.intercept_, atol=1e-4)


@pytest.mark.parametrize("model", [*MODELS, partial(SVC, kernel="linear")])
def test_wide_sparse_input_stays_sparse(model):
    wide = sp.random_array((600, 1_000_000), density=2e-5, rng=0, format="csr")
    labels = np.arange(600) % 2
    scores(model().fit(wide[:300], labels[:300]), wide[:2])  # compiling allocates too
    tracemalloc.start()
    outputs = scores(model().fit(wide, labels), wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outputs.shape == (600,)
    assert peak < 100e6  # dense, it would take 4,800 MB


@pytest.mark.parametrize("model", MODELS)
def test_function_and_precomputed_equal_the_built_in(model):
    want = scores(model(gamma=0.2, tol=1e-7).fit(X, y), X[:50] + 1)
    function = model(kernel=lambda A, B: oracle.rbf(A, B, 0.2), tol=1e-7)
    for rows in X, sp.csr_array(X), pd.DataFrame(X):
        assert_allclose(scores(function.fit(rows, y), X[:50] + 1), want, atol=1e-4)
    ready = model(kernel="precomputed", tol=1e-7).fit(oracle.rbf(X, X, 0.2), y)
    assert_allclose(scores(ready, oracle.rbf(X[:50] + 1, X, 0.2)), want, atol=1e-4)
    assert ready.certificate_.convex


def test_precomputed_in_cross_validation():
    K = oracle.rbf(X, X, 0.2).astype(np.float32)
    want = cross_val_score(SVC(gamma=0.2), X, y)
    assert_allclose(cross_val_score(SVC(kernel="precomputed"), K, y), want)


def test_function_is_asked_for_little():
    rows, labels = clusters(5000, spacing=3)
    asked = []

    def kernel(A, B):
        asked.append(len(A) * len(B))
        return oracle.rbf(A, B, 0.1)

    model = SVC(kernel=kernel).fit(rows, labels)
    assert sum(asked) < 5000**2 / 4
    asked.clear()
    model.predict(rows[:7])
    assert sum(asked) == 7 * len(model.support_)


def test_function_on_strings():
    def shared_letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A])

    model = SVC(kernel=shared_letters, C=10).fit(["abc", "abd", "xyz", "wxy"], [0, 0, 1, 1])
    assert model.predict(["cab", "zzy"]).tolist() == [0, 1]


def changed(array, value):
    array = np.array(array, dtype=float)
    array.flat[3] = value
    return array


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("rows", "weights", "cause"),
    [
        (changed(X, np.nan), None, "NaN"),
        (changed(X, np.inf), None, "infinity"),
        (sp.csr_array(changed(X, np.nan)), None, "NaN"),
        (changed(X, 1e200), None, "overflow"),
        (X * 1e-158, None, "underflow"),
        (X, np.full(320, 1e200), "largest sample_weight"),
        (X[:0], None, "0 sample"),
        (X[:, :0], None, "0 feature"),
        (X[:, 0], None, "2D"),
        (X, changed(np.ones(320), -1), "negative"),
        (X, changed(np.ones(320), np.nan), "sample_weight contains NaN"),
        (X, np.zeros(320), "zero for every row"),
        (X, np.ones(5), "sample_weight has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data(model, rows, weights, cause):
    with pytest.raises(ValueError, match=cause):
        model().fit(rows, y, sample_weight=weights)


@pytest.mark.parametrize(
    ("model", "targets", "cause"),
    [
        (SVC, np.zeros(320), "1 class"),
        (SVC, X[:, 0], "continuous"),
        (SVC, changed(y, np.nan), "NaN"),
        (SVC, y[:-1], "inconsistent numbers of samples"),
        (SVC, np.c_[y, y], "1d array"),
        (SVR, changed(y, np.inf), "infinity"),
        (SVR, changed(y, 1e200), "too large"),
        (SVC, pd.Series(["a", None] * 160, dtype="string"), "missing"),
        (SVC, np.array(["a", None] * 160), "missing"),
        (SVR, y[:-1], "inconsistent numbers of samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_targets(model, targets, cause):
    with pytest.raises(ValueError, match=cause):
        model().fit(X, targets)


BAD_PARAMETERS = {
    "C": [0, -1, np.nan, "1"],
    "nu": [0, 1e-200, 1.1],
    "epsilon": [-1, 1e308],
    "kernel": ["gauss", None, 3],
    "degree": [-1, 2.5, 10**9],
    "gamma": [-1, "big", np.inf],
    "coef0": [np.nan],
    "tol": [0, np.inf],
    "cache_size": [0, "all"],
    "class_weight": ["even", {0: -1}, [1, 2]],
    "max_iter": [-2, 1.5],
    "n_jobs": [0, 1.5],
    "time_limit": [0, "soon"],
    "shrinking": ["yes"],
    "probability": ["yes"],
    "decision_function_shape": ["ova"],
    "random_state": ["seed"],
    "verbose": [-1],
}


@pytest.mark.parametrize("model", MODELS)
def test_bad_parameters(model):
    for name in BAD_PARAMETERS.keys() & model().get_params():
        for value in BAD_PARAMETERS[name]:
            with pytest.raises(ValueError, match=f"'{name}' parameter"):
                model(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("settings", "rows", "cause"),
    [
        ({"kernel": "precomputed"}, X, "square"),
        ({"kernel": "precomputed"}, np.triu(X @ X.T), "not symmetric"),
        ({"kernel": lambda A, B: A @ B.T + A[:, :1]}, X, "not symmetric"),
        ({"kernel": lambda A, B: A}, X, "must return a matrix of shape"),
        ({"kernel": lambda A, B: A @ B.T * np.nan}, X, "NaN"),
        ({"kernel": "chi2"}, X, "non-negative"),
        ({"kernel": "poly", "degree": 300, "gamma": 9}, X, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_kernels(settings, rows, cause):
    with pytest.raises(ValueError, match=cause):
        SVC(**settings).fit(rows, y)


def test_bad_rows_to_predict():
    with pytest.raises(NotFittedError):
        SVC().predict(X)
    model = SVC(kernel="poly").fit(X, y)
    for rows, cause in (X[:, :3], "features"), (changed(X, np.nan), "NaN"), (X * 1e200, "overflow"):
        with pytest.raises(ValueError, match=cause):
            model.predict(rows)
