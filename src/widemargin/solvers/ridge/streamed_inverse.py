"""The preconditioner of a streamed ridge fit: the inverse of the normal equations' matrix."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.gram.base import FLOAT64
from widemargin.gram.centers import Whitening
from widemargin.rows.lottery import generator_for
from widemargin.rows.shards import Pieces
from widemargin.runtime.arrays import Floats, Values
from widemargin.runtime.team import Team
from widemargin.runtime.updates import subtract_product
from widemargin.solvers.linear.features import Basis, Features, NystromFeatures
from widemargin.solvers.linear.systems import LARGEST_FACTOR, Map, inverse_of
from widemargin.solvers.ridge.streamed_plan import Plan, cheapest_plan


class Equations(NamedTuple):
    """All but their right-hand sides."""

    features: Features
    weights: Floats
    dealt_weights: Pieces
    alphas: Floats  # one for each target
    has_intercept: bool


class Preconditioner:
    """The identity, for features too many to factorise."""

    is_exact = is_rough = False  # a rough one has an exact one to fall back on

    def factorise(self) -> None:
        """Finish the set-up, on one thread."""

    def solve(self, residuals: Floats) -> Floats:
        """With a row for each target."""
        return residuals.copy()


class _ByColumns(Preconditioner):
    def __init__(self, equations: Equations, plan: Plan, basis: Basis) -> None:
        self._equations, self._inverses = equations, dict[float, Map]()
        self.is_exact, self.is_rough = plan.is_exact, not plan.is_exact
        self._unit = float(equations.weights.max())  # keeps float32 in range
        shards = equations.features.shards
        sample = equations.dealt_weights, self._unit, plan.share, Pieces(shards.edges[:-1])
        self._normal = shards.total(_normal, shards.blocks, basis, *sample)

    def factorise(self) -> None:
        width = self._equations.features.width
        order = width + self._equations.has_intercept  # whose column is the last
        for alpha in set(self._equations.alphas):
            hessian = np.multiply(self._normal[:order, :order], self._unit, dtype=FLOAT64)
            self._penalise(hessian[:width, :width], alpha)
            self._inverses[alpha] = inverse_of(hessian, np.zeros(order))
        del self._normal

    def solve(self, residuals: Floats) -> Floats:
        sides = np.c_[residuals, np.zeros((len(residuals), int(self._equations.has_intercept)))]
        solved = [self._inverses[a](v) for a, v in zip(self._equations.alphas, sides, strict=True)]
        return np.array(solved)[:, : residuals.shape[1]]

    def _penalise(self, hessian: Floats, alpha: float) -> None:
        hessian[np.diag_indices(len(hessian))] += alpha


class _ByKernelValues(_ByColumns):
    """Once whitened, they are diag(I, R) times the features, where R = L[rank:, rank:]."""

    def __init__(self, equations: Equations, plan: Plan, features: NystromFeatures) -> None:
        self._features, self._rank = features, plan.rank
        whitening = Whitening.of(features.factor, plan.rank, plan.dtype)
        basis = features.shards.share(replace(features.centers, whitening=whitening))
        super().__init__(equations, plan, basis)

    def solve(self, residuals: Floats) -> Floats:
        rest, sides = np.s_[:, self._rank :], residuals.copy()
        root = self._features.factor[self._rank :, self._rank :]
        sides[rest] = sides[rest] @ root.T
        solved = super().solve(sides)
        solved[rest] = solved[rest] @ root
        return solved

    def _penalise(self, hessian: Floats, alpha: float) -> None:
        """RRᵀ comes from the centres' kernel values, at a fraction of the product's cost."""
        rank, centers = self._rank, self._features.centers
        super()._penalise(hessian[:rank, :rank], alpha)
        if len(rest := np.arange(rank, len(hessian))):
            tail = self._features.factor[rank:, :rank]
            penalty = centers.gram(centers.vectors, Team(1)).block(rest, rest)[:, : len(rest)]
            subtract_product(penalty, tail, tail.T.copy())
            penalty *= alpha
            hessian[rank:, rank:] += penalty


def precondition(equations: Equations, tol: float | None) -> Preconditioner:
    """The most economical one for this tolerance. With None, one that is not rough."""
    features = equations.features
    if isinstance(features, NystromFeatures):
        plan = cheapest_plan(features, equations.weights, equations.alphas.min(), tol)
        return _ByKernelValues(equations, plan, features)
    if features.width <= LARGEST_FACTOR:
        return _ByColumns(equations, Plan(), features.basis)
    return Preconditioner()


def _normal(X: Any, basis: Basis, weights: Floats, unit: float, share: float, seed: int) -> Values:
    places = np.flatnonzero(weights * (generator_for(seed).random(len(weights)) < share))
    return basis.operator(X, Team(1)).subset(places).normal_matrix(weights[places] / (unit * share))
