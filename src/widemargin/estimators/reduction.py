"""From a kernel problem to a linear one, over the span of `n_centers` of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin import formulas
from widemargin.estimators.center_lift import (
    Projection,
    is_distant,
    lifted_rows,
    loses_columns,
    loses_monomials,
)
from widemargin.estimators.expansion import Expansion, Part
from widemargin.estimators.kernel_choice import check_size, is_convex, settle_formula
from widemargin.estimators.lift import Lift
from widemargin.gram.base import Gram
from widemargin.gram.centers import Centers
from widemargin.gram.pivots import choose_centers
from widemargin.kernels.features import polynomial_features
from widemargin.kernels.values import GammaResolver
from widemargin.rows.lottery import draw_rows
from widemargin.rows.shards import LocalShards, Shards
from widemargin.runtime.arrays import Floats, Indices, sums_by
from widemargin.runtime.team import Team
from widemargin.solvers.linear.features import (
    MOST_VALUES,
    Features,
    MappedFeatures,
    NystromFeatures,
)
from widemargin.solvers.outcome import Certificate, worst_of

_MOST_CENTERS = 10_000
_CANDIDATES_PER_CENTER, _LEAST_CANDIDATES = 2, 1000
_LARGE_VALUE = 1e4  # of the kernel; from here on, what its rounding hides could change the answer
_UNEVEN = 1e-9  # the novelty of the least centre, over the size of the greatest
_LIFTED_VALUE_COST = 500  # in multiply-adds


@dataclass(frozen=True)
class Reduction:
    features: Features
    centers: Centers
    support: Indices  # the centres' rows in X
    squared_radius: float  # of the centres, in feature space
    projection: Projection | None = None  # what makes the features, unless kernel values do

    def answer(self, coefficients: Floats, intercepts: Floats) -> tuple[Expansion, Floats]:
        """The model with these coefficients of the features' basis, and those of its centres.

        It tolerates no rounding: the coefficients are large, and cancel in the outputs.
        """
        formula, vectors = self.centers.formula, self.centers.vectors
        if self.projection is not None:
            w, intercepts = self.projection.restore(coefficients, intercepts)
            is_lifted = formula != formulas.LINEAR
            return Expansion(formula, w, [], intercepts, 0.0, is_lifted), self.projection.dual(w)
        coefficients = np.ascontiguousarray(coefficients)
        if formula == formulas.LINEAR:
            w = np.ascontiguousarray(coefficients @ vectors)
            return Expansion(formula, w, [], intercepts, 0.0), coefficients
        part = Part(np.arange(len(self.support)), coefficients, np.arange(len(coefficients)))
        return Expansion(formula, vectors, [part], intercepts, 0.0), coefficients

    def certificate(self, certificates: Sequence[Certificate]) -> Certificate:
        return replace(worst_of(certificates), n_centers=len(self.support))


def reduce_kernel(
    X: Any,
    targets: NDArray[Any],
    weights: Floats,
    choose: Callable[[GammaResolver], formulas.Formula],
    n_centers: int,
    team: Team,
    may_centre: bool = False,
) -> Reduction:
    """`targets` holds the rows' class codes, or has a column for each real target.

    The features `may_centre` if the problem is the same wherever their origin lies.
    """
    chances, has_classes = np.sign(weights), targets.ndim == 1
    if has_classes:  # applied twice, to candidates and to centres, this evens the classes out
        chances *= np.take(sums_by(targets, weights) ** -0.5, targets)
    _check_request(choose(lambda _: 1.0), n_centers, int(np.count_nonzero(chances)))
    formula = settle_formula(X, weights, choose, team)[0]

    def shards_for(row_cost: float = 1e3) -> Shards:
        return X if isinstance(X, Shards) else LocalShards(X, team, row_cost)

    shards, wanted = shards_for(), max(_CANDIDATES_PER_CENTER * n_centers, _LEAST_CANDIDATES)
    candidates = draw_rows(shards, chances, wanted)
    pool = Centers.of(formula, shards[candidates])
    gram = _checked_gram(pool, len(candidates), team)
    known, odds = targets[candidates], chances[candidates]
    known = np.equal.outer(known, np.unique(known)).astype(float) if has_classes else known
    places, factor = choose_centers(gram, odds, known, n_centers)
    squared_radius = float(np.einsum("ij,ij->i", factor, factor).max())

    is_large = gram.rounding().size.max() ** 2 >= _LARGE_VALUE
    is_uneven = is_large and factor.diagonal().min() ** 2 < _UNEVEN * squared_radius
    projection, is_lossy = None, is_large and len(places) < n_centers
    if _can_lift(X, pool, n_centers):
        most = min(n_centers, polynomial_features(formula, pool.vectors[:1]).shape[1])
        if (is_blurred := is_uneven or is_distant(gram)) or len(places) < most:
            rows, even = lifted_rows(pool, team)
            lifted_places = choose_centers(even, odds, known, n_centers)[0]
            if is_blurred or len(lifted_places) > len(places):
                places = lifted_places
                projection = Projection.of(formula, rows, places, may_centre)
        is_lossy = is_large and len(places) < most and loses_monomials(pool)
    elif is_lossy:
        is_lossy = loses_columns(pool, len(places))
    if is_lossy:
        raise ValueError(
            "With n_centers, this kernel would lose the narrow columns of X in the rounding of the "
            "wide or distant ones. Centre and scale the columns, or use n_centers=None."
        )

    centers = pool.subset(places)
    if projection is None:
        row_cost = gram.cost * len(places)
        features: Features = NystromFeatures(shards_for(row_cost), team, centers, factor, row_cost)
    else:
        shards = shards_for(_LIFTED_VALUE_COST * len(projection.origin))
        features = MappedFeatures(shards, team, projection.coordinates, len(places))
    return Reduction(features, centers, candidates[places], squared_radius, projection)


def _check_request(formula: formulas.Formula, n_centers: int, n_rows: int) -> None:
    if isinstance(formula, formulas.Precomputed):
        raise ValueError("n_centers cannot be used with a precomputed kernel, which is all there.")
    if min(n_centers, n_rows) > _MOST_CENTERS:
        raise ValueError(
            f"n_centers={n_centers} is more than the {_MOST_CENTERS:,} that are supported. "
            "Use fewer, or n_centers=None for the exact fit."
        )


def _checked_gram(pool: Centers, count: int, team: Team) -> Gram:
    check_size(gram := pool.gram(pool.vectors, team), np.arange(count))
    if not is_convex(pool.formula, gram, np.arange(count)):
        raise ValueError(
            "n_centers needs a positive semi-definite kernel, and this one is indefinite. Use "
            "another, or n_centers=None for the exact fit."
        )
    return gram


def _can_lift(X: Any, pool: Centers, n_centers: int) -> bool:
    """A shard's features are formed at once, and only local shards are cut to suit them."""
    if not (formulas.is_built_in(pool.formula) and Lift.is_possible(pool.formula, pool.vectors)):
        return False
    is_any_size = pool.formula == formulas.LINEAR or not isinstance(X, Shards)
    return is_any_size or np.diff(X.edges).max() * n_centers <= MOST_VALUES
