"""The rows of a linear model together with its intercepts."""

import numpy as np

from widemargin.rows.operator import Rows
from widemargin.runtime.arrays import Floats, Indices


class Design:
    """Rows followed by a column for each group, which is 1 in the group's rows and 0 elsewhere.

    Group g runs from `edges[g]` to `edges[g + 1]`, so subsets must be in ascending order.
    """

    def __init__(self, rows: Rows, edges: list[int]) -> None:
        self._rows, self._edges, self._width = rows, edges, rows.n_columns
        self._groups = list(enumerate(map(slice, edges, edges[1:]), start=self._width))
        self.n_rows, self.n_columns = rows.n_rows, self._width + len(self._groups)
        self.row_cost, self.outer_cost = rows.row_cost, rows.outer_cost

    def times(self, v: Floats) -> Floats:
        products = self._rows.times(v[..., : self._width])
        for column, group in self._groups:
            products[..., group] += v[..., column, None]
        return products

    def transposed_times(self, u: Floats) -> Floats:
        return self._with_sums(self._rows.transposed_times(u), u)

    def normal_matrix(self, weights: Floats) -> Floats:
        """The lower triangle of XᵀDX."""
        if len(self._groups) < 2:
            return self._rows.normal_matrix(weights)[: self.n_columns, : self.n_columns]
        matrix, head = np.zeros((self.n_columns, self.n_columns)), slice(self._width)
        for column, group in self._groups:
            members = np.arange(group.start, group.stop)
            own = self._rows.subset(members).normal_matrix(weights[group])
            matrix[head, head] += own[head, head]
            matrix[column, head], matrix[column, column] = own[-1, head], own[-1, -1]
        return matrix

    def normal_diagonal(self, weights: Floats) -> Floats:
        return self._with_sums(self._rows.normal_diagonal(weights), weights)

    def gram_rows(self, places: Indices) -> Floats:
        matrix = self._rows.gram_rows(places)
        for _, group in self._groups:
            matrix[slice(*places.searchsorted([group.start, group.stop])), group] += 1
        return matrix

    def squared_norms(self) -> Floats:
        return self._rows.squared_norms() + bool(self._groups)

    def subset(self, places: Indices) -> "Design":
        return Design(self._rows.subset(places), places.searchsorted(self._edges).tolist())

    def _with_sums(self, head: Floats, u: Floats) -> Floats:
        whole = np.empty((*head.shape[:-1], self.n_columns))
        whole[..., : self._width] = head
        for column, group in self._groups:
            whole[..., column] = np.add.reduce(u[..., group], axis=-1)
        return whole
