"""Kernels as small values, accepted wherever an estimator takes a `kernel`."""

from widemargin.kernels.definiteness import Definiteness, check_psd
from widemargin.kernels.values import (
    Chi2,
    Constant,
    Gaussian,
    Kernel,
    Laplace,
    Linear,
    Polynomial,
    Product,
    Sigmoid,
    Sum,
)

__all__ = [
    "Chi2",
    "Constant",
    "Definiteness",
    "Gaussian",
    "Kernel",
    "Laplace",
    "Linear",
    "Polynomial",
    "Product",
    "Sigmoid",
    "Sum",
    "check_psd",
]
