"""Seeded random problems: the KKT conditions, and what must not change the answer."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import MODELS, clusters, scores

from widemargin import SVC, kernels

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32 - 1)
sizes = st.sampled_from([12, 60, 199, 330, 700])
gammas = st.floats(-2, 0.5).map(lambda power: 10**power)
any_kernel = st.one_of(
    st.just(kernels.Linear()),
    st.builds(kernels.Gaussian, gammas),
    st.builds(kernels.Laplace, gammas, st.sampled_from([1, 2])),
    st.builds(kernels.Polynomial, st.integers(1, 3), gammas, st.sampled_from([0, 1])),
    st.builds(kernels.Sigmoid, gammas, st.sampled_from([-1, 0, 1])),
)


@settings(quick, max_examples=120)
@given(seeds, sizes, st.integers(1, 12), st.integers(2, 4), any_kernel, st.floats(-3, 4))
def test_kkt_conditions(seed, n_rows, n_features, n_classes, kernel, log_C):
    X, y = clusters(n_rows, n_features, n_classes, seed=seed)
    X = X.round(seed % 3 * 4)  # a third of the problems are full of duplicates
    weights = np.random.default_rng(seed).choice([0.2, 1, 3], n_rows)
    model = SVC(kernel=kernel, C=10**log_C).fit(X, y, sample_weight=weights)
    violation = oracle.svc_violation(model, oracle.kernel_matrix(kernel, X, X), y, weights)
    assert violation <= model.tol
    assert model.certificate_.kkt_violation == pytest.approx(violation, abs=model.tol / 10)


def _fit(model, X, y, **options):
    return model(gamma=0.4, tol=1e-7).fit(X, y, **options)


@quick
@given(seeds, sizes, st.sampled_from(MODELS))
def test_row_order(seed, n_rows, model):
    X, y = clusters(n_rows, seed=seed)
    order = np.random.default_rng(seed).permutation(n_rows)
    shuffled = _fit(model, X[order], y[order])
    assert_allclose(scores(shuffled, X), scores(_fit(model, X, y), X), atol=1e-4)


@quick
@given(seeds, sizes, st.sampled_from(MODELS), st.sampled_from([-7.0, 1e4, 1.7e9]))
def test_translation_under_rbf(seed, n_rows, model, shift):
    X, y = clusters(n_rows, seed=seed)
    X = np.round(X * 1024) / 1024  # so that the shift is exact
    moved = _fit(model, X + shift, y)
    assert_allclose(scores(moved, X + shift), scores(_fit(model, X, y), X), atol=1e-4)


@quick
@given(seeds, sizes, st.sampled_from(MODELS))
def test_weight_of_two_is_a_repeated_row(seed, n_rows, model):
    X, y = clusters(n_rows, seed=seed)
    doubled = np.arange(n_rows) % 5 == 0
    weighted = _fit(model, X, y, sample_weight=1 + doubled)
    # The copies are moved by a hair, or they would be merged into the very same problem.
    repeated = _fit(model, np.r_[X, X[doubled] + 1e-12], np.r_[y, y[doubled]])
    assert_allclose(scores(weighted, X), scores(repeated, X), atol=1e-4)
