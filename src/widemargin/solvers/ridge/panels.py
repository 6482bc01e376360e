"""What the two factorisations share. LAPACK sees nothing larger than a panel's square."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Indices, Values
from widemargin.solvers.ridge.system import System

PANEL = 256  # pivots
ROWS_PER_PRODUCT = 1024
VALUES_PER_TASK = 2**20  # where a factor is only read


def jitter(n_rows: int, dtype: np.dtype[Any]) -> float:
    """The least share of the diagonal that outweighs the rounding errors of a factorisation."""
    return 4 * math.sqrt(n_rows) * float(np.finfo(dtype).eps)


def factoring_cost(gram: Gram, entries: float, multiply_adds: float) -> float:
    """Of a factor with this many entries, in the unit of `Gram.cost`."""
    return entries * gram.cost + (multiply_adds + entries * PANEL) * gram.dtype.itemsize / 4


def scaled_block(system: System, gram: Gram, left: Indices, right: Indices, by: Values) -> Values:
    """The kernel between these places of the system, scaled on both sides."""
    columns = system.rows[right]
    block = gram.block(columns if left is right else system.rows[left], columns)[:, : len(right)]
    block *= by[left, None]
    block *= by[right]
    return block


def flush_into(out: Values, values: Values) -> None:
    """Copy, rounding to zero the values whose products would be slow subnormal numbers."""
    negligible = np.finfo(out.dtype).tiny ** 0.25
    np.add(values, negligible, out=out)
    out -= negligible


class Pivots(NamedTuple):
    """A square tile as R diag(signs) Rᵀ, with R = rotation @ triangle."""

    triangle: Values  # its lower half
    signs: Values
    rotation: Values | None = None  # needed only if the tile is indefinite

    @classmethod
    def of(cls, tile: Values, floor: float) -> "Pivots":
        """Eigenvalues within `floor` of zero are taken for rounding errors."""
        # Transposing the tile, or clearing the unused half, takes longer than factoring it.
        triangle, failed = get_lapack_funcs("potrf", (tile,))(tile.T, lower=True, clean=False)
        if not failed:
            return cls(triangle, np.ones(len(tile), tile.dtype))
        values, rotation = np.linalg.eigh(tile)
        signs = np.where(values < -floor, -1, 1).astype(tile.dtype)
        return cls(np.diag(np.sqrt(np.maximum(np.abs(values), floor))), signs, rotation)

    def forward(self, vectors: Values) -> Values:
        """R⁻¹v, for each row v."""
        return self._substitute(vectors if self.rotation is None else vectors @ self.rotation, 0)

    def backward(self, vectors: Values) -> Values:
        """R⁻ᵀv, for each row v."""
        solved = self._substitute(vectors, 1)
        return solved if self.rotation is None else solved @ self.rotation.T

    def signed(self, vectors: Values) -> Values:
        return vectors if self.rotation is None else vectors * self.signs

    def _substitute(self, vectors: Values, transposed: int) -> Values:
        solve = get_lapack_funcs("trtrs", (self.triangle,))
        return solve(self.triangle, vectors.T, lower=True, trans=transposed)[0].T
