"""Scoring the cells of a ridge search, for all its alphas and folds at once."""

import numpy as np

from widemargin import formulas
from widemargin.gram.base import FLOAT64
from widemargin.runtime.arrays import spans
from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.monitor import Monitor
from widemargin.runtime.team import Team
from widemargin.solvers.ridge.folds import Folds
from widemargin.solvers.ridge.left_out import leave_one_out
from widemargin.solvers.ridge.system import System
from widemargin.tuning.unit import Unit, Unshareable

_MOST_LINEAR_ROWS = 500  # beyond these, a linear fit is quicker through w
_ARRAYS = 12  # of one vector for each system, that the solver holds
_LEAST_TOL = 1e-10


def score_folds(unit: Unit, team: Team, clock: Monitor) -> None:
    """Cells that the shared solver cannot finish are left without a score."""
    stage, model, weights = unit.stage, unit.model, unit.stage.fold_weights
    formula, grams = model._kernel_on(
        model._as_kernel_sees(stage.X), stage.total_weights, unit.memory, team
    )
    rows = np.flatnonzero(stage.total_weights)
    alphas = np.array([float(cell["alpha"]) for cell in unit.cells])
    targets = stage.y[rows].reshape(len(rows), -1).T
    per_fold = _ARRAYS * FLOAT64.itemsize * len(alphas) * targets.size
    is_long = formula == formulas.LINEAR and len(rows) > _MOST_LINEAR_ROWS
    if is_long or formulas.may_be_indefinite(formula) or per_fold > unit.memory / 4:
        raise Unshareable
    tol, room = max(float(model.tol), _LEAST_TOL), 0.75 * unit.memory
    for some in spans(len(weights), unit.memory / 4 / per_fold):
        with single_threaded_blas():
            own = weights[some].take(rows, axis=1)
            folds = Folds(rows, own, model.fit_intercept, grams, room, clock.out_of_time)
            coefficients, intercepts, is_solved = folds.solve(alphas, targets, tol)
        for index, place in enumerate(range(some.start, some.stop)):
            test = stage.folds[place].test
            sums = np.repeat(intercepts[index].reshape(-1, 1), len(test), axis=1)
            grams.exact.accumulate(rows, coefficients[index].reshape(len(sums), -1), test, sums)
            for cell in np.flatnonzero(is_solved[index]).tolist():
                outputs = sums[cell * len(targets) : (cell + 1) * len(targets)]
                unit.record(cell, place, outputs.T.reshape(stage.y[test].shape))


def score_left_out(unit: Unit, team: Team, clock: Monitor) -> None:
    """The stage has one fold, with the same rows on both sides. Each is predicted by the others."""
    stage, model, rows = unit.stage, unit.model, unit.stage.folds[0].train
    _, grams = model._kernel_on(model._as_kernel_sees(stage.X), stage.weights, unit.memory, team)
    system = System(rows, np.sqrt(stage.weights[rows]), 0.0, bool(model.fit_intercept))
    targets = stage.y[rows].reshape(len(rows), -1).T
    with single_threaded_blas():
        predict = leave_one_out(system, targets, grams.exact)
        for index, cell in enumerate(unit.cells):
            team.check()
            if not clock.out_of_time():
                outputs = predict(float(cell["alpha"]))
                unit.record(index, 0, outputs.T.reshape(stage.y[rows].shape))
