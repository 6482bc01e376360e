"""What all kernel SVMs have in common."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from widemargin import checks, formulas
from widemargin.estimators.common import RUN_RULES, as_configured, warn_if_stopped
from widemargin.estimators.expansion import Expansion, Part
from widemargin.estimators.kernel_choice import KERNEL_RULES
from widemargin.estimators.kernel_model import KernelModel
from widemargin.estimators.outcomes import Outcomes
from widemargin.estimators.training import Training
from widemargin.runtime.arrays import Floats, Indices, count_rows, spans, take_rows
from widemargin.runtime.monitor import Monitor
from widemargin.runtime.team import Team
from widemargin.solvers.dual.descent import Settings
from widemargin.solvers.dual.small import MEDIUM
from widemargin.solvers.outcome import Certificate

_CENTRED_AT_ONCE = 2**16  # values
NU = checks.number(lambda nu: 1e-30 <= nu <= 1, "a number from 1e-30 to 1")


class KernelMachine(KernelModel):
    """Subclasses check their targets, pose their problems, and pass the answers to `_keep`."""

    _rules: ClassVar[dict[str, checks.Rule]] = {
        **KERNEL_RULES,
        **RUN_RULES,
        "shrinking": checks.BOOLEAN,
        "warm_start": checks.BOOLEAN,
    }

    _variables_per_row: ClassVar[int] = 1

    degree: int
    gamma: float | str
    tol: float
    shrinking: bool
    warm_start: bool
    max_iter: int

    @contextmanager
    def _training(
        self,
        X: Any,
        targets: NDArray[Any],
        row_weights: Floats,
        n_problems: int,
        weights: Floats | None = None,
        may_centre: bool = True,
    ) -> Iterator[Training]:
        tol, max_steps = float(self.tol), self.max_iter if 0 <= self.max_iter < 2**63 else math.inf
        monitor = Monitor(type(self).__name__, n_problems, tol, self.time_limit, bool(self.verbose))
        with monitor, Team(self.n_jobs) as team:
            yield Training(
                X,
                targets,
                row_weights,
                row_weights if weights is None else weights,
                self._formula,
                may_centre,
                self.cache_size,
                Settings(tol, monitor, max_steps, bool(self.shrinking)),
                team,
                self._device,
                MEDIUM // self._variables_per_row,
            )

    def _keep(
        self,
        training: Training,
        outcomes: Outcomes,
        support: Indices,
        dual_coef: Floats,
        intercepts: Floats,
        parts: list[Part] | None = None,
        unit: float = 1.0,
    ) -> None:
        """Set the fitted attributes. `unit` is the natural scale of the outputs.

        Without `parts`, each row of `dual_coef` is one output.
        """
        X, formula = training.X, training.formula
        if parts is None:
            parts = [Part(np.arange(len(support)), dual_coef, np.arange(len(dual_coef)))]
        parts = [
            part._replace(weights=np.ascontiguousarray(part.weights))
            for part in parts
            if len(part.vectors)
        ]
        vectors = support if self._is_precomputed else take_rows(X, support)
        is_sparse = sp.issparse(vectors) and formulas.is_built_in(formula)
        if formulas.is_built_in(formula) and not is_sparse:
            vectors = np.ascontiguousarray(vectors, dtype=np.float64)
        self.support_ = support.astype(np.int32)
        self.support_vectors_ = (
            np.empty((0, 0))
            if self._is_precomputed
            else as_configured(vectors)
            if is_sparse
            else vectors
        )
        self.n_support_ = np.array([len(support)], dtype=np.int32)
        self.dual_coef_ = as_configured(dual_coef) if is_sparse else dual_coef
        if lift := training.lift:
            weights = _weight_vectors(lift.coordinates[support], parts, outcomes, None)
            (vectors, intercepts), parts = lift.restore(weights, intercepts), []
        elif formula == formulas.LINEAR:
            vectors = _weight_vectors(vectors, parts, outcomes, training.origin)
            parts = []
            if training.origin is not None:
                shift = (
                    vectors @ training.origin if is_sparse else (vectors * training.origin).sum(1)
                )
                intercepts = intercepts - shift
        self.intercept_ = intercepts
        self.shape_fit_ = getattr(X, "shape", (count_rows(X),))

        certificate = outcomes.certificate()
        is_convex = training.is_convex(support)
        tolerance = min(self.tol, 1e-3) * min(unit, 1.0) / 2
        self._expansion = Expansion(formula, vectors, parts, intercepts, tolerance, bool(lift))
        shown = certificate if is_convex else certificate.without_convexity()
        self._keep_outcome(shown, outcomes.steps)
        warn_if_stopped(self, certificate, set(outcomes.stops.values()))

    def _keep_outcome(self, certificate: Certificate, steps: ArrayLike) -> None:
        terms = formulas.terms_of(self._expansion.formula)
        self._gamma = terms[0].gamma if terms else 0.0  # where converters look for it
        self.certificate_, self.fit_status_ = certificate, int(not certificate.converged)
        self.n_iter_: Any = np.minimum(steps, 2**31 - 1).astype(np.int32)


def _weight_vectors(
    vectors: Any, parts: list[Part], outcomes: Outcomes, origin: Floats | None
) -> Any:
    """w for each output: the solver's own where it has one."""
    is_sparse = sp.issparse(vectors)
    rows = list(outcomes.weights)
    if unknown := [output for output, row in enumerate(rows) if row is None]:
        sums = summed_vectors(vectors, parts, len(rows), origin)
        if len(unknown) == len(rows):
            return sums
        for output in unknown:
            rows[output] = sums[[output]]
    blocks: list[Any] = [row.reshape(1, -1) for row in rows if row is not None]
    return sp.vstack(list(map(sp.csr_array, blocks))) if is_sparse else np.vstack(blocks)


def summed_vectors(vectors: Any, parts: list[Part], n_outputs: int, origin: Floats | None) -> Any:
    """w = Σ coefficient × vector, for each output.

    Where there is an origin the coefficients sum to 0, and measuring from it avoids cancellation.
    """
    if not sp.issparse(vectors):
        sums = np.zeros((n_outputs, vectors.shape[1]))
        for part in parts:
            for span in spans(len(part.vectors), _CENTRED_AT_ONCE / vectors.shape[1]):
                own = vectors[part.vectors[span]] - (0.0 if origin is None else origin)
                sums[part.outputs] += np.einsum("ov,vd->od", part.weights[:, span], own)
        return sums
    shape = (n_outputs, vectors.shape[0])
    coefficients = sp.csr_array(shape)
    if parts:
        outputs = np.concatenate([np.repeat(part.outputs, len(part.vectors)) for part in parts])
        columns = np.concatenate([np.tile(part.vectors, len(part.outputs)) for part in parts])
        values = np.concatenate([part.weights.ravel() for part in parts])
        coefficients = sp.csr_array((values, (outputs, columns)), shape)
    if origin is not None and origin.any():
        vectors = vectors - sp.csr_array(np.ones((shape[1], 1))) @ sp.csr_array(origin[None])
    return checks.canonical(coefficients @ vectors)
