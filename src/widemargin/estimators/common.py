"""What every estimator does alike, whatever its solver."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from widemargin import checks
from widemargin.gram.devices import name_of_device
from widemargin.runtime.arrays import Floats
from widemargin.solvers.outcome import Certificate, Stop

RUN_RULES = {
    "tol": checks.POSITIVE,
    "verbose": checks.BOOLEAN | checks.COUNT,
    "max_iter": checks.number(lambda limit: limit >= -1, "an integer from -1 up", Integral),
    "n_jobs": checks.number(bool, "a non-zero integer", Integral) | checks.NONE,
    "time_limit": checks.number(lambda seconds: seconds > 0, "a positive number") | checks.NONE,
}
RANDOM_STATE = (
    checks.number(lambda seed: 0 <= seed < 2**32, "an integer in [0, 2**32)", Integral)
    | checks.Rule(lambda state: isinstance(state, np.random.RandomState), "a RandomState")
    | checks.NONE
)

_ADVICE = {
    Stop.TIME_LIMIT: ("at time_limit={0.time_limit}", "Raise time_limit, scale the columns of X"),
    Stop.MAX_ITER: ("at max_iter={0.max_iter}", "Raise max_iter, scale the columns of X"),
    Stop.STALLED: ("as progress had stalled", "Raise tol, scale the columns of X"),
    Stop.PRECISION: ("at the limit of float64", "Raise tol, centre and scale the columns of X"),
}


class Portable(BaseEstimator):
    """Its pickle opens where there is no PyTorch."""

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"device": name_of_device(state["device"])} if "device" in state else state


def seed_of(random_state: Any) -> int:
    """A seed for NumPy's generators, from any `random_state`."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def check_costs(costs: Floats) -> Floats:
    """Zeros pass, and stand for rows that are left out."""
    if not 1 / checks.LARGEST_SIZE < costs[costs > 0].min() <= costs.max() < checks.LARGEST_SIZE:
        raise ValueError("C times each row's weight must be between 1e-75 and 1e75.")
    return costs


def store_parameters(model: Any, arguments: dict[str, Any]) -> None:
    """Keep a constructor's `locals()` unchanged as attributes, as scikit-learn requires."""
    for name, value in arguments.items():
        if value is not model:
            setattr(model, name, value)


@contextmanager
def forget_fit(model: Any) -> Iterator[None]:
    """Clear the last fit's attributes, and bring them back if the new fit fails."""
    before = dict(vars(model))
    for name in before:
        if name.endswith("_") and not name.startswith("_"):
            delattr(model, name)
    try:
        yield
    except BaseException:
        vars(model).clear()
        vars(model).update(before)
        raise


def _depth_in_package() -> int:
    """The `stacklevel` at which the caller's warning points at the user's own line."""
    frame, depth = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("widemargin."):
        frame, depth = frame.f_back, depth + 1
    return depth


_IGNORES_STOPS = ContextVar("ignores_stops", default=False)


@contextmanager
def ignoring_stops(is_on: bool) -> Iterator[None]:
    """For this thread alone. A filter is global, and outlives blocks that overlap on threads."""
    token = _IGNORES_STOPS.set(is_on)
    try:
        yield
    finally:
        _IGNORES_STOPS.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    if not (category is ConvergenceWarning and _IGNORES_STOPS.get()):
        warnings.warn(message, category, stacklevel=_depth_in_package())


def warn_if_stopped(model: Any, certificate: Certificate, stops: set[Stop | None]) -> None:
    for stop, (where, advice) in _ADVICE.items():
        if stop in stops:
            warn(
                f"Solver terminated early, {where.format(model)}: the KKT violation is "
                f"{certificate.kkt_violation:.3g} (tol={model.tol:g}) and the relative duality gap "
                f"is {certificate.duality_gap:.3g}. The model can be used, but it may not be the "
                f"optimum. {advice}, or regularise more.",
                ConvergenceWarning,
            )
            return


def as_configured(matrix: Any) -> Any:
    """In the sparse class that scikit-learn is set to return."""
    as_array = get_config()["sparse_interface"] == "sparray"
    kind = sp.csr_array if as_array else sp.csr_matrix
    if sp.issparse(matrix):
        return kind(matrix)
    rows, columns = matrix.nonzero()  # SciPy's own way, through COO, outlasts a small fit
    starts = rows.searchsorted(np.arange(len(matrix) + 1))
    index = np.int32 if matrix.size < 2**31 else np.int64
    return kind((matrix[rows, columns], columns.astype(index), starts.astype(index)), matrix.shape)
