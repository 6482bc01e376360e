"""Ordinary ridge regression, as a system in the smaller of n and d."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.gram.base import Gram, Grams
from widemargin.gram.factored import FactoredGram
from widemargin.rows.stored import StoredRows, arrange, far_origin
from widemargin.runtime.arrays import Floats, Matrix, to_dense
from widemargin.solvers.outcome import Stop, certify
from widemargin.solvers.ridge.normal import Factor, factorise, searcher
from widemargin.solvers.ridge.solve import SMALL, Settings, Solution, solve
from widemargin.solvers.ridge.system import System, norms

_CORRECTIONS, _EXACT_ENOUGH, _LAST_DIGITS = 3, 1e-9, 1e-12
_MOST_QR_WORK = 1e9  # it cannot be interrupted


def solve_linear(
    system: System, targets: Floats, X: Matrix, gram: Gram, settings: Settings
) -> tuple[list[Solution], Floats]:
    """As `solve`, for `gram` = XXᵀ. Also return w for each target."""
    # Only an intercept can absorb a shift of the columns.
    origin = far_origin(X, system.rows) if system.has_intercept else np.zeros(X.shape[1])
    is_wide, is_shifted = X.shape[1] >= len(system.rows), origin.any()
    if is_wide and len(system.rows) <= SMALL and not is_shifted:
        rows = StoredRows.of(X, gram.team).subset(system.rows)
        return _in_rows(system, targets, rows, gram, settings)
    rows = arrange(X, system.rows, gram.team, origin).subset(system.rows)
    if is_wide:
        own = replace(system, rows=np.arange(rows.n_rows))
        factored = FactoredGram(rows.to_matrix(), rows.team)
        solutions, slopes = _in_rows(own, targets, rows, factored, settings)
    else:
        solutions, slopes = _in_columns(system, targets, rows, settings)
    moved = [
        each._replace(intercept=each.intercept - float(w @ origin))
        for each, w in zip(solutions, slopes, strict=True)
    ]
    return moved, slopes


def _in_rows(
    system: System, targets: Floats, rows: StoredRows, gram: Gram, settings: Settings
) -> tuple[list[Solution], Floats]:
    solutions = solve(system, targets, Grams(gram, gram), settings)
    is_stuck = any(each.stop in (Stop.PRECISION, Stop.STALLED) for each in solutions)
    if is_stuck and system.alpha and rows.n_rows**2 * rows.n_columns <= _MOST_QR_WORK:
        # XXᵀ has lost the small columns beside the large. In a basis of the rows' span, they last.
        X = to_dense(rows.to_matrix())
        basis = np.linalg.qr(X.T).Q
        settings.monitor.restart()
        solutions, slopes = _in_columns(
            system, targets, StoredRows.of(X @ basis, rows.team), settings
        )
        return solutions, slopes @ basis.T
    return solutions, rows.transposed_times(np.array([each.coefficients for each in solutions]))


def _in_columns(
    system: System, targets: Floats, rows: StoredRows, settings: Settings
) -> tuple[list[Solution], Floats]:
    equations = _NormalEquations(system, targets, rows)
    if factor := factorise(system, rows, equations.means, settings.memory):
        fit, verdicts = equations.solve_by(factor, settings.tol)
        inverse = factor.solve
    else:
        search = searcher(system, rows, settings)
        found = search(equations.sides, True)
        fit = equations.fit_at(np.array([each.coefficients for each in found]))
        gaps = equations.blind_gaps(fit).tolist()
        verdicts = [
            _Verdict(gap, each.stop, each.steps) for gap, each in zip(gaps, found, strict=True)
        ]

        def inverse(sides: Floats, /) -> Floats:
            return np.array([each.coefficients for each in search(sides, False)])

    solutions = equations.solutions(fit, verdicts, inverse)
    for solution in solutions if factor else ():
        settings.monitor.report(equations, solution.certificate.kkt_violation, finished=True)
    return solutions, fit.slopes


class _Fit(NamedTuple):
    """A row for each target."""

    slopes: Floats
    errors: Floats
    pulls: Floats  # XᵀW errors
    gradients: Floats  # the residuals of the equations


class _Verdict(NamedTuple):
    gap: float
    stop: Stop | None
    steps: int = 1


class _NormalEquations:
    """(XᵀWX + αI)w = XᵀWy, with X and y centred if there is an intercept."""

    def __init__(self, system: System, targets: Floats, rows: StoredRows) -> None:
        self._rows, self._weights, self._alpha = rows, system.roots**2, system.alpha
        self._is_centred, self._levels = system.has_intercept, system.levels(targets)
        self._targets = targets - self._levels[:, None]
        self.means = np.zeros(rows.n_columns)
        if system.has_intercept:
            self.means = rows.transposed_times(system.constant**2)
        self.sides = self._pulls(self._targets)

    def fit_at(self, slopes: Floats) -> _Fit:
        errors = self._targets - self._outputs(slopes)
        pulls = self._pulls(errors)
        return _Fit(slopes, errors, pulls, pulls - self._alpha * slopes)

    def solve_by(self, factor: Factor, tol: float) -> tuple[_Fit, list[_Verdict]]:
        """The gap is gᵀH⁻¹g, for the residual g and the matrix H."""
        slopes, sizes = factor.solve(self.sides), self._targets**2 @ self._weights
        for _ in range(1 + _CORRECTIONS):
            fit = self.fit_at(slopes)
            moves = factor.solve(fit.gradients)
            gaps = np.abs((moves * fit.gradients).sum(axis=1))
            if not factor.is_delicate and (gaps <= min(tol, _LAST_DIGITS) ** 2 * sizes).all():
                break
            slopes = slopes + moves
        stops = [None if is_met else Stop.PRECISION for is_met in gaps <= tol**2 * sizes]
        proved = gaps if factor.is_whole else self.blind_gaps(fit)
        return fit, list(map(_Verdict, proved.tolist(), stops))

    def blind_gaps(self, fit: _Fit) -> Floats:
        """What holds of any X. Without a penalty, a small residual bounds nothing."""
        if not self._alpha:
            return np.full(len(fit.slopes), np.inf)
        with np.errstate(over="ignore"):
            return norms(fit.gradients) ** 2 / self._alpha

    def solutions(
        self, fit: _Fit, verdicts: list[_Verdict], inverse: Callable[[Floats], Floats]
    ) -> list[Solution]:
        alpha, weights, lengths = self._alpha, self._weights, norms(fit.slopes)
        # Dividing by α magnifies rounding, so c is moved until Xᵀc = w.
        coefficients = fit.errors * weights / alpha if alpha else np.zeros(fit.errors.shape)
        shortfalls = fit.slopes - fit.pulls / alpha if alpha else fit.slopes
        if (norms(shortfalls) > _EXACT_ENOUGH * lengths).any():
            coefficients += self._outputs(inverse(shortfalls)) * weights
        primals = (fit.errors**2 @ weights + alpha * lengths**2).tolist()
        intercepts = (self._levels - fit.slopes @ self.means).tolist()
        left, sides = norms(fit.gradients).tolist(), norms(self.sides).tolist()
        solutions = []
        for at, (gap, stop, steps) in enumerate(verdicts):
            gap = min(gap, primals[at])  # the objective is never negative
            certificate = certify(not stop, left[at] / (sides[at] or 1), primals[at] - gap, gap)
            solutions.append(Solution(coefficients[at], intercepts[at], certificate, steps, stop))
        return solutions

    def _outputs(self, slopes: Floats) -> Floats:
        outputs = self._rows.times(slopes)
        return outputs - (slopes @ self.means)[:, None] if self._is_centred else outputs

    def _pulls(self, errors: Floats) -> Floats:
        weighted = errors * self._weights
        pulls = self._rows.transposed_times(weighted)
        return pulls - np.outer(weighted.sum(axis=1), self.means) if self._is_centred else pulls
