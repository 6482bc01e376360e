"""Fits and predictions on a cluster of worker processes, against the same ones in one process."""

import gc
import itertools
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from clusters import connected, distributed, in_time, kill  # noqa: F401
from sklearn.base import clone, is_classifier

from widemargin import (
    SVC,
    SVCCV,
    SVR,
    KernelRidge,
    LinearSVC,
    LinearSVR,
    NuSVC,
    NuSVR,
    OneClassSVM,
    Perceptron,
)
from widemargin.gram.build import build_grams
from widemargin.gram.sharded import sharded_grams
from widemargin.rows import aligned
from widemargin.rows.cluster import ClusterShards
from widemargin.rows.survey import survey
from widemargin.runtime.arrays import to_dense
from widemargin.runtime.team import Team

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(scope="module")
def client():
    with connected(2) as shared:
        yield shared


@pytest.fixture
def doomed():
    """A cluster of the test's own, whose one worker has all that is computed before `replace`."""
    with connected(1) as own:
        yield own


def replace_the_worker(client, saved=()):
    """Kill it once another has come, and has a copy of the collections that are to be `saved`."""
    [first] = client.nthreads()
    client.cluster.scale(2)
    client.wait_for_workers(2)
    client.replicate(saved)
    kill(client, first)


def sample(n_rows):
    """Sorted by target, so that the first and last partitions have one class each."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, 5))
    y = X[:, 0] + X[:, 1] * X[:, 2] + 0.5 * generator.normal(size=n_rows)
    order = np.argsort(y)
    return X[order], y[order], generator.integers(0, 4, n_rows).astype(float)


def spread(values):
    """In uneven partitions, some of them empty."""
    n_rows = len(values)
    rows = 0, 7, n_rows // 5, 0, n_rows - n_rows // 5 - 8, 1, 0
    return da.from_array(values, chunks=(rows, *values.shape[1:]))


def targets_for(model, y):
    return np.digitize(y, [-0.5, 1]) if is_classifier(model) else y


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_same_optimum(model, local):
    ours, theirs = model.certificate_, local.certificate_
    assert ours.converged
    assert ours.n_centers == theirs.n_centers
    slack = 1e-9 * abs(theirs.primal)
    assert ours.dual <= theirs.primal + slack
    assert theirs.dual <= ours.primal + slack


def name(value):
    return " ".join(repr(value).split())


@pytest.mark.parametrize(
    "model",
    [
        SVC(C=3),
        SVC(kernel="linear", C=0.1),
        NuSVC(kernel="poly", coef0=1, degree=2),
        SVR(),
        NuSVR(nu=0.2),
        OneClassSVM(nu=0.1),
        SVC(n_centers=40),
        SVR(n_centers=40),
        OneClassSVM(n_centers=40),
        KernelRidge(kernel="rbf", n_centers=40),
        KernelRidge(fit_intercept=True),
        KernelRidge(kernel="cosine"),
        LinearSVC(),
        LinearSVC(loss="hinge", intercept_scaling=np.inf),
        LinearSVR(epsilon=0.2),
        LinearSVR(loss="squared_epsilon_insensitive", fit_intercept=False),
    ],
    ids=name,
)
def test_a_fit_has_the_local_optimum(client, model):
    X, y, weights = sample(4000)
    y = y > 0.3 if is_classifier(model) else y
    local = clone(model).fit(X, y, weights)
    model = clone(model).fit(spread(X), spread(y), spread(weights))
    assert_same_optimum(model, local)
    expected = outputs(local, X)
    assert np.abs(outputs(model, X) - expected).mean() < 0.01 * expected.std()


def test_an_exact_fit_of_many_classes_with_probabilities(client):
    X, y, _ = sample(4000)
    model, y = SVC(probability=True, random_state=0), targets_for(SVC(), y)
    local, model = clone(model).fit(X, y), clone(model).fit(spread(X), y)
    assert np.array_equal(model.support_vectors_, X[model.support_])
    assert np.allclose(model.predict_proba(X), local.predict_proba(X), atol=0.02)


@pytest.mark.parametrize("model", [SVC(), SVC(n_centers=30), LinearSVC()], ids=name)
def test_sparse_partitions(client, model):
    X, y, _ = sample(2500)
    X = np.c_[X, sp.random_array((len(X), 60), density=0.03, rng=0).toarray()]
    X[-40:], X[:20] = X[100:140], 0  # repeated rows are merged
    blocks = spread(X).map_blocks(sp.csr_array, meta=sp.csr_array((0, 0)))
    assert_same_optimum(clone(model).fit(blocks, y > 0), clone(model).fit(sp.csr_array(X), y > 0))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "chi2", "linear"])
def test_a_sharded_kernel_has_the_local_values(client, kernel):
    """Whichever side of a product is the shorter, and however far the rows are from the origin."""
    X = np.random.default_rng(0).normal(1000, 1, size=(300, 20))
    formula, team = SVC(kernel=kernel, gamma=0.05)._formula(float), Team(1)
    setting = survey(X, np.ones(len(X)), team), team, kernel == "linear"
    remote = sharded_grams(formula, ClusterShards(spread(X), client, np.asarray), *setting)
    many, few = np.arange(len(X))[::-1].copy(), np.array([7, 2, 90])
    for ours, local in zip(remote, build_grams(formula, X, *setting), strict=True):
        values = local.block(many, few)[:, : len(few)]
        assert np.array_equal(ours.block(many, few)[:, : len(few)], values)
        for rows, columns, expected in ((many, few, values), (few, many, values.T)):
            weights, sums = np.sin(rows)[None], np.zeros((1, len(columns)))
            ours.accumulate(rows, weights, columns, sums)
            assert np.allclose(sums, weights @ expected, rtol=1e-12, atol=1e-12)


def test_a_data_frame_with_unknown_partition_sizes(client):
    X, y, _ = sample(3000)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(label=np.where(y > 0, "yes", "no"))
    frame["e"] = (frame["e"] * 2).astype(int)
    parts = dd.from_pandas(frame, npartitions=6)
    parts, frame = parts[parts["a"] > -0.5], frame[frame["a"] > -0.5]
    rows, local_rows = parts.drop(columns="label"), frame.drop(columns="label")
    model = SVC(n_centers=30).fit(rows, parts["label"])
    assert_same_optimum(model, SVC(n_centers=30).fit(local_rows, frame["label"]))
    assert model.feature_names_in_.tolist() == list("abcde")
    assert np.array_equal(model.predict(rows).compute(), model.predict(local_rows))
    assert model.decision_function(rows).compute().shape == (len(frame),)
    assert model.score(rows, parts["label"]) == model.score(local_rows, frame["label"])
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(rows[list("edcba")])


@pytest.mark.parametrize(
    "model", [SVC(probability=True), SVR(), OneClassSVM(), KernelRidge(), LinearSVC()], ids=name
)
def test_predictions_are_lazy_and_outlast_a_refit(client, model):
    X, y, _ = sample(200)
    y = targets_for(model, y)
    model = clone(model).fit(X, y)
    names = ["predict", "decision_function", "predict_proba", "predict_log_proba", "score_samples"]
    methods = [getattr(model, each) for each in names if hasattr(model, each)]
    expected = [method(X) for method in methods]
    lazy = [method(spread(X).rechunk({1: 2})) for method in methods]
    model.predict(spread(X).map_blocks(lambda _: 1 / 0, meta=X))  # nothing is computed
    model.fit(-X, y)
    for result, values in zip(lazy, expected, strict=True):
        assert isinstance(result, da.Array)
        assert (result.shape, result.dtype) == (values.shape, values.dtype)
        assert np.array_equal(result.compute(), values)


@pytest.fixture
def messages(monkeypatch):
    """The bytes of each result that a fit collects from the workers."""
    sizes = []

    def measure(method):
        def measured(self, function, *arguments):
            results = method(self, function, *arguments)
            sizes.append((function.__name__, len(distributed.protocol.pickle.dumps(results))))
            return results

        monkeypatch.setattr(ClusterShards, method.__name__, measured)

    measure(ClusterShards.collect)
    measure(ClusterShards.exchange)
    return sizes


@pytest.mark.parametrize("model", [LinearSVC(), SVR(n_centers=20), KernelRidge()], ids=name)
def test_traffic_in_a_step_does_not_grow_with_the_rows(client, messages, model):
    largest = []
    for n_rows in (30_000, 300_000):
        X = da.random.default_rng(0).normal(size=(n_rows, 5), chunks=(20_000, 5))
        messages.clear()
        clone(model).fit(X, X[:, 0] + X[:, 1] ** 2 > 1)
        # The survey, which is made once, has a number for each row.
        largest.append(max(size for function, size in messages if function != "_of_one_shard"))
    assert largest[1] < 1.5 * largest[0] < 8 * 5 * 30_000 / 2


def test_an_exact_fit_never_fetches_most_of_the_rows(client, messages):
    X = sample(20_000)[0]
    model = SVC().fit(spread(X), X[:, 0] > 0)
    assert_same_optimum(model, SVC().fit(X, X[:, 0] > 0))
    assert max(size for function, size in messages if function == "take_rows") < X.nbytes / 3


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_driver_holds_the_support_vectors_once(client, form):
    X = da.random.default_rng(0).normal(size=(8000, 1000), chunks=(1000, 1000))
    rows = X.map_blocks(form, meta=form(np.empty((0, 0))))
    model = OneClassSVM(nu=0.75, tol=1).fit(rows[:500])  # leaves nothing to import or compile
    tracemalloc.start()
    model.fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = dask.sizeof.sizeof(model.support_vectors_)
    assert 40e6 < size < peak < 1.5 * size
    assert np.array_equal(to_dense(model.support_vectors_), X.compute()[model.support_])


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (SVC(), np.full((40, 2), np.nan), "Input X contains NaN"),
        (SVC(), np.ones(40), "Expected a 2D array"),
        (SVC(), np.ones((41, 2)), "inconsistent numbers of samples"),
        (SVC(kernel="precomputed"), np.eye(40), "precomputed"),
        (SVC(kernel="chi2"), -np.eye(40), "non-negative"),
        (KernelRidge(kernel="rbf"), np.eye(40), "Set n_centers"),
        (KernelRidge(kernel="poly", degree=1, gamma=0.5, coef0=0), np.eye(40), "Set n_centers"),
        (LinearSVC(penalty="l1"), np.eye(40), "needs penalty='l2'"),
    ],
)
def test_refusals(client, model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(spread(X), np.arange(40) % 2)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("model", "method", "step"),
    [(SVC(), "exchange", "_own_columns"), (SVC(n_centers=30), "collect", "draw")],
    ids=name,
)
def test_a_fit_survives_a_killed_worker(monkeypatch, model, method, step):
    X, y, _ = sample(12_000)
    calls, submit = [], getattr(ClusterShards, method)

    def with_a_death(self, function, *arguments):
        calls.append(function.__name__)
        if calls[-1] == step and calls.count(step) == 3:
            kill(client, client.who_has(self.blocks[0])[self.blocks[0].key][0])
        return submit(self, function, *arguments)

    monkeypatch.setattr(ClusterShards, method, with_a_death)
    with connected(2) as client:
        survivor = clone(model).fit(spread(X), y > 0)
        assert len(client.nthreads()) == 1
    assert_same_optimum(survivor, clone(model).fit(X, y > 0))


@pytest.fixture
def table(tmp_path):
    """Separable with a wide margin, and its copy in Parquet."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(800, 10)), columns=COLUMNS)
    frame["z"], frame["k"] = (frame["b"] > 0) * 1, generator.integers(0, 50, len(frame))
    frame["b"] += 6 * frame["z"]
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path, write_index=False)
    return frame, dd.read_parquet(tmp_path)


COLUMNS = list("abcdefghij")
REORDERINGS = {
    "none": lambda parts: parts,
    "sort": lambda parts: parts.sort_values("k"),
    "index": lambda parts: parts.set_index("k"),
    "shuffle": lambda parts: parts.shuffle("k"),
    "merge": lambda parts: parts.merge(dd.from_pandas(pd.DataFrame({"k": range(50)}), 2), on="k"),
    "random": lambda parts: parts.map_partitions(lambda part: part.sample(frac=1)),
}


@pytest.mark.parametrize("how", REORDERINGS)
@pytest.mark.parametrize("has_client", [True, False])
def test_columns_of_one_table_stay_aligned(client, table, monkeypatch, how, has_client):
    if not has_client:
        monkeypatch.setattr(aligned, "current_client", lambda: None)
        monkeypatch.setattr("widemargin.rows.lazy.current_client", lambda: None)
    frame, parts = table[0], REORDERINGS[how](table[1])
    X, y, weights = parts[COLUMNS], parts["z"], parts["a"] ** 2
    model = LinearSVC().fit(X, y, sample_weight=weights)
    assert_same_optimum(model, LinearSVC().fit(frame[COLUMNS], frame["z"], frame["a"] ** 2))
    assert model.score(X, y, weights) == 1
    predicted = parts.assign(p=model.predict(X), margin=model.decision_function(X)).compute()
    assert np.array_equal(predicted["p"], predicted["z"])
    assert np.allclose(predicted["margin"], model.decision_function(predicted[COLUMNS]))


def test_a_search_and_a_perceptron_stay_aligned(client, table):
    frame, parts = table[0], table[1].sort_values("k")
    X, y = parts[COLUMNS], parts["z"]
    search = SVCCV(Cs=[10], gammas=[0.01], cv=2, n_centers=20, probability=True)
    assert search.fit(X, y, groups=parts["k"]).best_score_ == 1
    for scoring in ("accuracy", "roc_auc", "neg_log_loss"):
        expected = search.set_params(scoring=scoring).score(frame[COLUMNS], frame["z"])
        assert search.score(X, y) == pytest.approx(expected)
    assert search.predict_proba(X).compute().shape == (len(frame), 2)
    assert Perceptron().fit(X, y).score(X, y) == 1


def test_a_partition_rebuilt_in_another_order_is_refused(doomed, table, monkeypatch):
    parts, collect = REORDERINGS["random"](table[1]), ClusterShards.collect

    def with_a_death(self, *arguments):
        monkeypatch.undo()
        distributed.wait(list(self.blocks))
        replace_the_worker(doomed)
        return collect(self, *arguments)

    monkeypatch.setattr(ClusterShards, "collect", with_a_death)
    with pytest.raises(RuntimeError, match="in another order"):
        LinearSVC().fit(parts[COLUMNS], parts["z"])


def test_a_death_that_takes_x_and_leaves_y_misaligns_nothing(doomed, table, monkeypatch):
    frame, parts, persist = table[0], REORDERINGS["random"](table[1]), dask.persist

    def with_a_death(*collections):
        monkeypatch.undo()
        X, y = persist(*collections)
        distributed.wait([X, y])
        replace_the_worker(doomed, saved=y)
        return X, y

    monkeypatch.setattr(dask, "persist", with_a_death)
    model = LinearSVC().fit(parts[COLUMNS], parts["z"])
    assert_same_optimum(model, LinearSVC().fit(frame[COLUMNS], frame["z"]))


@pytest.mark.parametrize(
    ("are_apart", "departures"), [(False, itertools.count()), (True, iter([0, 1, 1, 1]))]
)
def test_deaths_that_no_second_run_can_undo_are_refused(
    client, table, monkeypatch, are_apart, departures
):
    columns = table[1][COLUMNS], table[1]["z"]
    monkeypatch.setattr(aligned, "_count_departures", lambda _: next(departures))
    with pytest.raises(RuntimeError, match="may no longer match"):
        LinearSVC().fit(*(dask.persist(*columns) if are_apart else columns))


def test_rows_left_by_a_failed_fit_are_not_paired_with_new_targets(client, table):
    parts = REORDERINGS["random"](table[1])
    X, y = parts[COLUMNS], parts["z"]
    with pytest.raises(ValueError, match="penalty") as _kept:  # as a notebook keeps its frames
        LinearSVC(penalty="l1").fit(X, y)
    assert LinearSVC().fit(X, y).score(table[0][COLUMNS], table[0]["z"]) == 1


def test_fits_inside_tasks_that_fill_every_thread(client):
    X, y, _ = sample(300)

    def fit(C):
        rows = da.from_array(X, (100, 5))
        model = LinearSVC(C=C).fit(rows, y > 0)
        return model, model.score(rows, y > 0)

    for C, task in zip((1, 2), client.map(fit, (1, 2)), strict=True):
        model, score = task.result()
        assert_same_optimum(model, LinearSVC(C=C).fit(X, y > 0))
        assert score == model.score(X, y > 0)


@pytest.mark.parametrize(
    "model", [SVC(), SVR(), OneClassSVM(), SVC(n_centers=20), LinearSVC(), KernelRidge()], ids=name
)
def test_a_fit_leaves_nothing_on_the_workers(client, model):
    X, y, _ = sample(2500)
    gc.collect()
    gc.disable()
    try:
        before = set(client.who_has())
        model, deadline = clone(model).fit(spread(X), y > 0), time.monotonic() + 5
        while (left := set(client.who_has()) - before) and time.monotonic() < deadline:
            time.sleep(0.02)
    finally:
        gc.enable()
    assert not left


def test_a_series_is_not_rows(table):
    frame, parts = table
    model = LinearSVC().fit(frame[["b"]], frame["z"])
    with pytest.raises(ValueError, match="Expected a 2D array or a DataFrame"):
        model.predict(parts["b"])


def test_dask_is_not_imported_for_other_input():
    fit = "widemargin.SVC(n_centers=2).fit([[0], [1]], [0, 1]).predict([[2]])"
    script = f"import sys, widemargin; {fit}; assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
