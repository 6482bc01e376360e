"""Minimising the residual over a growing set of directions (block GCR).

A product with the kernel costs far more than keeping every direction, and keeping them buys a lot:
the residual never rises, the matrix need not be definite, all targets share what each has found,
and nothing is lost when the preconditioner grows or the residual is recomputed in float64.
"""

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.ridge.inverse import Inverse
from widemargin.solvers.ridge.system import System, norms

_DEPENDENT = 1e-10  # a vector that keeps less of its length brings nothing new


class Directions:
    """Directions whose images under the system's matrix are orthonormal."""

    def __init__(self, system: System, inverse: Inverse, capacity: int) -> None:
        self._system, self._inverse = system, inverse
        self._directions, self._images = np.empty((2, capacity, len(system.rows)))
        self._count = 0

    def has_room(self, count: int) -> bool:
        return self._count + count <= len(self._images)

    def clear(self) -> None:
        self._count = 0

    def add(self, seeds: Floats) -> Floats:
        """Take in the preconditioned seeds, and return the new images."""
        seeds = seeds / norms(seeds)[:, None]
        directions = self._inverse.solve(_orthonormalise(seeds, np.empty((len(seeds), 0)))[0])
        images = self._system.project(self._inverse.product(directions))
        lengths = norms(images)
        lengths[lengths == 0] = 1
        images, directions = images / lengths[:, None], directions / lengths[:, None]
        for _ in range(2 if self._count else 0):  # once is not enough after heavy cancellation
            directions -= self.absorb(images)
        images, directions = _orthonormalise(images, directions)
        new = slice(self._count, self._count + len(images))
        self._images[new], self._directions[new], self._count = images, directions, new.stop
        return images

    def absorb(self, residuals: Floats, last: int | None = None) -> Floats:
        """Shrink the residuals in place along all images, or the last few. Return the moves."""
        used = slice(0 if last is None else self._count - last, self._count)
        overlaps = residuals @ self._images[used].T
        residuals -= overlaps @ self._images[used]
        return overlaps @ self._directions[used]


def _orthonormalise(vectors: Floats, companions: Floats) -> tuple[Floats, Floats]:
    """Gram-Schmidt in place, on rows no longer than 1. Their companions get the same treatment."""
    kept = 0
    for vector, companion in zip(vectors, companions, strict=True):
        for _ in range(2 if kept else 0):
            overlaps = vectors[:kept] @ vector
            vector -= overlaps @ vectors[:kept]
            companion -= overlaps @ companions[:kept]
        if (length := np.linalg.norm(vector)) > _DEPENDENT:
            vectors[kept], companions[kept] = vector / length, companion / length
            kept += 1
    return vectors[:kept], companions[:kept]
