"""Merging repeated rows into weights, and spreading a solution back over them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from widemargin.rows.survey import CHUNK_VALUES
from widemargin.runtime.arrays import Floats, Indices, Matrix, spans, sums_by


@dataclass(frozen=True)
class DistinctRows:
    """The distinct (row, target) pairs that have weight, in their order of first appearance."""

    rows: Indices  # where each first appears
    weights: Floats  # the total over its copies
    copies: Indices  # all rows that have weight, ascending
    owners: Indices  # for each copy, its place in `rows`
    copy_weights: Floats
    weight_before: Floats  # for each copy, the total of the earlier copies of its row

    def spread(self, coefficients: Floats, cost: float) -> tuple[Indices, Floats]:
        """Share out coefficients over the copies, each of which takes up to `cost` × its weight.

        `coefficients` has a column for each distinct row. Return the rows that get any, and their
        columns. The copies are filled in turn, which gives the fewest support vectors and leaves
        at most one copy off its bounds.
        """
        picked = np.flatnonzero(np.take(coefficients.any(axis=0), self.owners))
        owners = self.owners[picked]
        whole = coefficients[:, owners]
        if len(self.copies) == len(self.rows):
            return self.copies[picked], whole
        cost = min(cost, 1e200)  # a hard margin's ∞ × 0 would be undefined
        capacity = cost * self.copy_weights[picked]
        shares = np.clip(np.abs(whole) - cost * self.weight_before[picked], 0, capacity)
        shares = np.where(np.abs(whole) == cost * self.weights[owners], capacity, shares)
        used = shares.any(axis=0)
        return self.copies[picked[used]], (np.sign(whole) * shares)[:, used]


def distinct_rows(
    X: Matrix, targets: NDArray[np.generic], weights: Floats, fingerprints: Floats | None
) -> DistinctRows:
    """Find the repeats among the rows of X. Without fingerprints, every row counts as distinct."""
    copies = np.flatnonzero(weights)
    copy_weights = weights[copies]
    places = np.arange(len(copies))
    leaders = places.copy()
    weight_before = np.zeros(len(copies))
    if fingerprints is not None:
        keys = fingerprints[copies]
        order = np.argsort(keys)
        tied = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
        if len(tied):
            suspects = np.unique(np.concatenate([order[tied], order[tied + 1]]))
            suspects = suspects[np.lexsort((targets[copies[suspects]], keys[suspects]))]
            earlier, later = copies[suspects[:-1]], copies[suspects[1:]]
            repeats = fingerprints[earlier] == fingerprints[later]
            repeats &= targets[earlier] == targets[later]
            repeats[repeats] = _are_equal(X, earlier[repeats], later[repeats])
            run_starts = np.maximum.accumulate(
                np.concatenate([[0], ~repeats * places[1 : len(suspects)]])
            )
            leaders[suspects] = suspects[run_starts]
            weight_before[suspects] = _running_totals(copy_weights[suspects], run_starts)
    is_leader = leaders == places
    owners = (np.cumsum(is_leader) - 1)[leaders]
    totals = sums_by(owners, copy_weights)
    return DistinctRows(copies[is_leader], totals, copies, owners, copy_weights, weight_before)


def _are_equal(X: Matrix, first: Indices, second: Indices) -> NDArray[np.bool_]:
    values_per_row = X.nnz / X.shape[0] + 1 if sp.issparse(X) else X.shape[1]
    equal = np.empty(len(first), dtype=bool)
    for span in spans(len(first), CHUNK_VALUES / values_per_row):
        if sp.issparse(X):
            equal[span] = _have_equal_entries(X, first[span], second[span])
        elif sp.issparse(rows := X[first[span]]):  # from a cluster
            both, places = sp.vstack([rows, X[second[span]]], "csr"), np.arange(rows.shape[0])
            equal[span] = _have_equal_entries(both, places, places + len(places))
        else:
            equal[span] = (rows == X[second[span]]).all(axis=1)
    return equal


def _have_equal_entries(X: Matrix, first: Indices, second: Indices) -> NDArray[np.bool_]:
    lengths = X.indptr[first + 1] - X.indptr[first]
    equal = lengths == X.indptr[second + 1] - X.indptr[second]
    owners = np.arange(len(first)).repeat(lengths := lengths * equal)
    within = np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]
    a, b = X.indptr[first][owners] + within, X.indptr[second][owners] + within
    equal[owners[(X.indices[a] != X.indices[b]) | (X.data[a] != X.data[b])]] = False
    return equal


def _running_totals(weights: Floats, run_starts: Indices) -> Floats:
    """For each item, the sum of those before it in its run.

    Summed by doubling, as differences of one cumulative sum would lose small weights beside large.
    """
    depth = np.arange(len(weights)) - run_starts
    totals = np.where(depth > 0, np.concatenate([[0], weights[:-1]]), 0.0)
    stride = 1
    while len(deep := np.flatnonzero(depth > stride)):
        totals[deep] += totals[deep - stride]
        stride *= 2
    return totals
