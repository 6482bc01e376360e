"""The ridge system in symmetric form.

With S = diag(√weights), the coefficients are c = Su, where (SKS + αI)u = S(y − b). A row of weight
k then adds to every norm what k copies of it would. An intercept b brings the condition Σc = 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Floats, Indices


def norms(vectors: Floats) -> Floats:
    return np.sqrt(np.vecdot(vectors, vectors))


@dataclass(frozen=True)
class System:
    """Vectors are the rows of their arrays, and have one entry for each of `rows`."""

    rows: Indices
    roots: Floats  # of the weights, all positive
    alpha: float
    has_intercept: bool

    @cached_property
    def constant(self) -> Floats:
        """The unit vector along which the intercept moves the residual."""
        return self.roots / norms(self.roots)

    def project(self, vectors: Floats) -> Floats:
        """Without the part that the intercept can take up."""
        if not self.has_intercept:
            return vectors
        return vectors - np.outer(vectors @ self.constant, self.constant)

    def levels(self, targets: Floats) -> Floats:
        """The weighted means if there is an intercept. Taken out first, they cost no digits."""
        if not self.has_intercept:
            return np.zeros(len(targets))
        return targets[:, 0] + (targets - targets[:, :1]) @ self.constant**2

    def noise(self, gram: Gram, vectors: Floats) -> Floats:
        """A generous estimate of the norm of the rounding error in each vector's product."""
        size, error = (each[self.rows] * self.roots for each in gram.rounding())
        return norms(error) * norms(vectors * size)

    def sizes(self, gram: Gram) -> Floats:
        """For each row, a bound on the diagonal of SKS."""
        return (gram.rounding().size[self.rows] * self.roots) ** 2
