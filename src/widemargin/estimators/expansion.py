"""A fitted kernel model as a function: weighted sums of kernel values, plus intercepts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import assert_all_finite

from widemargin.formulas import LINEAR, Formula, Precomputed, is_built_in
from widemargin.gram.base import FLOAT64, Gram, RemoteGram
from widemargin.gram.build import build_gram, build_grams, check_domain, is_bounded
from widemargin.gram.compiled import CompiledGram
from widemargin.gram.devices import Device, device_if_present, is_ready_on, is_tensor
from widemargin.gram.supplied import PrecomputedGram
from widemargin.kernels.features import polynomial_features
from widemargin.rows.stored import products
from widemargin.rows.survey import survey
from widemargin.runtime import simd
from widemargin.runtime.arrays import Floats, Indices, count_rows, spans, take_rows, to_dense
from widemargin.runtime.jit import brief_jit
from widemargin.runtime.team import Team

_SMALL_MODEL = 1000  # support vectors; such a model is quick enough in float64
_BATCH_VALUES = 2**20
_BATCH_ROWS = (64, 4096)
_FEW_ROWS = 6
_DENSE_ENOUGH = 0.25  # of w's entries
_DEVICE_BATCHES = 4  # a device takes this many batches as one


class Part(NamedTuple):
    """Some vectors, and their weights in the outputs that they have a say in."""

    vectors: Indices
    weights: Floats  # (len(outputs), len(vectors))
    outputs: Indices


@dataclass
class Expansion:
    """Under the linear kernel, `vectors` holds w for each output and there are no parts.

    Under a precomputed kernel, it holds the support vectors' places in the training set.
    """

    formula: Formula
    vectors: Any
    parts: list[Part]
    intercepts: Floats
    tolerance: float  # the rounding error that the outputs can bear
    is_lifted: bool = False  # whether `vectors` holds w in a polynomial kernel's feature space

    @property
    def is_dense_linear(self) -> bool:
        return self.formula == LINEAR and not sp.issparse(self._w)

    def reads_in_place(self, X: Any, device: Any) -> bool:
        """Whether X is a valid tensor that `evaluate` can take without a trip to the host."""
        if not is_tensor(X) or self.is_lifted or self.formula == LINEAR:
            return False
        found = device_if_present(device)
        return is_ready_on(X, found) and isinstance(self._gram_on(found), RemoteGram)

    def evaluate(
        self,
        X: Any,
        n_jobs: int | None,
        finish: Callable[[Floats], NDArray[Any]],
        device: Any = "cpu",
    ) -> NDArray[Any]:
        """Join `finish` of the outputs, of shape (n_outputs, n_rows), over batches of rows."""
        check_domain(self.formula, X)
        n_rows, n_outputs = count_rows(X), len(self.intercepts)
        is_plain = self.is_lifted or self.formula == LINEAR
        w = self._w if is_plain else None
        gram = None if is_plain else self._gram_on(device_if_present(device))

        def evaluate_batch(batch: slice) -> NDArray[Any]:
            columns = np.arange(batch.stop - batch.start)
            outputs = np.repeat(self.intercepts[:, None], len(columns), axis=1)
            rows = X if len(columns) == n_rows else take_rows(X, batch)
            if self.is_lifted:
                with np.errstate(over="ignore", invalid="ignore"):  # reported below
                    rows = polynomial_features(self.formula, rows)
            if w is not None and sp.issparse(w):
                outputs += to_dense(rows @ w.T).T
            elif w is not None:
                outputs += products(rows, w, team)
            elif gram is not None:
                self._add_parts(gram.against(rows, team), columns, outputs)
            if not np.isfinite(outputs).all():
                if self.is_dense_linear:  # whose rows come unchecked
                    assert_all_finite(rows, input_name="X")
                raise ValueError("X holds values so large that the kernel overflows.")
            return finish(outputs)

        is_dense = isinstance(gram, RemoteGram) or (isinstance(X, np.ndarray) and X.ndim > 1)
        width = n_outputs + (X.shape[1] if is_dense else 0)
        width += self.vectors.shape[1] if self.is_lifted else 0
        size = min(max(_BATCH_VALUES // width // 64 * 64, _BATCH_ROWS[0]), _BATCH_ROWS[1])
        size *= _DEVICE_BATCHES if isinstance(gram, RemoteGram) else 1
        if self.is_dense_linear:  # `products` has batches and threads of its own
            size = max(size, _BATCH_VALUES // n_outputs)
        with Team(n_jobs) as team:
            if n_rows <= size:
                return np.ascontiguousarray(evaluate_batch(slice(0, n_rows)))
            return np.concatenate(team.map(evaluate_batch, spans(n_rows, size)))

    def _add_parts(self, crossed: Gram, columns: Indices, outputs: Floats) -> None:
        """A few rows meet all the parts in one call."""
        if (
            len(columns) <= _FEW_ROWS
            and len(self.parts) > 1
            and not isinstance(crossed, RemoteGram)
        ):
            vectors = np.arange(count_rows(self.vectors))
            if isinstance(crossed, CompiledGram):  # which computes a whole strip of columns
                values = crossed.transposed().block(columns, vectors)
            else:
                values = crossed.block(vectors, columns)[:, : len(columns)].T
            _add_joined(np.ascontiguousarray(values, np.float64), *self._joined, outputs)
            return
        for part in self.parts:
            sums = outputs[part.outputs]
            crossed.accumulate(part.vectors, part.weights, columns, sums)
            outputs[part.outputs] = sums

    @cached_property
    def _joined(self) -> tuple[Indices, Indices, Floats, Indices]:
        """The shape of each part's weights, and then each of their fields, end to end.

        The weights go vector by vector, with room for a register to read past the last.
        """
        vectors, weights, outputs = (
            np.concatenate([each.T.ravel() for each in field])
            for field in zip(*self.parts, strict=True)
        )
        weights = np.concatenate([weights, np.zeros(simd.REGISTER_BYTES // weights.itemsize)])
        shapes = np.array([part.weights.shape for part in self.parts], np.intp)
        return shapes, vectors.astype(np.intp), weights, outputs.astype(np.intp)

    @cached_property
    def _w(self) -> Any:
        """If it stays sparse it is stored by column, which takes time in the number of columns."""
        w = self.vectors
        is_empty = sp.issparse(w) and w.nnz < _DENSE_ENOUGH * math.prod(w.shape)
        return w.tocsc() if is_empty else to_dense(w)

    def _gram_on(self, device: Device | None) -> Gram | None:
        grams = vars(self).setdefault("_grams", {})
        if device not in grams:
            grams[device] = self._build_gram(device)
        return grams[device]

    def _build_gram(self, device: Device | None) -> Gram | None:
        """Its precision follows from the model alone, so that no batch can change a prediction."""
        formula, vectors, team = self.formula, self.vectors, Team(1)
        count = count_rows(vectors)
        if count == 0:
            return None
        if isinstance(formula, Precomputed):
            return PrecomputedGram(None, vectors, team)
        if not is_built_in(formula):
            return build_gram(formula, vectors, None, FLOAT64, team)
        vectors = sp.csr_array(vectors) if sp.issparse(vectors) else vectors
        summary = survey(vectors, np.ones(count), team)
        if device is not None:  # its float32 values would depend on the batch
            return build_gram(formula, vectors, summary, FLOAT64, Team(), device=device)
        if count <= _SMALL_MODEL or not self.tolerance or not is_bounded(formula):
            return build_gram(formula, vectors, summary, FLOAT64, team)
        fast, exact = build_grams(formula, vectors, summary, team, predicts=True)
        size, error = fast.rounding()
        masses = np.zeros(len(self.intercepts))
        for part in self.parts:
            masses[part.outputs] += ((part.weights * size[part.vectors]) ** 2).sum(axis=1)
        return fast if error.mean() * masses.max() ** 0.5 <= self.tolerance else exact

    def __getstate__(self) -> dict[str, Any]:
        """The packed rows suit one processor, and are quickly made again."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@brief_jit
def _add_joined(
    values: Floats,
    shapes: Indices,
    vectors: Indices,
    weights: Floats,
    outputs: Indices,
    sums: Floats,
) -> None:
    """Add up the parts from each row's kernel values, rounding as `Gram.accumulate` does."""
    zero = simd.register(sums)
    totals = np.empty(len(sums) + simd.lanes(zero))
    for row in range(len(values)):
        first = at = place = 0
        for part in range(len(shapes)):
            n_outputs, n_vectors = shapes[part, 0], shapes[part, 1]
            simd.store(totals, n_outputs, zero)
            for k in range(n_outputs):
                totals[k] = sums[np.uintp(outputs[np.uintp(place + k)]), row]
            for k in range(0, n_outputs, simd.lanes(zero)):
                total = simd.load(totals, k, zero)
                for v in range(n_vectors):
                    own = simd.load(weights, at + v * n_outputs + k, zero)
                    total = simd.fma(own, values[row, vectors[first + v]], total)
                simd.store(totals, k, total)
            for k in range(n_outputs):
                sums[np.uintp(outputs[np.uintp(place + k)]), row] = totals[k]
            first, at, place = first + n_vectors, at + n_outputs * n_vectors, place + n_outputs
