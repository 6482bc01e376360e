"""The kernel classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from widemargin import checks, formulas
from widemargin.formulas import Formula, Term
from widemargin.gram.base import FLOAT64
from widemargin.gram.build import build_gram, check_domain
from widemargin.kernels.features import polynomial_features
from widemargin.rows.survey import survey
from widemargin.runtime.arrays import Floats
from widemargin.runtime.team import Team

Gamma: TypeAlias = float | str
GammaResolver: TypeAlias = Callable[[Gamma], float]


def _numbers_only(gamma: Gamma) -> float:
    if isinstance(gamma, str):
        raise ValueError(
            f"gamma={gamma!r} depends on the training data, so it works only in a fit."
        )
    return float(gamma)


class Kernel(BaseEstimator, ABC):
    """A kernel. Sums, products and positive multiples of kernels are kernels too.

    In a fit, a kernel's `gamma` may also be "scale" or "auto", as an estimator's may.
    """

    _rules: ClassVar[dict[str, checks.Rule]] = {}
    __array_ufunc__ = None  # leaves `np.float64(2) * kernel` to the kernel

    @abstractmethod
    def _formula(self, resolve: GammaResolver) -> Formula: ...

    def formula(self, resolve: GammaResolver = _numbers_only) -> Formula:
        """The kernel as plain data, with its parameters checked."""
        checks.check_parameters(self, self._rules)
        return self._formula(resolve)

    def __call__(self, X: Any, Z: Any = None) -> Floats:
        """The matrix of k(x, z), of shape (len(X), len(Z)). Z defaults to X."""
        formula = self.formula()
        X = checks.check_rows(X)
        Z = X if Z is None else checks.check_rows(Z, "Z")
        if X.shape[1] != Z.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but Z has {Z.shape[1]}.")
        check_domain(formula, X)
        check_domain(formula, Z)
        with Team() as team:
            gram = build_gram(formula, X, survey(X, np.ones(X.shape[0]), team), FLOAT64, team)
            block = gram.against(Z, team).block(np.arange(X.shape[0]), np.arange(Z.shape[0]))
        return np.ascontiguousarray(block[:, : Z.shape[0]])

    def feature_map(self, X: Any) -> Floats:
        """The rows φ(x) with φ(x)·φ(z) = k(x, z), for a kernel that is a polynomial in x·z.

        The columns are scaled monomials, by rising degree and then in lexical order.
        """
        return polynomial_features(self.formula(), checks.check_rows(X))

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return _combine(Sum, self, other)

    def __radd__(self, other: float) -> "Kernel":
        return _combine(Sum, other, self)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return _combine(Product, self, other)

    def __rmul__(self, other: float) -> "Kernel":
        return _combine(Product, other, self)


def _combine(kind: "type[_Pair]", *operands: Any) -> Any:
    if not all(isinstance(operand, Kernel | Real) for operand in operands):
        return NotImplemented
    for operand in operands:
        if isinstance(operand, Real) and kind is Product and not checks.POSITIVE.holds(operand):
            raise ValueError(f"Only a positive multiple of a kernel is a kernel, not {operand}.")
    combined = kind(*(each if isinstance(each, Kernel) else Constant(each) for each in operands))
    combined.formula(lambda _: 1.0)
    return combined


# Compared and hashed by value; BaseEstimator supplies the repr and the parameters to search over.
_VALUE: dict[str, Any] = {"repr": False, "unsafe_hash": True}


@dataclass(**_VALUE)
class Linear(Kernel):
    """x·z"""

    def _formula(self, resolve: GammaResolver) -> Formula:
        return formulas.LINEAR


@dataclass(**_VALUE)
class Polynomial(Kernel):
    """(gamma x·z + coef0)^degree, which is homogeneous when coef0 is 0."""

    degree: int = 3
    gamma: Gamma = 1.0
    coef0: float = 0.0
    _rules: ClassVar = {"degree": checks.DEGREE, "gamma": checks.GAMMA, "coef0": checks.FINITE}

    def _formula(self, resolve: GammaResolver) -> Formula:
        gamma = resolve(self.gamma)
        return Term(formulas.DOT, formulas.POWER, gamma, float(self.coef0), int(self.degree))


@dataclass(**_VALUE)
class Gaussian(Kernel):
    """exp(−gamma ‖x − z‖²), or exp(−‖x − z‖² / 2 sigma²). With neither given, gamma is 1."""

    gamma: Gamma | None = None
    sigma: float | None = None
    _rules: ClassVar = {"gamma": checks.GAMMA | checks.NONE, "sigma": checks.MODERATE | checks.NONE}

    def set_params(self, **params: Any) -> Self:
        """Setting one of gamma and sigma clears the other, so that either can be searched."""
        if any(value is not None for value in params.values()):
            params = {"gamma": None, "sigma": None, **params}
        return super().set_params(**params)

    def _formula(self, resolve: GammaResolver) -> Formula:
        if self.sigma is None:
            gamma = resolve(1.0 if self.gamma is None else self.gamma)
        elif self.gamma is None:
            gamma = 0.5 / float(self.sigma) ** 2
        else:
            raise ValueError("Gaussian takes gamma or sigma, not both.")
        return Term(formulas.SQUARED_DISTANCE, formulas.DECAY, gamma)


@dataclass(**_VALUE)
class Laplace(Kernel):
    """exp(−gamma ‖x − z‖), in the Euclidean norm or, as scikit-learn's "laplacian", `norm=1`."""

    gamma: Gamma = 1.0
    norm: int = 2
    _rules: ClassVar = {
        "gamma": checks.GAMMA,
        "norm": checks.number(lambda norm: norm in (1, 2), "1 or 2"),
    }

    def _formula(self, resolve: GammaResolver) -> Formula:
        if self.norm == 1:
            return Term(formulas.L1_DISTANCE, formulas.DECAY, resolve(self.gamma))
        return Term(formulas.SQUARED_DISTANCE, formulas.ROOT_DECAY, resolve(self.gamma))


@dataclass(**_VALUE)
class Sigmoid(Kernel):
    """tanh(gamma x·z + coef0). It is not positive semi-definite."""

    gamma: Gamma = 1.0
    coef0: float = 0.0
    _rules: ClassVar = {"gamma": checks.GAMMA, "coef0": checks.FINITE}

    def _formula(self, resolve: GammaResolver) -> Formula:
        return Term(formulas.DOT, formulas.TANH, resolve(self.gamma), float(self.coef0))


@dataclass(**_VALUE)
class Chi2(Kernel):
    """exp(−gamma Σ (xₖ − zₖ)² / (xₖ + zₖ)), for non-negative rows such as histograms."""

    gamma: Gamma = 1.0
    _rules: ClassVar = {"gamma": checks.GAMMA}

    def _formula(self, resolve: GammaResolver) -> Formula:
        return Term(formulas.CHI2_DISTANCE, formulas.DECAY, resolve(self.gamma))


@dataclass(**_VALUE)
class Constant(Kernel):
    """c, whatever the rows."""

    c: float = 1.0
    _rules: ClassVar = {"c": checks.NON_NEGATIVE}

    def _formula(self, resolve: GammaResolver) -> Formula:
        return formulas.Sum((), float(self.c))


@dataclass(**_VALUE)
class _Pair(Kernel):
    left: Kernel
    right: Kernel
    _rules: ClassVar = dict.fromkeys(
        ("left", "right"), checks.Rule(lambda value: isinstance(value, Kernel), "a kernel")
    )


class Sum(_Pair):
    """left + right"""

    def _formula(self, resolve: GammaResolver) -> Formula:
        return formulas.add(self.left.formula(resolve), self.right.formula(resolve))


class Product(_Pair):
    """left × right"""

    def _formula(self, resolve: GammaResolver) -> Formula:
        return formulas.multiply(self.left.formula(resolve), self.right.formula(resolve))
