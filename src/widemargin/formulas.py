"""Kernels as plain data: what the back ends evaluate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

# Measures between two rows. Plain integers, since compiled loops branch on them.
DOT, SQUARED_DISTANCE, L1_DISTANCE, CHI2_DISTANCE = range(4)
LEVEL_DISTANCE = 4  # the squared distance between rows of 16-bit integers, packed in pairs
# Maps of a measure m: (γm + c)^degree, exp(−γm), exp(−γ√m) and tanh(γm + c).
POWER, DECAY, ROOT_DECAY, TANH = range(4)


class Term(NamedTuple):
    """A scalar map of one measure."""

    measure: int
    map: int
    gamma: float
    coef0: float = 0.0
    degree: int = 1

    @property
    def length_scale(self) -> float:
        """For a distance kernel, how far apart two rows are when it has fallen to 1/e."""
        is_gaussian = (self.measure, self.map) == (SQUARED_DISTANCE, DECAY)
        return abs(self.gamma) ** (-0.5 if is_gaussian else -1) if self.gamma else math.inf


@dataclass(frozen=True)
class Sum:
    parts: tuple["Formula", ...]
    constant: float = 0.0


@dataclass(frozen=True)
class Product:
    parts: tuple["Formula", ...]
    constant: float = 1.0


@dataclass(frozen=True)
class Function:
    """The user's own function from two sets of rows to their kernel matrix."""

    evaluate: Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Precomputed:
    """The input already holds kernel values."""


Formula: TypeAlias = Term | Sum | Product | Function | Precomputed

LINEAR = Term(DOT, POWER, 1.0)


def add(left: Formula, right: Formula) -> Sum:
    first, second = (each if isinstance(each, Sum) else Sum((each,)) for each in (left, right))
    return Sum(first.parts + second.parts, first.constant + second.constant)


def multiply(left: Formula, right: Formula) -> Product:
    first, second = _as_product(left), _as_product(right)
    return Product(first.parts + second.parts, first.constant * second.constant)


def _as_product(formula: Formula) -> Product:
    if isinstance(formula, Sum) and not formula.parts:
        return Product((), formula.constant)
    return formula if isinstance(formula, Product) else Product((formula,))


def terms_of(formula: Formula) -> list[Term]:
    """The built-in terms that a formula is made of."""
    if isinstance(formula, Sum | Product):
        return [term for part in formula.parts for term in terms_of(part)]
    return [formula] if isinstance(formula, Term) else []


def is_built_in(formula: Formula) -> bool:
    return not isinstance(formula, Function | Precomputed)


def may_be_indefinite(formula: Formula) -> bool:
    """Whether a built-in kernel can give a matrix that is not positive semi-definite."""
    return any(
        term.map == TANH or term.gamma < 0 or (term.coef0 < 0 < term.degree)
        for term in terms_of(formula)
    )
