"""How a solve ended, and the evidence for its answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

# A small violation does not by itself mean a good objective, so the gap has to close too.
GAP_PER_TOL = 10


class Stop(Enum):
    """Why a solver stopped short of its tolerance."""

    MAX_ITER = auto()
    TIME_LIMIT = auto()
    PRECISION = auto()  # float64 cannot resolve the tolerance
    STALLED = auto()  # progress has become too slow to be worth waiting for
    CEILING = auto()  # the objective has shown that the problem has no useful answer


@dataclass(frozen=True)
class Certificate:
    """The proof that comes with a fit: the optimum lies between `dual` and `primal`.

    Attributes
    ----------
    converged : bool
        Whether every problem of the fit met its tolerance.
    kkt_violation : float
        How far the optimality conditions are from holding, at worst over the problems. For kernel
        SVMs this is LIBSVM's stopping quantity. For ridge regression it is the relative residual
        of the linear system.
    primal, dual : float
        The objectives of the problem with the largest relative gap.
    duality_gap : float
        That gap: (primal − dual) / max(|primal|, |dual|).
    convex : bool
        False if the kernel is indefinite. The fit is then only a stationary point, and nothing
        bounds the global optimum, so `primal` and `duality_gap` are infinite. A kernel of your own
        is taken to be positive semi-definite unless a sample of its matrix shows otherwise.
    n_centers : int or None
        If set, all of the above holds for the reduced problem: the best model in the span of this
        many centres. It says nothing of how far that is from the best model over all rows.

    Notes
    -----
    A kernel SVM stops when the violation is at most `tol` and the gap at most 10 × `tol`. The gap
    multiplies rounding errors by C, so at an extreme C it may stay open; the fit then goes on to
    the limit of float64. In `NuSVC`, `tol` also holds after scaling to a margin of 1. In `NuSVC`
    and `OneClassSVM` it grows with ρ once that passes 1e7, and in regression it shrinks with
    targets that span less than 2. To allow for rounding, `primal` and `dual` of a large fit may be
    widened by up to 2e-5, and those at the limit of float64 by more. A hard margin's `primal` is
    taken at (w, b) scaled to be feasible.
    """

    converged: bool
    kkt_violation: float
    primal: float
    dual: float
    duality_gap: float
    convex: bool = True
    n_centers: int | None = None

    def without_convexity(self) -> "Certificate":
        return replace(self, convex=False, primal=math.inf, duality_gap=math.inf)


def certify(converged: bool, violation: float, dual: float, gap: float) -> Certificate:
    """The certificate of one problem, given its absolute duality gap."""
    primal = dual + gap
    scale = max(abs(primal), abs(dual))
    relative = 1.0 if gap == math.inf else gap / scale if scale else 0.0
    converged = converged and not math.isnan(primal + violation)  # NaN passes `not x > tol`
    return Certificate(converged, float(violation), float(primal), float(dual), float(relative))


def worst_of(certificates: Sequence[Certificate]) -> Certificate:
    """One certificate that holds for all the problems of a fit."""
    return replace(
        max(certificates, key=lambda each: each.duality_gap),
        converged=all(each.converged for each in certificates),
        kkt_violation=max(each.kkt_violation for each in certificates),
    )
