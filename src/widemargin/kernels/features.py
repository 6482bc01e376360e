"""Explicit feature maps, for kernels that are polynomials in the dot product."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from widemargin.formulas import DOT, POWER, Formula, Product, Sum, Term, terms_of
from widemargin.runtime.arrays import Floats, Matrix, to_dense

MOST_VALUES = 10**9


def polynomial_features(formula: Formula, X: Matrix) -> Floats:
    """Expand Σ aₖ (x·z)ᵏ by the multinomial theorem."""
    coefficients = _in_dot_product(formula).trim().coef
    if coefficients.min() < 0:
        raise ValueError("This polynomial has a negative coefficient, so it has no feature map.")
    n_rows, n_columns = X.shape
    width = _count_monomials(n_columns, len(coefficients) - 1)
    if n_rows * width > MOST_VALUES:
        raise ValueError(
            f"The feature map would have {n_rows} × {width} values; the limit is {MOST_VALUES:,}."
        )
    X = to_dense(X)
    # For each monomial: its values times √(its multinomial coefficient), its last variable, and
    # the power of that variable.
    monomials, last, power = np.ones((n_rows, 1)), np.zeros(1, np.intp), np.zeros(1, np.intp)
    blocks = [np.empty((n_rows, 0))]
    for degree, coefficient in enumerate(coefficients):
        if degree:
            parents = np.repeat(np.arange(len(last)), n_columns - last)
            factors = np.concatenate([np.arange(first, n_columns) for first in last])
            last, power = factors, np.where(factors == last[parents], power[parents] + 1, 1)
            monomials = monomials[:, parents] * X[:, factors] * np.sqrt(degree / power)
        if coefficient:
            blocks.append(math.sqrt(coefficient) * monomials)
    return np.hstack(blocks)


def count_features(formula: Formula, n_columns: int) -> int | None:
    """A bound on the width of the feature map, or None if the kernel has none."""
    terms = terms_of(formula)
    if not terms or any((term.measure, term.map) != (DOT, POWER) for term in terms):
        return None
    polynomial = _in_dot_product(formula).trim()
    return None if polynomial.coef.min() < 0 else _count_monomials(n_columns, polynomial.degree())


def degree_of(formula: Formula) -> int:
    return _in_dot_product(formula).trim().degree()


def _count_monomials(n_columns: int, highest_degree: int) -> int:
    return math.comb(n_columns + highest_degree, highest_degree)


def _in_dot_product(formula: Formula) -> Polynomial:
    if isinstance(formula, Sum):
        return sum(map(_in_dot_product, formula.parts), Polynomial([formula.constant]))
    if isinstance(formula, Product):
        return math.prod(map(_in_dot_product, formula.parts), start=Polynomial([formula.constant]))
    if isinstance(formula, Term) and (formula.measure, formula.map) == (DOT, POWER):
        return Polynomial([formula.coef0, formula.gamma]) ** formula.degree
    raise ValueError(
        "Only polynomial kernels, and their sums and products, have a finite feature map."
    )
