"""The part of the format that holds our estimators."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin import checks, formulas
from widemargin.estimators.expansion import Expansion
from widemargin.estimators.learnt import Learnt
from widemargin.estimators.linear_svc import LinearSVC
from widemargin.estimators.linear_svr import LinearSVR
from widemargin.estimators.one_class import OneClassSVM
from widemargin.estimators.perceptron import Perceptron
from widemargin.estimators.ridge import KernelRidge
from widemargin.estimators.svc import SVC, NuSVC
from widemargin.estimators.svr import SVR, NuSVR
from widemargin.solvers.outcome import Certificate
from widemargin.solvers.perceptron.learners import State
from widemargin.storage.archive import require
from widemargin.storage.functions import FORMULA, VECTORS, check_function, check_vectors
from widemargin.storage.records import (
    INTEGER,
    INTEGERS,
    MATRIX,
    NUMBER,
    SPARSE,
    TEXT,
    VECTOR,
    Estimator,
    Field,
    NotData,
    Omitted,
    Record,
    array,
    instance,
    optional,
    sequence_of,
)

# Only these bear on predictions. The rest wait for the next fit, so a stricter rule for them in a
# later release cannot lock an old file out.
_PREDICTION_PARAMETERS = ("n_jobs", "probability", "decision_function_shape", "break_ties")

_ROWS = array(np.number, 2) | SPARSE
CLASSES = array(np.generic, 1)
INPUT: dict[str, Any] = {
    "n_features_in_": checks.COUNT,
    "feature_names_in_": optional(array(np.object_, 1)),
}
_KERNEL_MODEL = {**INPUT, "function": Field(instance(Expansion), "_expansion")}
# A model from LIBSVM has no record of its fit.
_MACHINE = {
    **_KERNEL_MODEL,
    "support_": optional(INTEGERS),
    "support_vectors_": _ROWS,
    "n_support_": INTEGERS,
    "dual_coef_": MATRIX | SPARSE,
    "intercept_": VECTOR,
    "gamma": Field(NUMBER, "_gamma"),
    "certificate_": optional(instance(Certificate)),
    "shape_fit_": optional(sequence_of(INTEGER)),
    "n_iter_": optional(INTEGER | INTEGERS),
    "fit_status_": optional(INTEGER),
}
_CLASSIFIER = {
    **_MACHINE,
    "classes_": CLASSES,
    "class_weight_": optional(array(np.number, 1)),
    "probA_": VECTOR,
    "probB_": VECTOR,
    "margin_": optional(NUMBER),
    "slack_": optional(VECTOR),
}
_REGRESSOR = {**_MACHINE, "probA_": optional(VECTOR)}
_LINEAR = {
    **INPUT,
    "coef_": array(np.number, 1, 2) | SPARSE,
    "intercept_": array(np.number, 1) | NUMBER,
    "certificate_": instance(Certificate),
    "n_iter_": INTEGER,
}
_RIDGE = {
    **_KERNEL_MODEL,
    "normalises": Field(checks.BOOLEAN, "_normalises"),
    "X_fit_": _ROWS,
    "dual_coef_": array(np.float64, 1, 2),
    "intercept_": VECTOR | NUMBER,
    "certificate_": instance(Certificate),
    "n_iter_": INTEGER,
}
_PERCEPTRON = {
    **_KERNEL_MODEL,
    "classes_": CLASSES,
    "intercept_": VECTOR,
    "mistakes_": INTEGERS,
    "n_iter_": INTEGER,
    "progress": Field(instance(Learnt), "_learnt"),
    "dual_coef_": optional(MATRIX),
    "support_": optional(INTEGERS),
    "support_vectors_": optional(_ROWS),
    "rows_seen": optional(checks.COUNT, "_seen"),
}
_PROGRESS = {
    "formula": FORMULA,
    "state": instance(State),
    "vectors": VECTORS | checks.NONE,
    "seed": checks.COUNT,
    "history": sequence_of(checks.COUNT),
}
_CERTIFICATE = {
    **dict.fromkeys(("converged", "convex"), checks.BOOLEAN),
    **dict.fromkeys(("kkt_violation", "primal", "dual", "duality_gap"), NUMBER),
    "n_centers": checks.COUNT | checks.NONE,
}


def check_input(model: Any) -> None:
    width = model.n_features_in_
    names = getattr(model, "feature_names_in_", None)
    require(width > 0 and (names is None or len(names) == width), "the features are miscounted")


def _check_common(model: Any) -> None:
    check_input(model)
    rules = model._rules
    used = {name: rules[name] for name in _PREDICTION_PARAMETERS if name in rules}
    checks.check_parameters(model, used)


def _check_kernel_model(model: Any, n_outputs: int) -> None:
    _check_common(model)
    check_function(model._expansion, model.n_features_in_, n_outputs)


def _check_machine(model: Any, n_outputs: int, n_coefficients: int) -> None:
    _check_kernel_model(model, n_outputs)
    count, counts = model.dual_coef_.shape[1], model.n_support_.tolist()
    require(
        model.dual_coef_.shape[0] == n_coefficients
        and len(model.intercept_) == n_outputs
        and min(counts) >= 0
        and sum(counts) == count == len(getattr(model, "support_", range(count)))
        and model.support_vectors_.shape in ((count, model.n_features_in_), (0, 0)),
        "the support vectors are miscounted",
    )


def _check_classifier(model: Any) -> None:
    n_classes = len(model.classes_)
    n_pairs = math.comb(n_classes, 2)
    has_centers = getattr(getattr(model, "certificate_", None), "n_centers", None) is not None
    _check_machine(model, n_pairs, n_pairs if has_centers else n_classes - 1)
    require(len(model.n_support_) == n_classes, "the classes are miscounted")
    require(len(model.probA_) == len(model.probB_) in (0, n_pairs), "a sigmoid is missing")


def _check_regressor(model: Any) -> None:
    _check_machine(model, len(model.intercept_), len(model.intercept_))


def _check_one_class(model: Any) -> None:
    _check_machine(model, 1, 1)
    require(len(model.offset_) == 1, "there is not one offset")


def _count_outputs(model: Any) -> int:
    """For a model that sets each class against the rest."""
    n_classes = len(model.classes_)
    require(n_classes > 1, "there are too few classes")
    return n_classes - (n_classes == 2)


def _check_linear(model: Any) -> None:
    _check_common(model)
    n_outputs = _count_outputs(model) if hasattr(model, "classes_") else 1
    width = model.n_features_in_
    shape = (1, *model.coef_.shape)[-2:]
    is_whole = shape == (n_outputs, width) and np.size(model.intercept_) in (1, n_outputs)
    require(is_whole, "there is not one w and one intercept per output")


def _check_ridge(model: Any) -> None:
    _check_kernel_model(model, math.prod(model.dual_coef_.shape[1:]))


def _check_perceptron(model: Any) -> None:
    n_outputs, width = _count_outputs(model), model.n_features_in_
    _check_kernel_model(model, n_outputs)
    formula, state, vectors = model._learnt[:3]
    is_linear = formula == formulas.LINEAR
    require(formula == model._expansion.formula and is_linear == (vectors is None), "two kernels")
    if not is_linear:
        check_vectors(vectors, formula, width)
        width = vectors.shape[0]
        require(len(model.support_) == width <= model._seen, "the support vectors are miscounted")
    require(
        state.weights.shape == (n_outputs, width)
        and state.lagged.shape in ((n_outputs, width), (n_outputs, 0))
        and state.tallies.shape == State.blank(n_outputs, 0, False).tallies.shape,
        "the perceptron's state does not match its outputs",
    )


@dataclass(frozen=True)
class _RandomStateRecord(Record):
    def split(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        if value.get_state(legacy=False)["bit_generator"] != "MT19937":
            raise NotData("A RandomState with another bit generator cannot be saved")
        return {}, dict(zip(self.fields, value.get_state()[1:], strict=True))

    def join(self, parameters: dict[str, Any], fields: dict[str, Any]) -> Any:
        self._check_fields(fields)
        key, position, has_gauss, gauss = (fields[name] for name in self.fields)
        require(position <= len(key) == 624, "a RandomState is malformed")
        state = np.random.RandomState(0)
        state.set_state(("MT19937", key, position, has_gauss, gauss))
        return state


_RANDOM_STATE = {
    "key": array(np.uint32, 1),
    "position": checks.COUNT,
    "has_gauss": INTEGER,
    "gauss": NUMBER,
}

MODELS = [
    Estimator("SVC", SVC, _CLASSIFIER, _check_classifier),
    Estimator("NuSVC", NuSVC, _CLASSIFIER, _check_classifier),
    Estimator("SVR", SVR, _REGRESSOR, _check_regressor),
    Estimator("NuSVR", NuSVR, _REGRESSOR, _check_regressor),
    Estimator("OneClassSVM", OneClassSVM, {**_MACHINE, "offset_": VECTOR}, _check_one_class),
    Estimator("LinearSVC", LinearSVC, {**_LINEAR, "classes_": CLASSES}, _check_linear),
    Estimator("LinearSVR", LinearSVR, _LINEAR, _check_linear),
    Estimator("KernelRidge", KernelRidge, _RIDGE, _check_ridge),
    Estimator("Perceptron", Perceptron, _PERCEPTRON, _check_perceptron),
]
RECORDS = [
    *MODELS,
    Record("Certificate", Certificate, _CERTIFICATE),
    Record("PerceptronProgress", Learnt, _PROGRESS),
    Record("PerceptronState", State, dict.fromkeys(("weights", "lagged", "tallies"), MATRIX)),
    Record("Omitted", Omitted, {"name": TEXT}),
    _RandomStateRecord("RandomState", np.random.RandomState, _RANDOM_STATE),
]
