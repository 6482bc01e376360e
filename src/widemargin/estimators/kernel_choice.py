"""From an estimator's `kernel`, `degree`, `gamma` and `coef0` to a formula that suits the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin import checks, formulas, kernels
from widemargin.gram.base import Gram
from widemargin.gram.build import check_domain
from widemargin.kernels.definiteness import is_semi_definite
from widemargin.kernels.values import Gamma, GammaResolver
from widemargin.rows.survey import Survey, survey
from widemargin.runtime.arrays import Floats, Indices, even_sample
from widemargin.runtime.team import Team

CONVEXITY_SAMPLE = 200

_BY_NAME: dict[str, Callable[[Any], kernels.Kernel]] = {
    "linear": lambda _: kernels.Linear(),
    "poly": lambda model: kernels.Polynomial(model.degree, model.gamma, model.coef0),
    "rbf": lambda model: kernels.Gaussian(model.gamma),
    "sigmoid": lambda model: kernels.Sigmoid(model.gamma, model.coef0),
    "laplacian": lambda model: kernels.Laplace(model.gamma, norm=1),
    "chi2": lambda model: kernels.Chi2(model.gamma),
}

KERNEL_RULES = {
    "kernel": checks.one_of(*_BY_NAME, "precomputed")
    | checks.Rule(lambda kernel: callable(kernel) and not isinstance(kernel, type), "a callable"),
    "degree": checks.DEGREE,
    "gamma": checks.GAMMA,
    "coef0": checks.FINITE,
    "cache_size": checks.POSITIVE | checks.one_of("auto"),
}


def is_function(kernel: Any) -> bool:
    return callable(kernel) and not isinstance(kernel, kernels.Kernel)


def formula_of(model: Any, resolve: GammaResolver) -> formulas.Formula:
    kernel = model.kernel
    if is_function(kernel):
        return formulas.Function(kernel)
    if kernel == "precomputed":
        return formulas.Precomputed()
    return (_BY_NAME[kernel](model) if isinstance(kernel, str) else kernel).formula(resolve)


def is_always_linear(choose: Callable[[GammaResolver], formulas.Formula]) -> bool:
    """Whatever gamma is. A polynomial of degree 1 may still prove linear once it is settled."""
    return choose(lambda _: np.nan) == formulas.LINEAR


def settle_formula(
    X: Any, weights: Floats, choose: Callable[[GammaResolver], formulas.Formula], team: Team
) -> tuple[formulas.Formula, Survey | None]:
    """The formula with its gammas resolved on these rows and, if it is built in, their survey."""
    is_built_in = formulas.is_built_in(choose(lambda _: 1.0))
    summary = survey(X, weights, team) if is_built_in else None

    def resolve(gamma: Gamma) -> float:
        if gamma == "scale":
            variance = (summary or survey(X, weights, team)).variance
            return 1 / (X.shape[1] * variance) if variance else 1.0
        return 1 / X.shape[1] if isinstance(gamma, str) else float(gamma)

    formula = choose(resolve)
    check_domain(formula, X)
    if summary and not summary.variance < np.inf:
        raise ValueError("X holds values so large that their squares overflow. Scale it.")
    if summary and summary.variance < 1e-290 and 0 < np.ptp(summary.fingerprints) < 1e-140:
        raise ValueError("X holds values so small that their squares underflow. Scale it.")
    return formula, summary


def check_size(gram: Gram, rows: Indices) -> None:
    if not gram.rounding().size[rows].max() < checks.LARGEST_SIZE:
        raise ValueError(
            "The kernel's values are too large to be finite in the solver. "
            "Scale X, or lower gamma or degree."
        )


def is_convex(formula: formulas.Formula, gram: Gram, rows: Indices) -> bool:
    """A built-in kernel is judged by its formula, and the user's by a sample of these rows."""
    if formulas.is_built_in(formula):
        return not formulas.may_be_indefinite(formula)
    if not len(rows):
        return True
    sample = even_sample(rows, CONVEXITY_SAMPLE)
    K = gram.block(sample, sample)[:, : len(sample)]
    # Users often compute their kernels in float32.
    eps = float(np.finfo(np.float32).eps)
    return is_semi_definite(K, eps)
