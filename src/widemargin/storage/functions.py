"""The part of the format that holds kernels, and a fitted kernel model as a function."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin import checks, formulas, kernels
from widemargin.estimators.expansion import Expansion, Part
from widemargin.kernels.features import count_features, polynomial_features
from widemargin.storage.archive import require
from widemargin.storage.records import (
    MATRIX,
    SPARSE,
    VECTOR,
    Estimator,
    Field,
    NotData,
    Record,
    are_places,
    array,
    instance,
    sequence_of,
)

_MEASURES = {
    "dot": formulas.DOT,
    "squared_distance": formulas.SQUARED_DISTANCE,
    "l1_distance": formulas.L1_DISTANCE,
    "chi2_distance": formulas.CHI2_DISTANCE,
}
_MAPS = {
    "power": formulas.POWER,
    "decay": formulas.DECAY,
    "root_decay": formulas.ROOT_DECAY,
    "tanh": formulas.TANH,
}
_MEASURE_NAMES = {code: name for name, code in _MEASURES.items()}
_MAP_NAMES = {code: name for name, code in _MAPS.items()}
_MOST_COLUMNS = 2**31 - 1  # the loops hold them in 32 bits
_MOST_LIFTED_TERMS = 100  # multiplying them out takes quadratic time

_BUILT_IN = instance(formulas.Term, formulas.Sum, formulas.Product)
FORMULA = _BUILT_IN | instance(formulas.Precomputed)
_PLACES = array(np.intp, 1)
VECTORS = array(np.number, 2) | SPARSE | _PLACES


@dataclass(frozen=True)
class _TermRecord(Record):
    """The measure and the map go by name, since their numbers are the loops' own affair."""

    def split(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        names = {"measure": _MEASURE_NAMES[value.measure], "map": _MAP_NAMES[value.map]}
        return {}, value._asdict() | names

    def join(self, parameters: dict[str, Any], fields: dict[str, Any]) -> Any:
        measure, scalar_map, gamma, coef0, degree = super().join(parameters, fields)
        numbers = float(gamma), float(coef0), int(degree)
        return formulas.Term(_MEASURES[measure], _MAPS[scalar_map], *numbers)


@dataclass(frozen=True)
class _FunctionRecord(Record):
    def split(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        if isinstance(value.formula, formulas.Function):
            raise NotData("A kernel that is a Python function cannot be saved")
        return super().split(value)


def check_vectors(vectors: Any, formula: formulas.Formula, n_features: int) -> None:
    """That they are rows of this width or, for a precomputed kernel, places among the columns."""
    if isinstance(formula, formulas.Precomputed):
        is_sound = _PLACES.holds(vectors) and are_places(vectors, n_features)
        require(is_sound, "a support vector lies outside the kernel matrix")
        return
    require(vectors.shape[1:] == (n_features,), "the vectors do not have one value per feature")
    require(n_features <= _MOST_COLUMNS, "there are too many features")
    if sp.issparse(vectors):
        is_plain = vectors.dtype == np.float64 and vectors.has_canonical_format
        require(is_plain, "the sparse vectors are not sorted float64")


@np.errstate(all="ignore")
def _is_lifted_width(width: int, formula: formulas.Formula, n_features: int) -> bool:
    """The bounds come first, so that a small file cannot ask for a huge feature map."""
    if len(formulas.terms_of(formula)) > _MOST_LIFTED_TERMS:
        return False
    if not width <= (count_features(formula, n_features) or -1) <= 1000 * width:
        return False
    return polynomial_features(formula, np.empty((0, n_features))).shape[1] == width


def check_function(function: Expansion, n_features: int, n_outputs: int) -> None:
    """The compiled loops trust all of these shapes and indices."""
    formula, vectors = function.formula, function.vectors
    require(len(function.intercepts) == n_outputs > 0, "there is not one intercept per output")
    if function.is_lifted:
        is_sound = MATRIX.holds(vectors) and _is_lifted_width(vectors.shape[1], formula, n_features)
        require(is_sound, "w does not fit the kernel's feature space")
    else:
        check_vectors(vectors, formula, n_features)
    if function.is_lifted or formula == formulas.LINEAR:
        is_whole = vectors.shape[0] == n_outputs and vectors.dtype == np.float64
        require(is_whole and not function.parts, "there is not one w per output")
    for part in function.parts:
        require(
            part.weights.shape == (len(part.outputs), len(part.vectors))
            and part.weights.size
            and are_places(part.vectors, vectors.shape[0])
            and are_places(part.outputs, n_outputs),
            "the coefficients do not match the vectors and outputs",
        )


_TERM = {
    "measure": checks.one_of(*_MEASURES),
    "map": checks.one_of(*_MAPS),
    "gamma": checks.FINITE,
    "coef0": checks.FINITE,
    "degree": checks.DEGREE,
}
_COMBINED = {"parts": sequence_of(_BUILT_IN), "constant": checks.NON_NEGATIVE}
_FUNCTION: dict[str, Any] = {
    "formula": FORMULA,
    "vectors": VECTORS,
    "parts": sequence_of(instance(Part)),
    "intercepts": VECTOR,
    "tolerance": checks.NON_NEGATIVE,
    "lifted": Field(checks.BOOLEAN, "is_lifted"),
}

RECORDS = [
    _TermRecord("Term", formulas.Term, _TERM),
    Record("TermSum", formulas.Sum, _COMBINED),
    Record("TermProduct", formulas.Product, _COMBINED),
    Record("Precomputed", formulas.Precomputed),
    Record("Part", Part, {"vectors": _PLACES, "weights": MATRIX, "outputs": _PLACES}),
    _FunctionRecord("Function", Expansion, _FUNCTION),
    Estimator("Chi2", kernels.Chi2),
    Estimator("Constant", kernels.Constant),
    Estimator("Gaussian", kernels.Gaussian),
    Estimator("Laplace", kernels.Laplace),
    Estimator("Linear", kernels.Linear),
    Estimator("Polynomial", kernels.Polynomial),
    Estimator("Product", kernels.Product),
    Estimator("Sigmoid", kernels.Sigmoid),
    Estimator("Sum", kernels.Sum),
]
