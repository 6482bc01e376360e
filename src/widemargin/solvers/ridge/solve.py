"""From a system to a certified solution: which precision to work in, and when to believe it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin.gram.base import FLOAT32, FLOAT64, Gram, Grams
from widemargin.runtime.arrays import Floats, Indices, spans
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.outcome import Certificate, Stop, certify
from widemargin.solvers.ridge.inverse import Inverse
from widemargin.solvers.ridge.kept import kept_if_costly
from widemargin.solvers.ridge.panels import jitter
from widemargin.solvers.ridge.product import Product
from widemargin.solvers.ridge.search import Directions
from widemargin.solvers.ridge.system import System, norms

# Systems up to this size are solved to the last digits, in float64.
SMALL = 500
_LARGEST_SPECTRUM = 1200  # rows; an eigendecomposition cannot be interrupted
_EVEN_SIZES = 1e8  # beyond this ratio it would take the small rows for rounding errors
_TARGETS_AT_ONCE = 16
_MOST_DIRECTIONS = 512
_DIRECTIONS_SHARE = 0.15  # of the memory
_AIM = 0.8  # of the tolerance, which leaves room for rounding
_PLATEAU = 50  # steps that gain under 1% in all have reached the least residual there is
_UNSOLVED = 1e-3  # a relative residual that float64 cannot get under shows a singular matrix
_SAFE_ALPHA = 1e-10  # of the trace


@dataclass(frozen=True)
class Settings:
    tol: float
    memory: int  # bytes, for the factor and the directions
    monitor: Monitor
    to_last_digits: bool = False


class Solution(NamedTuple):
    """For one target."""

    coefficients: Floats
    intercept: float
    certificate: Certificate
    steps: int
    stop: Stop | None


def solve(
    system: System, targets: Floats, grams: Grams, settings: Settings, guesses: Floats | None = None
) -> list[Solution]:
    """Solve for each row of `targets`. BLAS must be kept to one thread meanwhile.

    `guesses` are coefficients to start from, where they are better than none.
    """
    grams = kept_if_costly(grams, system.rows, settings.memory)
    solver = _Solver(system, grams, settings, len(targets))
    levels = system.levels(targets)
    solutions = []
    for group in spans(len(targets), solver.group_size):
        sides = (targets[group] - levels[group, None]) * system.roots
        units = np.abs(sides).max(axis=1)  # keeps the squares in range
        units[units == 0] = 1
        sides /= units[:, None]
        starts = None if guesses is None else guesses[group] / system.roots / units[:, None]
        found = solver.run(sides, starts)
        for side, unit, level, vector, residual in zip(
            sides, units, levels[group], found.vectors, found.residuals, strict=True
        ):
            if system.has_intercept:
                offset = residual @ system.constant
                residual = residual - offset * system.constant
                level += unit * offset / np.linalg.norm(system.roots)
            certificate = _certify(system.alpha, side, vector, residual, float(unit), settings.tol)
            stop = None if certificate.converged else found.stop or Stop.PRECISION
            coefficients = unit * vector * system.roots
            solutions.append(Solution(coefficients, float(level), certificate, found.steps, stop))
            settings.monitor.report(solver, certificate.kkt_violation, finished=True)
    return solutions


def _certify(
    alpha: float, side: Floats, vector: Floats, residual: Floats, unit: float, tol: float
) -> Certificate:
    """For the objective ‖y − f‖² + α‖f‖², whose duality gap is the squared residual."""
    gap = float(residual @ residual)
    relative = math.sqrt(gap / (side @ side or 1.0))
    scaled = certify(relative <= tol, relative, alpha * float(vector @ (side + residual)), gap)
    primal, dual = scaled.primal * unit * unit, scaled.dual * unit * unit
    return Certificate(scaled.converged, relative, primal, dual, scaled.duality_gap)


class _Found(NamedTuple):
    vectors: Floats
    residuals: Floats  # in float64, and before the intercept has taken its part
    steps: int
    stop: Stop | None


class _Solver:
    """Keeps the inverse from one group of targets to the next."""

    def __init__(self, system: System, grams: Grams, settings: Settings, n_targets: int) -> None:
        self._system, self._exact, self._settings = system, grams.exact, settings
        self._count = count = len(system.rows)
        room = int(_DIRECTIONS_SHARE * settings.memory) // (2 * FLOAT64.itemsize * count)
        self._capacity = min(max(room, 32), _MOST_DIRECTIONS)
        self.group_size = min(self._capacity // 16, _TARGETS_AT_ONCE)
        self._n_solves = math.ceil(n_targets / 4)  # targets in one group share much of the work
        self._check = Product(system, grams.exact)
        self._sizes = system.sizes(grams.exact)
        self._to_last_digits = settings.to_last_digits or count <= SMALL
        self._start(grams.fast if self._bears_float32() else grams.exact)

    def run(self, sides: Floats, starts: Floats | None) -> _Found:
        system, is_small = self._system, self._count <= _LARGEST_SPECTRUM
        if is_small and self._is_plainly_singular():
            return self._least_squares(sides)
        found = self._refine(sides, starts)
        if found.stop in (None, Stop.TIME_LIMIT):
            return found
        if (norms(system.project(found.residuals)) <= _UNSOLVED * norms(sides)).all():
            return found
        if is_small:
            return self._least_squares(sides)
        if system.alpha >= (alpha := _SAFE_ALPHA * self._sizes.sum()):
            return found
        # The least-squares answer is the limit of ridge answers, so take one near that limit.
        del self._inverse, self._directions
        grams = Grams(self._exact, self._exact)
        safe = replace(system, alpha=alpha)
        near = _Solver(safe, grams, self._settings, len(sides))._refine(sides)
        self._start(self._exact)
        residuals = near.residuals + (alpha - system.alpha) * near.vectors
        return _Found(near.vectors, residuals, found.steps + near.steps, near.stop)

    def _bears_float32(self) -> bool:
        if self._to_last_digits:
            return False
        system, count = self._system, self._count
        blur = max(4 * jitter(count, FLOAT32), count * float(np.finfo(FLOAT32).eps) / 4)
        is_in_range = 1e-12 < system.roots.min() <= system.roots.max() < 1e12
        return bool(is_in_range and system.alpha >= blur * self._sizes.mean())

    def _is_plainly_singular(self) -> bool:
        sizes, largest = self._sizes, self._sizes.max()
        if self._system.alpha > jitter(self._count, FLOAT64) * largest:
            return False
        is_even = largest < _EVEN_SIZES * sizes[sizes > 0].min(initial=np.inf)
        return bool(is_even and self._inverse.is_singular)

    def _start(self, gram: Gram) -> None:
        self._gram = gram
        memory = (1 - _DIRECTIONS_SHARE) * self._settings.memory
        give_up = self._settings.monitor.out_of_time
        self._inverse = Inverse(self._system, gram, memory, self._n_solves, give_up)
        self._directions = Directions(self._system, self._inverse, self._capacity)

    def _refine(self, sides: Floats, starts: Floats | None = None) -> _Found:
        """Search for as long as rounding allows, recompute the residual in float64, and repeat."""
        system, tol = self._system, self._settings.tol
        vectors, residuals = np.zeros(sides.shape), sides.copy()
        lengths, left, steps = norms(sides), norms(system.project(sides)), 0

        def take_if_better(active: Indices, trials: Floats) -> Floats:
            """Return the share of each residual that the trial leaves."""
            checked = sides[active] - self._check(trials)
            found = norms(system.project(checked))
            gains = found / np.maximum(left[active], 1e-300)
            better = active[is_better := gains < 1]
            vectors[better], residuals[better] = trials[is_better], checked[is_better]
            left[better] = found[is_better]
            return gains

        is_direct = self._inverse.is_exact and self._gram is self._exact
        if is_direct:
            steps = 1
            take_if_better(np.arange(len(sides)), self._inverse.solve(sides))
        # Without a penalty, a start could keep a part that the shortest solution lacks.
        elif (
            starts is not None and starts.any() and system.alpha >= _SAFE_ALPHA * self._sizes.sum()
        ):
            take_if_better(np.arange(len(sides)), system.project(starts))
        self._directions.clear()
        while True:
            goals = tol * lengths
            if self._to_last_digits:
                goals = np.minimum(goals, system.noise(self._exact, vectors) + 1e-15 * lengths)
            if not len(active := (left > goals).nonzero()[0]):
                return _Found(vectors, residuals, steps, None)
            if steps and self._settings.monitor.out_of_time():
                return _Found(vectors, residuals, steps, Stop.TIME_LIMIT)
            remaining = system.project(residuals[active])
            if is_direct and steps == 1:  # one plain correction is usually all that it needs
                steps = 2
                take_if_better(active, vectors[active] + self._inverse.solve(remaining))
                continue
            moves, taken = self._search(remaining, _AIM * goals[active], lengths[active])
            steps += taken
            gains = take_if_better(active, system.project(vectors[active] + moves))
            if self._settings.monitor.out_of_time() or (left <= goals).all():
                continue
            if not self._directions.has_room(len(active)):
                self._directions.clear()
                if not gains.min() < 0.95:
                    return _Found(vectors, residuals, steps, Stop.STALLED)
            elif not gains.min() < 0.5:
                if self._gram is self._exact:
                    return _Found(vectors, residuals, steps, Stop.PRECISION)
                del self._inverse, self._directions
                self._start(self._exact)

    def _search(self, residuals: Floats, goals: Floats, lengths: Floats) -> tuple[Floats, int]:
        """Moves that bring the residuals down to their goals, or to the noise of the moves."""
        directions, monitor = self._directions, self._settings.monitor
        moves = directions.absorb(residuals)
        steps, history, images = 0, [], None
        while directions.has_room(len(residuals)):
            left = norms(residuals)
            monitor.report(self, float((left / lengths).max()))
            active = left > np.maximum(goals, self._system.noise(self._gram, moves))
            if not active.any() or (steps and monitor.out_of_time()):
                break
            history.append(float(np.log(left[active] / goals[active]).max()))
            if len(history) > _PLATEAU and history[-_PLATEAU] - history[-1] < 0.01:
                break
            # A residual that hardly moved would give the same direction again.
            is_stuck = len(history) > 1 and history[-2] - history[-1] < 0.05
            if self._inverse.improve_if_slow(history):
                history, is_stuck = [], False
            images = directions.add(
                images if is_stuck and images is not None else residuals[active]
            )
            steps += 1
            if not len(images):
                break
            moves += directions.absorb(residuals, len(images))
        return moves, max(steps, 1)

    def _least_squares(self, sides: Floats) -> _Found:
        """The shortest vectors with the least residuals."""
        system = self._system
        matrix = self._exact.block(system.rows, system.rows)[:, : self._count]
        matrix = matrix * system.roots * system.roots[:, None] + system.alpha * np.eye(self._count)
        cutoff = jitter(self._count, FLOAT64) * np.linalg.norm(matrix)
        values, basis = np.linalg.eigh(system.project(system.project(matrix).T))
        kept = np.abs(values) > cutoff
        vectors = system.project((sides @ basis[:, kept] / values[kept]) @ basis[:, kept].T)
        return _Found(vectors, sides - self._check(vectors), 1, None)
