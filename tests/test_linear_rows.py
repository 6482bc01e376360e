"""The row operator against plain matrix products."""

from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from widemargin.rows.stored import StoredRows, arrange, products
from widemargin.runtime.team import Team
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.row_factor import RowFactor


def assert_acts_like(design, A, rng):
    V, U = rng.normal(size=(2, A.shape[1])), rng.normal(size=(2, len(A)))
    U[U < 0] = 0
    some = np.arange(0, len(A), len(A) // 5 + 1)
    for actual, expected in [
        (design.times(V), V @ A.T),
        (design.times(V[0]), A @ V[0]),
        (design.transposed_times(U), U @ A),
        (design.transposed_times(U[1]), U[1] @ A),
        (np.tril(design.normal_matrix(U[0])), np.tril(A.T * U[0] @ A)),
        (design.normal_diagonal(U[0]), U[0] @ A**2),
        (design.squared_norms(), (A**2).sum(axis=1)),
        (design.gram_rows(some), A[some] @ A.T),
    ]:
        assert_allclose(actual, expected, atol=1e-9)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 30), st.integers(1, 35)),
    count=st.integers(1, 40),
    n_groups=st.integers(0, 2),
    is_sparse=st.booleans(),
)
def test_any_subset_with_any_intercepts(shape, count, n_groups, is_sparse):
    rng = np.random.default_rng(shape)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.4)
    places = rng.integers(len(X), size=count)
    edges = [[], [0, count], [0, count // 2, count]][n_groups]
    indicators = np.eye(2)[(np.arange(count) >= count // 2) * (n_groups // 2), :n_groups]
    rows = StoredRows.of(sp.csr_array(X) if is_sparse else X, Team(1)).subset(places)
    assert_acts_like(Design(rows, edges), np.c_[X[places], indicators], rng)


@pytest.mark.parametrize("density", [0.1, 0.9])
def test_rows_that_are_cut_into_pieces(density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 43)) * (rng.random((50_000, 43)) < density)
    origin = np.r_[5.0, np.zeros(42)]
    with Team(2) as team:
        rows = arrange(X, np.arange(len(X)), team, origin)
        assert (rows.store.width == 0) == (density < 0.5)
        assert_acts_like(Design(rows, []), X - origin, rng)


@pytest.mark.parametrize("width", [1, 3, 8, 21])
@pytest.mark.parametrize("n_rows", [2, 7, 1030])
def test_products_have_the_same_bits_in_either_order(n_rows, width):
    rng = np.random.default_rng(width)
    X, V = rng.normal(size=(n_rows, width)), rng.normal(size=(3, width))
    by_columns = products(np.asfortranarray(X), V, Team(1))
    assert np.array_equal(by_columns, products(X, V, Team(1)))
    assert_allclose(by_columns, V @ X.T, atol=1e-13)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_revised_factor_solves_as_a_fresh_one(n_outputs, monkeypatch):
    rng = np.random.default_rng(n_outputs)
    X, v = rng.normal(size=(400, 90)), rng.normal(size=(n_outputs, 90))
    design, factor = Design(StoredRows.of(X, Team(1)), []), RowFactor()
    start = Mock(wraps=factor._start)
    monkeypatch.setattr(factor, "_start", start)
    mixes, is_free = (
        rng.normal(size=(n_outputs, 400, n_outputs)),
        rng.random((400, n_outputs)) < 0.6,
    )
    for step in range(20):
        is_free ^= rng.random(is_free.shape) < 0.01 * (step % 3)
        mixes[:, rng.integers(400)] *= 2
        places = np.flatnonzero(is_free.any(axis=1))
        owners, own = np.nonzero(is_free[places])[0], mixes[:, is_free]
        V = (own.T[:, :, None] * X[places[owners], None]).reshape(len(owners), -1)
        expected = V.T @ np.linalg.solve(np.eye(len(V)) + V @ V.T, V @ v.ravel())
        correct = factor.correction(design.subset(places), places, owners, own)
        assert_allclose(correct(v).ravel(), expected, atol=1e-9)
    assert 1 < start.call_count < 8
