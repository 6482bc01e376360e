"""What a perceptron has learnt, which `partial_fit` carries on from."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.estimators.expansion import Expansion, Part
from widemargin.formulas import Formula
from widemargin.solvers.perceptron.learners import State


class Learnt(NamedTuple):
    formula: Formula
    state: State
    vectors: Any  # the rows that the state's columns stand for, or None if it holds w
    seed: int
    history: list[int]

    def expansion(self, averages: bool = False, scale: float = 1.0) -> Expansion:
        """In float64, as the fit was, so that rows that it has separated stay so."""
        weights, intercepts = self.state.mean() if averages else self.state.last()
        if scale != 1:  # only now, since other steps would round ties differently
            weights, intercepts = scale * weights, scale * intercepts
        if self.vectors is None:
            return Expansion(self.formula, weights, [], intercepts, tolerance=0.0)
        outputs, places = map(np.arange, weights.shape)
        part = Part(places, np.ascontiguousarray(weights), outputs)
        return Expansion(self.formula, self.vectors, [part], intercepts, tolerance=0.0)

    def after(self, earlier: "Learnt") -> "Learnt":
        """With the vectors of the earlier batches, and their weights, before its own."""
        weights = np.hstack([earlier.state.weights, self.state.weights])
        lagged = np.hstack([earlier.state.lagged, self.state.lagged])
        state = State(weights, lagged, self.state.tallies)
        return self._replace(state=state, vectors=_stacked(earlier.vectors, self.vectors))


def _stacked(first: Any, second: Any) -> Any:
    if sp.issparse(first) or sp.issparse(second):
        return sp.vstack([sp.csr_array(first), sp.csr_array(second)])
    if hasattr(first, "iloc") and hasattr(second, "iloc"):
        import pandas  # whoever passed a table has it

        return pandas.concat([first, second])
    return [*first, *second] if isinstance(first, list) else np.concatenate([first, second])
