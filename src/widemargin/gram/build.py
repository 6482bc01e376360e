"""Choosing the provider for a kernel and its rows."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.formulas import (
    CHI2_DISTANCE,
    DOT,
    L1_DISTANCE,
    LINEAR,
    SQUARED_DISTANCE,
    Formula,
    Function,
    Precomputed,
    Term,
    terms_of,
)
from widemargin.gram.base import FLOAT32, FLOAT64, Gram, Grams
from widemargin.gram.combined import CombinedGram
from widemargin.gram.compiled import CompiledGram
from widemargin.gram.deferred import DeferredGram
from widemargin.gram.devices import Device
from widemargin.gram.quantised import quantised_gram
from widemargin.gram.supplied import FunctionGram, PrecomputedGram
from widemargin.rows.packing import Layout, choose_layout
from widemargin.rows.survey import Survey
from widemargin.runtime.arrays import Floats, Matrix, count_rows
from widemargin.runtime.team import Team

# Magnitudes that leave float32 room for squares and long sums.
_FLOAT32_RANGE = 1e12
_TALL = 16  # rows for each column
_WIDE, _LEAST_FILL = 1000, 0.01  # wider and emptier rows are done sooner in our sparse loops


def build_gram(
    formula: Formula,
    X: Any,
    survey: Survey | None,
    dtype: np.dtype[Any],
    team: Team,
    centred: bool = False,
    device: Device | None = None,
) -> Gram:
    """The kernel matrix of X. Built-in kernels need its survey.

    `centred` moves the rows by `origin_of` the survey, which changes a dot product.
    """
    if isinstance(formula, Function):
        return FunctionGram(formula.evaluate, X, count_rows(X), team)
    if isinstance(formula, Precomputed):
        return PrecomputedGram(X, np.arange(len(X)), team)
    if survey and device is not None and _suits_device(formula, X):
        return _on_device(formula, X, survey, (dtype,), team, centred, device)[0]
    if not isinstance(formula, Term):
        parts = [build_gram(part, X, survey, dtype, team) for part in formula.parts]
        return CombinedGram(formula, parts, X.shape[0], dtype, team)
    assert survey is not None
    if dtype == FLOAT64 and not centred and not sp.issparse(X):
        layout = Layout(None, X.shape[1])  # reads X where it lies
    else:
        is_distance = formula.measure in (SQUARED_DISTANCE, L1_DISTANCE)
        largest = np.inf if formula.measure == DOT else 1e3 * formula.length_scale
        layout = choose_layout(survey, centred or (is_distance and dtype == FLOAT32), largest)
    return CompiledGram(formula, X, layout, dtype, team)


def origin_of(survey: Survey) -> Floats:
    """The point that a `centred` kernel measures from."""
    return choose_layout(survey, centred=True).origin


def build_grams(
    formula: Formula,
    X: Any,
    survey: Survey | None,
    team: Team,
    centred: bool = False,
    predicts: bool = False,
    device: Device | None = None,
) -> Grams:
    """The kernel matrix in float64, with a float32 twin where that can be trusted.

    Only if it `predicts` can the twin be set `against` new rows.
    """
    if survey and device is not None and _suits_device(formula, X):
        dtypes = (FLOAT32, FLOAT64) if _suits_float32(formula, survey) else (FLOAT64,)
        grams = _on_device(formula, X, survey, dtypes, team, centred, device)
        return _if_in_range(grams[0], grams[-1])
    build = partial(build_gram, formula, survey=survey, dtype=FLOAT64, team=team, centred=centred)
    is_foreign = isinstance(X, np.ndarray) and not (X.dtype == FLOAT64 and X.flags.c_contiguous)
    exact = DeferredGram(build, X, team) if survey and is_foreign else build(X)
    if survey is None or not _suits_float32(formula, survey):
        return Grams(exact, exact)
    is_full = not (predicts or choose_layout(survey, centred=False).n_sparse)
    fast = quantised_gram(formula, X, team) if is_full else None
    return _if_in_range(fast or build_gram(formula, X, survey, FLOAT32, team, centred), exact)


def is_in_float32_range(sizes: Floats) -> bool:
    """Whether float32 can hold the kernel values of rows with these sizes, from `Gram.rounding`."""
    return bool(1 / _FLOAT32_RANGE < sizes.max() < _FLOAT32_RANGE)


def _if_in_range(fast: Gram, exact: Gram) -> Grams:
    size, error = fast.rounding()
    in_range = is_in_float32_range(size) and np.isfinite(error).all()
    return Grams(fast if in_range else exact, exact)


def _suits_device(formula: Formula, X: Matrix) -> bool:
    """A device holds rows as dense ones, and sparse or tall linear fits go through w anyway."""
    n_rows, n_columns = X.shape
    if formula == LINEAR:
        return not sp.issparse(X) and n_rows <= _TALL * n_columns
    is_empty = sp.issparse(X) and n_columns > _WIDE and X.nnz < _LEAST_FILL * n_rows * n_columns
    return bool(terms_of(formula)) and not is_empty


def _on_device(
    formula: Formula,
    X: Matrix,
    survey: Survey,
    dtypes: tuple[np.dtype[Any], ...],
    team: Team,
    centred: bool,
    device: Device,
) -> list[Gram]:
    from widemargin.gram.tensors.provider import device_grams  # imports PyTorch

    origin = origin_of(survey) if centred else None
    return device_grams(formula, X, survey.mean, origin, dtypes, team, device)


def _suits_float32(formula: Formula, survey: Survey) -> bool:
    scales = [survey.variance, *(term.gamma for term in terms_of(formula))]
    return all(_FLOAT32_RANGE**-2 < scale < _FLOAT32_RANGE**2 for scale in scales)


def check_domain(formula: Formula, X: Matrix) -> None:
    """Refuse rows that the kernel is not defined on."""
    if any(term.measure == CHI2_DISTANCE for term in terms_of(formula)) and X.min() < 0:
        raise ValueError(f"The chi2 kernel needs non-negative input, but X contains {X.min():g}.")


def is_bounded(formula: Formula) -> bool:
    """Whether a built-in kernel stays in range however far away a row lies."""
    return all(term.measure != DOT for term in terms_of(formula))
