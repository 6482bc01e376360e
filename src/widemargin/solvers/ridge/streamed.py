"""Ridge regression over rows that stay in shards: the normal equations, by conjugate gradients.

A pass sends one vector for each target, and gets one back.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.rows.shards import Pieces
from widemargin.runtime.arrays import Floats
from widemargin.runtime.monitor import Monitor
from widemargin.runtime.team import Team
from widemargin.solvers.linear.features import Basis, Features
from widemargin.solvers.outcome import Stop, certify
from widemargin.solvers.ridge.solve import Solution
from widemargin.solvers.ridge.streamed_inverse import Equations, precondition
from widemargin.solvers.ridge.system import norms

_MOST_ROUGH_PASSES = 20
_LEAST_VIOLATION = 1e-13  # that rounding lets passes reach
_PATIENCE = 30  # passes that lower neither the residual nor the objective


def solve_streamed(
    features: Features,
    targets: Floats,
    weights: Floats,
    alphas: Floats,
    has_intercept: bool,
    tol: float,
    monitor: Monitor,
) -> list[Solution]:
    """For each column of `targets`. The coefficients are those of the features' basis."""
    dealt_weights = features.shards.deal(weights)
    equations = Equations(features, weights, dealt_weights, alphas, has_intercept)
    loss, inverse = _Loss(equations, targets), precondition(equations, tol)
    jobs: list[Callable[[], Any]] = [loss.start, inverse.factorise]
    residuals, scatters = features.team.map(operator.call, jobs)[0]
    slopes = np.zeros(residuals.shape)
    sides, directions = norms(residuals), inverse.solve(residuals)
    sizes = _inner(residuals, directions)
    best: tuple[Floats, ...] = slopes, residuals, scatters, scatters
    passes, idle, least = 0, 0, np.full((2, len(alphas)), math.inf)
    while True:
        # The gradient at the end of a whole step is both a check and a product with the Hessian.
        trials, passes = slopes + directions, passes + 1
        pulls, losses = loss.at(trials)
        left, primals = pulls - alphas[:, None] * trials, losses + alphas * _inner(trials, trials)
        violations, excesses = _ratio(norms(left), sides), _inner(left, inverse.solve(left))
        # The Hessian is at least α, which bounds the gap. Only an exact inverse can do better.
        gaps = np.divide(_inner(left, left), alphas, out=primals.copy(), where=alphas > 0)
        if inverse.is_exact:
            gaps = np.minimum(gaps, np.maximum(excesses, tol**2 * scatters))  # flat directions hide
        allowed = tol * np.maximum(primals, tol * scatters)
        is_near = (violations <= tol) & (excesses <= allowed)
        is_done = is_near & ((gaps <= allowed) | (not inverse.is_rough))
        is_best = is_done | (primals < best[2])  # rounding can lead the search astray
        now = trials, left, primals, gaps
        best = tuple(np.where(is_best, a.T, b.T).T for a, b in zip(now, best, strict=True))
        monitor.report(features, float(violations.max()))
        is_better = np.array([2 * violations, (1 + tol) * primals]) < least
        least = np.where(is_better, [violations, primals], least)
        idle = 0 if is_better[:, ~is_done].any() else idle + 1
        if is_done.all() or idle > _PATIENCE or monitor.out_of_time():
            break
        # A rough inverse may have missed some far-out rows, and proves nothing under a tiny α.
        is_unprovable = (is_near & ((_LEAST_VIOLATION * sides) ** 2 > alphas * allowed)).any()
        if inverse.is_rough and (passes == _MOST_ROUGH_PASSES or is_unprovable):
            inverse = precondition(equations, None)
            inverse.factorise()
            slopes, residuals, directions = trials, left, inverse.solve(left)
            sizes = _inner(residuals, directions)
            continue
        images = residuals - left
        steps = _ratio(_inner(residuals, directions), _inner(directions, images)) * ~is_done
        slopes = slopes + steps[:, None] * directions
        residuals = residuals - steps[:, None] * images
        scaled = inverse.solve(residuals)
        previous, sizes = sizes, _inner(residuals, scaled)
        onward = scaled + _ratio(sizes, previous)[:, None] * directions
        directions = np.where(is_done[:, None], directions, onward)

    trials, left, primals, gaps = best
    violations = _ratio(norms(left), sides)
    stop = Stop.TIME_LIMIT if monitor.out_of_time() else Stop.PRECISION
    coefficients, intercepts = features.coefficients(trials), loss.intercepts(trials)
    solutions = []
    for index, gap in enumerate(np.clip(gaps, 0, primals)):
        certificate = certify(bool(is_done[index]), violations[index], primals[index] - gap, gap)
        own_stop, intercept = None if is_done[index] else stop, float(intercepts[index])
        solutions.append(Solution(coefficients[index], intercept, certificate, passes, own_stop))
        monitor.report(features, certificate.kkt_violation, finished=True)
    return solutions


class _Loss:
    """The squared errors with the best intercepts, and their pull on w: minus half the gradient."""

    def __init__(self, equations: Equations, targets: Floats) -> None:
        self._equations, self._features = equations, equations.features
        weights, self._total = equations.weights, equations.weights.sum()
        self._levels, self._means = np.zeros(targets.shape[1]), np.zeros(self._features.width)
        if equations.has_intercept:
            first = targets[weights.argmax()]
            self._levels = first + (weights / self._total) @ (targets - first)
        self._targets = self._features.shards.deal(targets - self._levels)

    def start(self) -> tuple[Floats, Floats]:
        """As `at` w = 0. It comes first, since its pass also finds the features' means."""
        count, width = len(self._levels), self._features.width
        if not self._equations.has_intercept:
            return self.at(np.zeros((count, width)))
        targets = self._features.shards.map(_with_ones, self._targets)
        pulls, sums, losses = self._pass(targets, np.zeros((count + 1, width + 1)))
        self._means = pulls[-1] / self._total
        return pulls[:-1] - np.outer(sums[:-1], self._means), losses[:-1]

    def at(self, slopes: Floats) -> tuple[Floats, Floats]:
        """The pulls and the losses."""
        theta = np.c_[self._features.coefficients(slopes), -slopes @ self._means]
        pulls, sums, losses = self._pass(self._targets, theta)
        return pulls - np.outer(sums, self._means), losses

    def intercepts(self, slopes: Floats) -> Floats:
        return self._levels - slopes @ self._means

    def _pass(self, targets: Pieces, theta: Floats) -> tuple[Floats, Floats, Floats]:
        features, weights = self._features, self._equations.dealt_weights
        shards = features.shards
        sums = shards.total(_pulls, shards.blocks, features.basis, targets, weights, theta)
        return features.whiten(sums[:, :-2]), sums[:, -2], sums[:, -1]


def _with_ones(targets: Floats) -> Floats:
    return np.c_[targets, np.ones(len(targets))]


def _inner(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


def _pulls(X: Any, basis: Basis, targets: Floats, weights: Floats, theta: Floats) -> Floats:
    """For each target, the weighted errors' sum over the rows, their sum, and the loss."""
    places, slopes = np.flatnonzero(weights), theta[:, :-1].copy()
    errors, weights = targets[places].T - theta[:, -1:], weights[places]
    if slopes.any():
        pulls = np.zeros(slopes.shape)
        for span, rows in basis.batches(X, places):
            errors[:, span] -= rows.times(slopes)
            pulls += rows.transposed_times(errors[:, span] * weights[span])
    else:
        pulls = basis.operator(X, Team(1)).subset(places).transposed_times(errors * weights)
    weighted = errors * weights
    return np.c_[pulls, weighted.sum(axis=1), _inner(weighted, errors)]
