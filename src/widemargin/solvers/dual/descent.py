"""The working-set loop: solve a tile, update the gradient, shrink."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from widemargin.gram.base import FLOAT32, Gram
from widemargin.runtime.arrays import Floats, Indices, Values, inner
from widemargin.runtime.monitor import Monitor
from widemargin.solvers.dual.active_set import ActiveSet
from widemargin.solvers.dual.newton import MOST_VARIABLES, newton_cost, newton_step
from widemargin.solvers.dual.problems import Problem
from widemargin.solvers.dual.smo import smo
from widemargin.solvers.dual.variables import (
    Variables,
    choose_members,
    commit,
    find_extremes,
    mass_of,
    rate_urges,
)
from widemargin.solvers.outcome import Stop

# Tiles have about this many rows per square root of the problem's size.
_TILE_SCALE, _SMALLEST_TILE, _LARGEST_FIRST_TILE = 7.5, 256, 1280
# A tile doubles when this many rounds, beyond two sweeps of the rows, do not halve the violation.
_PATIENCE, _LARGEST_TILE = 40, 2048
_CHEAP_MATRIX = 5e7  # multiply-adds; a problem that costs less is solved as one tile
_TILE_PROGRESS = 0.05  # a tile is solved to this share of the violation
_MOST_SMO_STEPS = 150_000  # in one call, which keeps Ctrl-C prompt

_SMO_COST = 25  # of a step, in multiply-adds for each row of the tile

_LEAST_TO_SHRINK = 2000  # variables; with fewer, the bookkeeping costs more than it saves
_LEAST_TO_SAMPLE, _SAMPLE_STEP = 3000, 3
_KEPT_PER_RESTLESS, _LEAST_KEPT, _MOST_KEPT = 1.4, 0.2, 0.6
_TRIAL_PROGRESS = 0.1  # frozen rows are revisited this soon, until they are seen to stay put

_ROUNDS_PER_AUDIT, _ROUNDS_IN_NOISE = 8, 30
_FLOAT64_EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Settings:
    tol: float
    monitor: Monitor
    max_steps: float = math.inf
    shrinking: bool = True


class Descent:
    """Improves the variables of one problem, and remembers why it had to stop."""

    def __init__(self, problem: Problem, gram: Gram, settings: Settings, steps: int = 0) -> None:
        self.steps = steps
        self.stop: Stop | None = None
        self._problem, self._settings, self._team = problem, settings, gram.team
        self._least_noise = _FLOAT64_EPS * float(np.abs(problem.linear).max())
        self.sample_beta: Floats | None = None  # the best fit to a subsample, for all variables
        self._rounds = self._sample_depth = 0
        self._work = 0.0  # multiply-adds since the last Newton step
        self._newton_doubt = 1
        self._whole_tile: tuple[Indices, Values] | None = None
        self._tile_size = _first_tile_size(len(problem.rows), gram, problem.seed is not None)

    def run(self, variables: Variables, gram: Gram, target: float) -> None:
        """Go on until the violation is down to `target`, or to the gradient's rounding noise."""
        # With nothing better to turn to, float64 goes on below its generous estimate of the noise.
        self.peak_noise, self._floor_per_noise = 0.0, 1.0 if gram.dtype == FLOAT32 else 0.1
        self._sizes, errors = gram.rounding()
        self._typical_error = float(np.add.reduce(errors[variables.rows])) / len(variables.rows)
        self._objective = self._problem.objective(variables) if self._problem.has_ceiling else 0.0
        self._is_cold = not self._rounds and (variables.gradient == self._problem.linear).all()
        self._descend(variables, gram, target, frozen_mass=0.0)

    def polish(self, variables: Variables, gram: Gram) -> None:
        """Take a small, solved problem to the last digits."""
        members = np.arange(len(variables.rows))
        beta = variables.beta.copy()
        tile = self._tile(variables, members, gram)
        self._pivot(tile, variables, members, beta, 8 * self.noise)
        _move(variables, members, beta, variables.rows, variables.gradient, gram)

    def _descend(
        self, variables: Variables, parent: Gram, target: float, frozen_mass: float
    ) -> None:
        """Solve for these variables with all others frozen. Shrinking is a recursive call."""
        gram, count = parent.focus(variables.rows), len(variables.rows)
        may_shrink = self._settings.shrinking and count > _LEAST_TO_SHRINK
        self._audit(variables, frozen_mass)
        if may_shrink and count > _LEAST_TO_SAMPLE and not self._rounds and self._is_cold:
            # The boundary of a subsample tells which rows are worth a closer look.
            sample = np.zeros(count, np.bool_)
            sample[::_SAMPLE_STEP] = True
            first_violation = find_extremes(variables, np.empty((2, 3)))
            self._sample_depth += 1
            self._shrink(variables, sample, gram, max(target, first_violation / 2), frozen_mass)
            self._sample_depth -= 1
            if self.stop is None:
                self._keep_sample(variables)

        # A seed's free variables are worth keeping in the first working set.
        extremes = np.empty((2, 3))
        members = np.arange(0 if self._problem.seed is None or self._rounds else count)
        milestone, patience, last_shrink, shrunk_to = math.inf, 0, 0, 0.0
        while True:
            violation = find_extremes(variables, extremes)
            self._settings.monitor.report(self, violation)
            if not violation > max(target, self.floor) or self._must_stop():
                break
            if may_shrink and self._rounds > last_shrink and count > self._tile_size:
                active = _contenders(variables, extremes)
                if active is not None:
                    stayed_put = violation <= 2 * shrunk_to
                    shrunk_to = target if stayed_put else max(target, _TRIAL_PROGRESS * violation)
                    last_shrink = self._rounds
                    self._shrink(variables, active, gram, shrunk_to, frozen_mass)
                    continue

            patience += 1
            if violation < milestone:
                milestone, patience = violation / 2, 0
            elif patience > _ROUNDS_IN_NOISE and violation < 10 * self.noise:
                self.stop = Stop.PRECISION
                break
            elif patience > _PATIENCE + 2 * count / self._tile_size:
                self._tile_size, patience = min(2 * self._tile_size, _LARGEST_TILE), 0

            size = self._tile_size
            if count <= size:
                members, aim = np.arange(count), max(target, 1e-4 * violation)
            else:
                members = choose_members(variables, extremes, members, size, size // 2)
                aim = max(target / 2, _TILE_PROGRESS * violation)
            went_smoothly = self._round(variables, members, gram, max(aim, self.floor / 2))
            if self._rounds == 1 and self._is_cold:
                self._keep_sample(variables)
            self._try_newton(variables, gram)
            if not went_smoothly or self._rounds % _ROUNDS_PER_AUDIT == 0:
                self._audit(variables, frozen_mass)
        self._audit(variables, frozen_mass)

    def _keep_sample(self, variables: Variables) -> None:
        """Rounds chase the worst violators, so a search cut short may predict worse than this."""
        self.sample_beta = self._problem.start.copy()
        self.sample_beta[:: _SAMPLE_STEP**self._sample_depth] = variables.beta

    def _shrink(
        self,
        variables: Variables,
        is_active: NDArray[np.bool_],
        gram: Gram,
        target: float,
        frozen_mass: float,
    ) -> None:
        """Solve for some variables, then bring the others' gradient up to date."""
        active, frozen = is_active.nonzero()[0], (~is_active).nonzero()[0]
        part = variables.subset(active)
        frozen_mass += max(0.0, mass_of(variables, self._sizes) - mass_of(part, self._sizes))
        self._descend(part, gram, target, frozen_mass)
        variables.gradient[active] = part.gradient
        stale = variables.gradient[frozen]
        _move(variables, active, part.beta, variables.rows[frozen], stale, gram)
        variables.gradient[frozen] = stale

    def _round(self, variables: Variables, members: Indices, gram: Gram, aim: float) -> bool:
        """Solve one tile. Return whether SMO alone was enough."""
        self._rounds += 1
        tile, beta = self._tile(variables, members, gram), variables.beta[members]
        allowed = min(self._settings.max_steps - self.steps, _MOST_SMO_STEPS)
        steps, finished = smo(tile, variables, members, beta, aim, int(allowed))
        self.steps += steps
        self._work += steps * len(members) * _SMO_COST
        if not finished:
            self._pivot(tile, variables, members, beta, aim)
        if not self._apply(variables, members, beta, gram):
            self.stop = Stop.PRECISION
        return finished

    def _try_newton(self, variables: Variables, gram: Gram) -> None:
        """If the free variables outgrow the tile, spend as much on Newton steps as on rounds."""
        least = self._tile_size // 2
        if self._work < newton_cost(least) or self.steps >= self._settings.max_steps:
            return
        _, beta, _, lower, upper, _ = variables
        members = ((lower < beta) & (beta < upper)).nonzero()[0]
        cost = (newton_cost(len(members)) + len(members) ** 2 * gram.cost) * self._newton_doubt
        if not least < len(members) <= MOST_VARIABLES or self._work < cost:
            return
        free = variables.subset(members)
        better = newton_step(gram.block(free.rows, free.rows), free, self._may_go_on)
        if better is None:
            self._newton_doubt *= 2
        else:
            self._apply(variables, members, better, gram)
        self._work = 0.0

    def _apply(self, variables: Variables, members: Indices, beta: Floats, gram: Gram) -> bool:
        """Set the members to `beta`, and keep the level up to date. Did any change?"""
        before = variables.subset(members) if self._problem.has_ceiling else None
        moved = _move(variables, members, beta, variables.rows, variables.gradient, gram)
        self._work += moved * len(variables.rows) * min(gram.cost, 100)
        if before is not None:
            mean_gradient = (before.gradient + variables.gradient[members]) / 2
            self._objective += inner(beta - before.beta, mean_gradient)
        return moved > 0

    def _may_go_on(self) -> bool:
        self._team.check()
        return not self._settings.monitor.out_of_time()

    def _tile(self, variables: Variables, members: Indices, gram: Gram) -> Values:
        """The members' kernel matrix. That of a whole level is kept for the next round."""
        if len(members) < len(variables.rows):
            rows = variables.rows[members]
            return gram.block(rows, rows)
        kept = self._whole_tile
        if kept is None or kept[0] is not variables.rows or kept[1].dtype != gram.dtype:
            kept = self._whole_tile = variables.rows, gram.block(variables.rows, variables.rows)
        return kept[1]

    def _pivot(
        self, tile: Values, variables: Variables, members: Indices, beta: Floats, aim: float
    ) -> None:
        """Carry on from the members' values `beta` by the active-set method."""
        own = variables.subset(members)
        own.gradient[:] += np.einsum("i,ij->j", own.beta - beta, tile[:, : len(members)])
        method = ActiveSet(tile, own._replace(beta=beta))
        last_step = min(self.steps + 10 * len(members) + 100, self._settings.max_steps)
        finished = False
        while not finished and self.steps < last_step:
            pivots, finished = method.advance(aim, int(last_step - self.steps))
            self.steps += pivots
            if not self._may_go_on():
                break

    def _must_stop(self) -> bool:
        if self._problem.has_ceiling and self._problem.is_hopeless(self._objective):
            self.stop = Stop.CEILING
        elif self.steps >= self._settings.max_steps:
            self.stop = Stop.MAX_ITER
        elif (self._rounds or self.steps) and self._settings.monitor.out_of_time():  # has a model
            self.stop = Stop.TIME_LIMIT
        return self.stop is not None

    def _audit(self, variables: Variables, frozen_mass: float) -> None:
        """Update `noise`, a generous estimate of the rounding error in an entry of the gradient."""
        mass = frozen_mass + mass_of(variables, self._sizes)
        self.noise = self._least_noise + self._typical_error * math.sqrt(mass)
        self.peak_noise = max(self.peak_noise, self.noise)
        self.floor = self.noise * self._floor_per_noise


def _first_tile_size(count: int, gram: Gram, is_seeded: bool) -> int:
    is_cheap = not is_seeded and count**2 * gram.cost < _CHEAP_MATRIX  # a seed leaves little to do
    if count <= _LARGEST_TILE and (count <= 2 * gram.batch or is_cheap):
        return count
    return int(min(max(_SMALLEST_TILE, _TILE_SCALE * count**0.5), _LARGEST_FIRST_TILE))


def _contenders(variables: Variables, extremes: Floats) -> NDArray[np.bool_] | None:
    """The variables that want to move and those nearest to wanting it, if they are few enough.

    Keeping a fixed share at least makes a ladder of levels, in which each one catches the near
    misses of the next without going back to all rows.
    """
    count = len(variables.rows)
    urges = np.empty(count)
    wanted = int(
        max(_KEPT_PER_RESTLESS * rate_urges(variables, extremes, urges), _LEAST_KEPT * count)
    )
    if wanted > _MOST_KEPT * count:
        return None
    active = urges >= np.partition(urges, count - wanted)[count - wanted]
    return active if np.count_nonzero(active) <= (1 + _MOST_KEPT) / 2 * count else None  # ties


def _move(
    variables: Variables,
    members: Indices,
    beta: Floats,
    columns: Indices,
    gradient: Floats,
    gram: Gram,
) -> int:
    """Set the members to `beta`, update the `gradient` of `columns`, and count the changes."""
    rows, drops = commit(variables, members, beta)
    if len(rows):
        gram.accumulate(rows, drops[None], columns, gradient[None])
    return len(rows)
