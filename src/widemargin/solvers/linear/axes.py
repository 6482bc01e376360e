"""Searches in other axes than the rows' own. The L2 penalty is the same in any orthogonal ones.

Columns that are large and nearly parallel cancel in XᵀX and in Xᵀβ. If that defeats a search, it is
repeated along the principal axes, where the columns differ only in scale, which Newton ignores.
"""

from collections.abc import Callable

import numpy as np

from widemargin.rows.stored import StoredRows
from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.problems import Budget, Ending, Model, Offsets, Point, Verdict
from widemargin.solvers.linear.span import search_in_span
from widemargin.solvers.outcome import Stop, certify

_LARGEST_SVD, _MOST_VALUES = 5e8, 2**21  # more would hold up Ctrl-C
_NARROW, _FEW_VALUES, _PATIENCE = 64, 2**16, 60  # columns, values and rounds
_SAMPLE_ROWS = 1000  # more than the largest SVD has columns, so a sample has a full set of axes
_MOST_FILLED = 2**24  # values in the dense copy of sparse rows


def search_in_any_axes(
    rows: StoredRows,
    offsets: Offsets,
    linear: Floats,
    search: Callable[[Model, StoredRows], Ending],
    judge: Callable[[Model, Point], Verdict],
    budget: Budget,
) -> Ending:
    """The answer is in the rows' own axes, and its primal objective is measured there."""
    model = Model(rows, offsets)
    if ending := search_in_span(model, rows, linear, search, judge, budget):
        return ending
    first = before_turning(lambda: search(model, rows), rows, budget)
    if first.stop != Stop.PRECISION or (axes := principal_axes(rows)) is None:
        return first
    turned = along(axes, rows)
    second = search(Model(turned, model.offsets), turned)
    w, b = np.split(second.point.theta, [len(axes)], axis=-1)
    point = model.point_at(linear, np.concatenate([w @ axes, b], axis=-1), second.point.beta)
    point, verdict = min(
        (first.point, first.verdict),
        (point, judge(model, point)),
        key=lambda each: each[1].certificate.primal,
    )
    primal, violation = verdict.certificate.primal, verdict.certificate.kkt_violation
    dual = min(max(each.verdict.certificate.dual for each in (first, second)), primal)
    certificate = certify(primal - dual <= budget.allowance(primal), violation, dual, primal - dual)
    return Ending.at(point, verdict._replace(certificate=certificate), second.stop or first.stop)


def before_turning(search: Callable[[], Ending], rows: StoredRows, budget: Budget) -> Ending:
    """Narrow or few rows are cheap to turn, so a search that drags on ends as if by rounding."""
    if rows.n_rows * rows.n_columns > (_MOST_FILLED if rows.n_columns <= _NARROW else _FEW_VALUES):
        return search()
    limit = budget.max_rounds
    budget.max_rounds = min(limit, budget.rounds + _PATIENCE)
    ending = search()
    budget.max_rounds = limit
    is_cut_short = ending.stop == Stop.MAX_ITER and budget.has_rounds
    return ending._replace(stop=Stop.PRECISION) if is_cut_short else ending


def principal_axes(rows: StoredRows) -> Floats | None:
    """One in each row, spanning the rows, as w does. None if they would cost too much.

    The SVD keeps the short axes, which XᵀX would lose.
    """
    width = rows.n_columns
    sample = rows.subset(np.arange(0, rows.n_rows, max(rows.n_rows // _SAMPLE_ROWS, 1)))
    is_dense, size = rows.store.width > 0, sample.n_rows * width
    if size * min(sample.n_rows, width) > _LARGEST_SVD:
        return None
    if size > _MOST_VALUES or (not is_dense and rows.n_rows * width > _MOST_FILLED):
        return None
    matrix = sample.to_matrix()
    return np.linalg.svd(matrix if is_dense else matrix.toarray(), full_matrices=False)[2]


def along(axes: Floats, rows: StoredRows) -> StoredRows:
    return StoredRows.of(np.ascontiguousarray(rows.times(axes).T), rows.team)
