"""From an estimator's `kernel`, `degree`, `gamma` and `coef0` to a formula."""

from collections.abc import Callable
from typing import Any

from widemargin import checks, formulas, kernels
from widemargin.kernels.values import GammaResolver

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
    "degree": checks.COUNT,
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
