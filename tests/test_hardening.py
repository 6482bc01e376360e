"""Random problems over all estimators: no hang, no crash and no false certificate.

    WIDEMARGIN_PROBLEMS=3000 pytest tests/test_hardening.py

runs the first 3,000 seeds in a few minutes, and 1000:3000 a stretch of them. To check the indices
in the compiled loops too, add NUMBA_BOUNDSCHECK=1 with an empty folder as NUMBA_CACHE_DIR. That
does not cover the vector loads and stores of `runtime/simd.py`.
"""

import gc
import itertools
import os
import re
import sys
import warnings
from dataclasses import replace

import numpy as np
import psutil
import pytest
from audit import audit
from random_problems import KINDS, Problem, problem_of
from samples import clusters
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm

SEEDS = range(*map(int, os.environ.get("WIDEMARGIN_PROBLEMS", "136").split(":")))
PATIENCE = 120  # seconds, far beyond what a fit and its compilation take
REFUSALS = "nu is infeasible|trivial w = 0|not separable|got 1 class|one class|is indefinite"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_problem(seed):
    problem = problem_of(seed)
    problem.model.set_params(time_limit=PATIENCE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.filterwarnings("ignore", ".*trivial w = 0")
        try:
            model = problem.fit()
        except ValueError as error:
            if re.search(REFUSALS, str(error)):
                return
            raise
    assert not any("time_limit" in str(each.message) for each in caught)
    audit(model, problem)
    assert caught or isinstance(model, wm.Perceptron) or model.certificate_.converged


@pytest.mark.parametrize(
    "model",
    [
        *[wm.SVC(), wm.NuSVC(), wm.SVR(), wm.NuSVR(), wm.OneClassSVM()],
        *[wm.LinearSVC(), wm.LinearSVR(), wm.KernelRidge(), wm.KernelRidge(kernel="rbf")],
        *[wm.SVC(n_centers=5), wm.SVR(n_centers=5), wm.KernelRidge(kernel="rbf", n_centers=5)],
    ],
    ids=repr,
)
def test_the_audit_sees_through_the_answer_to_another_problem(model):
    X, y = clusters(60)
    if "gamma" in model.get_params():
        model.set_params(gamma=0.5)
    problem = Problem(model, X, y, np.ones(len(y)), None, X)
    audit(problem.fit(), problem)
    with pytest.raises(AssertionError):
        audit(model, replace(problem, weights=np.linspace(1, 1.2, len(y))))


def test_memory_stays_flat_over_a_thousand_fits():
    """A leak of one training set a fit would be 48 MB."""
    X, y = clusters(60, 100)
    searches = [wm.SVCCV(Cs=[1], gammas=[0.01], cv=2), wm.KernelRidgeCV(alphas=[1], gammas=[0.01])]
    others = [wm.SVC(probability=True), wm.SVC(warm_start=True), wm.SVR(n_centers=5)]
    plain = [kind() for kind in dict.fromkeys(KINDS) if "cv" not in kind().get_params()]
    models, process = itertools.cycle([*plain, *others, *searches]), psutil.Process()

    def usage_after(n_fits):
        for model in itertools.islice(models, n_fits):
            model.fit(X.copy(), y).predict(X)
        gc.collect()
        return np.array(
            [process.memory_info().rss, sys.getallocatedblocks(), process.num_threads()]
        )

    before = usage_after(140)
    n_bytes, n_objects, n_threads = usage_after(1008) - before
    assert n_bytes < 8e6
    assert n_objects < 500
    assert n_threads <= 0
