"""Threads, processes, memory, limits and progress."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from numba import TypingError
from numpy.testing import assert_array_equal
from samples import MODELS, clusters, scores
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, NuSVC
from widemargin.estimators import training
from widemargin.runtime import memory
from widemargin.runtime.jit import jit
from widemargin.runtime.team import Team


def answer(model):
    return oracle.dense(model.dual_coef_).tobytes(), model.intercept_.tobytes(), model.certificate_


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("n_rows", "n_features"), [(4500, 6), (2200, 170)])
def test_threads_and_memory_change_no_bit(model, n_rows, n_features):
    X, y = clusters(n_rows, n_features)
    variants = [{"n_jobs": 1}, {"n_jobs": 3, "cache_size": 0.01}, {"n_jobs": -1, "cache_size": 8}]
    assert len({answer(model(**variant).fit(X, y)) for variant in variants}) == 1


def test_threads_and_memory_change_no_probability_on_sparse_classes():
    X, y = sp.random_array((900, 5000), density=0.02, rng=0), np.arange(900) % 3
    settings = {"probability": True, "random_state": 0}
    first, second = (
        SVC(n_jobs=n, cache_size=mb, **settings).fit(X, y) for n, mb in [(1, 1), (4, 99)]
    )
    assert answer(first) == answer(second)
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("n_rows", [150, 4500])
def test_prediction_does_not_depend_on_the_batch(kernel, n_rows):
    X, y = clusters(n_rows, 20, n_classes=3, spacing=1)
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    whole = model.decision_function(X)
    for batch in slice(0, 1), slice(n_rows - 1, None), slice(3, 80), slice(None, None, -7):
        assert_array_equal(model.decision_function(X[batch]), whole[batch])


def _fit_and_answer(_=None):
    return answer(SVC().fit(*clusters(3500, n_classes=3)))


def test_concurrent_fits():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(_fit_and_answer, range(8))) == {_fit_and_answer()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fit_after_fork():
    want = _fit_and_answer()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_fit_and_answer).get(timeout=120) == want


def test_default_teams_share_the_cores():
    with Team() as first:
        callers = [Team().__enter__() for _ in range(first.size - 1)]
        used = set(first.map(lambda _: threading.get_ident(), range(500)))
        for caller in callers:
            caller.__exit__()
    assert used == {threading.get_ident()}


def test_joblib_workers_get_their_share():
    cores = joblib.cpu_count()
    sizes = joblib.Parallel(2)(joblib.delayed(lambda: Team().size)() for _ in range(2))
    assert max(sizes) <= max(1, cores // 2)


def test_a_helpers_error_reaches_the_caller():
    caller, helper_ran = threading.get_ident(), threading.Event()

    def work(_):
        if threading.get_ident() != caller:
            helper_ran.set()
            raise KeyError("from a helper")
        helper_ran.wait(60)

    with Team(2) as team, pytest.raises(KeyError, match="from a helper"):
        team.map(work, range(50))


@pytest.mark.parametrize("n_classes", [2, 5])
def test_ctrl_c_stops_all_threads(n_classes):
    X, y = clusters(3000, n_classes=n_classes, spacing=0)
    calls = []

    def kernel(A, B):
        calls.append(None)
        if len(calls) == 60:
            signal.raise_signal(signal.SIGINT)
        return oracle.rbf(A, B, 1)

    model = SVC(kernel=kernel, C=1000, n_jobs=2, cache_size=1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(calls) < 200
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("limit", [{"max_iter": 40}, {"time_limit": 1e-9}], ids=str)
def test_a_fit_cut_short_warns_and_works(model, limit):
    X, y = clusters(4000)
    with pytest.warns(ConvergenceWarning, match=f"{next(iter(limit))}=.*gap is.*Raise") as caught:
        fitted = model(**limit).fit(X, y)
    assert caught[0].filename == __file__
    assert (fitted.certificate_.converged, fitted.fit_status_) == (False, 1)
    assert np.isfinite(scores(fitted, X)).all()
    assert "max_iter" not in limit or np.max(fitted.n_iter_) == 40


@pytest.mark.parametrize("model", [SVC, NuSVC])
def test_out_of_time_every_pair_still_gets_a_model(model):
    X, y = clusters(9000, n_features=8, n_classes=4, spacing=5)
    with pytest.warns(ConvergenceWarning):
        assert model(time_limit=1e-9).fit(X, y).score(X, y) > 0.9


def test_the_certificate_of_a_short_fit_is_true():
    X, y = clusters(3500, spacing=1)
    with pytest.warns(ConvergenceWarning):
        model = SVC(C=50, gamma=0.5, max_iter=6000).fit(X, y)
    violation = oracle.svc_violation(model, oracle.rbf(X, X, 0.5), y)
    assert model.certificate_.kkt_violation == pytest.approx(violation, abs=model.tol / 10)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("COLUMNS", "120")
    X, y = clusters(300, n_classes=3)
    SVC().fit(X, y)
    assert capsys.readouterr() == ("", "")
    SVC(verbose=True).fit(X, y)
    shown = capsys.readouterr().err
    assert "100%" in shown
    assert "tol 0.001, 3/3 problems" in shown


def test_caches_keep_to_the_budget(monkeypatch):
    spaces, allocate = [], training.cache_space
    monkeypatch.setattr(
        training, "cache_space", lambda *a: spaces.append(allocate(*a)) or spaces[-1]
    )
    SVC(cache_size=3, n_jobs=2).fit(*clusters(2000, 200, n_classes=3))
    assert 0 < sum(map(len, spaces)) <= 3 * 2**20


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/pod/box", "pod", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/docker/abc",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_container_memory_limit(tmp_path, monkeypatch, membership, folder, files):
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{membership}\n")
    (group := tmp_path / folder).mkdir()
    (group / files[0]).write_text("9000000\n")
    (group / files[1]).write_text("5000000\n")
    (group / "memory.stat").write_text(f"anon 1\n{files[2]} 1000000\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.available() == 5_000_000
    assert 0 < memory.budget("auto") == memory.budget("auto", wanted=10**9) < 5_000_000
    assert memory.budget("auto", wanted=1000) == memory.budget(200, wanted=1000) == 1000


def _run(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_later_processes_load_the_compiled_code():
    SVC().fit([[0], [1]], [0, 1])
    script = """
from numba.core import event
from widemargin import SVC
with event.install_recorder("numba:compile") as compiled:
    SVC().fit([[0], [1]], [0, 1])
print(len(compiled.buffer))
"""
    assert _run(script) == "0"


def test_it_works_with_no_folder_to_write_to_and_on_a_plain_processor():
    script = """
from numba.core import caching
def refuse(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
import numpy as np
from widemargin import SVC
X = np.linspace(-1, 1, 600).reshape(-1, 1).repeat(9, axis=1)
model = SVC().fit(X, X[:, 0] > 0)
print(model.certificate_.converged, model.score(X, X[:, 0] > 0))
"""
    assert _run(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "True 1.0"


@pytest.mark.parametrize("max_iter", [300, 1000, 3000, 8000])
def test_a_short_fit_is_no_worse_than_a_fit_to_a_subsample(max_iter):
    X, y = clusters(30_000, n_features=10, spacing=1)  # the best possible accuracy is 0.84
    with pytest.warns(ConvergenceWarning):
        assert SVC(max_iter=max_iter).fit(X, y).score(X[:3000], y[:3000]) > 0.75


def test_a_team_of_one_uses_no_helper_even_outside_a_with_block():
    def slow_identity(_):
        time.sleep(0.005)
        return threading.get_ident()

    assert set(Team(1).map(slow_identity, range(6))) == {threading.get_ident()}


@pytest.mark.parametrize("is_enabled", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was(is_enabled):
    states = []
    namespace = {}
    exec("def twice(value): return 2 * value", namespace)  # without a file, it is not cached
    twice = jit(namespace["twice"])
    gc.enable() if is_enabled else gc.disable()
    try:
        assert twice(3) == 6
        states.append(gc.isenabled())
        with pytest.raises(TypingError):
            twice(None)
        states.append(gc.isenabled())
    finally:
        gc.enable()
    assert states == [is_enabled, is_enabled]
