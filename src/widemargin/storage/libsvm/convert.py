"""Between LIBSVM's models and our estimators."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin import checks, formulas
from widemargin.estimators.common import as_configured
from widemargin.estimators.expansion import Expansion, Part
from widemargin.estimators.kernel_choice import formula_of
from widemargin.estimators.machine import summed_vectors
from widemargin.estimators.one_class import OneClassSVM
from widemargin.estimators.svc import SVC, NuSVC
from widemargin.estimators.svr import SVR, NuSVR
from widemargin.runtime.arrays import Floats, Indices, even_sample, to_dense
from widemargin.solvers.voting import pair_table
from widemargin.storage.libsvm.stand_ins import with_stand_ins
from widemargin.storage.libsvm.text import KERNEL_SETTINGS, LABEL_RANGE, SVM_TYPES, LibsvmModel

ESTIMATORS: dict[str, Any] = dict(
    zip(SVM_TYPES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True)
)
_KERNEL_TYPES = {
    (formulas.DOT, formulas.POWER): "polynomial",
    (formulas.SQUARED_DISTANCE, formulas.DECAY): "rbf",
    (formulas.DOT, formulas.TANH): "sigmoid",
}
_SAMPLE_ROWS = 200


def kernel_name(kernel_type: str) -> str:
    return "poly" if kernel_type == "polynomial" else kernel_type


def with_columns(matrix: Any, columns: Any, width: int) -> Any:
    """The same entries, in other columns."""
    return sp.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], width))


def from_estimator(estimator: Any, zero_based: bool) -> LibsvmModel:
    model = coefficient_model(estimator)
    if not estimator._expansion.parts and model.vectors.shape[0]:
        model = _true_to_w(model, estimator)
    if zero_based or model.kernel_type == "precomputed":
        return model
    shifted = with_columns(model.vectors, model.vectors.indices + 1, model.vectors.shape[1] + 1)
    return dataclasses.replace(model, vectors=shifted)


def coefficient_model(estimator: Any) -> LibsvmModel:
    """The estimator's support vectors and coefficients as they are, with column i as index i."""
    svm_type = next(
        (name for name, kind in ESTIMATORS.items() if isinstance(estimator, kind)), None
    )
    if svm_type is None:
        raise ValueError(
            f"A LIBSVM model cannot hold a {type(estimator).__name__}: only an SVC, NuSVC, SVR, "
            "NuSVR or OneClassSVM, without scaling. widemargin.save takes the others."
        )
    function, labels = estimator._expansion, _labels_of(estimator)
    coefficients = to_dense(estimator.dual_coef_)
    if len(coefficients) != len(estimator.n_support_) - (labels is not None):
        what = "several targets" if labels is None else "3 or more classes that share n_centers"
        raise ValueError(f"A LIBSVM model cannot hold {what}.")
    kernel_type, settings = _kernel_of(function.formula)
    if kernel_type == "precomputed":
        vectors = sp.csr_array(function.vectors[:, None] + 1.0)
    else:
        vectors = sp.csr_array(estimator.support_vectors_)
    sign = _sign_of(labels)
    return LibsvmModel(
        svm_type,
        kernel_type,
        settings,
        sign * coefficients,
        vectors,
        -sign * function.intercepts,
        estimator.n_support_.astype(np.intp),
        labels,
        getattr(estimator, "probA_", np.empty(0)),
        getattr(estimator, "probB_", np.empty(0)),
    )


def _sign_of(labels: Indices | None) -> float:
    """Our binary decision is positive for the second class."""
    return -1.0 if labels is not None and len(labels) == 2 else 1.0


def _labels_of(estimator: Any) -> Indices | None:
    if (classes := getattr(estimator, "classes_", None)) is None:
        return None
    for label in classes.tolist():
        is_number = isinstance(label, int | float)
        if not (is_number and LABEL_RANGE[0] <= label <= LABEL_RANGE[1] and label % 1 == 0):
            raise ValueError(
                f"LIBSVM's labels are 32-bit integers, but this model has the class {label!r}. "
                "Fit it on integer codes."
            )
    return classes.astype(np.intp)


def _kernel_of(formula: formulas.Formula) -> tuple[str, dict[str, Any]]:
    if isinstance(formula, formulas.Precomputed):
        return "precomputed", {}
    if formula == formulas.LINEAR:
        return "linear", {}
    if isinstance(formula, formulas.Term) and (name := _KERNEL_TYPES.get(formula[:2])):
        return name, {setting: getattr(formula, setting) for setting in KERNEL_SETTINGS[name]}
    raise ValueError(
        "A LIBSVM model cannot hold this kernel: only linear, poly, rbf, sigmoid and precomputed."
    )


def _true_to_w(model: LibsvmModel, estimator: Any) -> LibsvmModel:
    """A model that gives what the estimator's own w does, or failing that, the same labels."""
    function, vectors = estimator._expansion, model.vectors

    def outputs_of(candidate: LibsvmModel, rows: Any) -> Floats:
        rebuilt = to_estimator(candidate, vectors.shape[1], zero_based=True, keeps_order=True)
        return rebuilt._expansion.evaluate(rows, None, np.transpose)

    sample = vectors[even_sample(np.arange(vectors.shape[0]), _SAMPLE_ROWS)]
    expected = function.evaluate(sample, None, np.transpose)
    unit = np.abs(expected - expected.mean(axis=0)).max() if model.is_regressor else 1.0
    allowed = min(estimator.tol, 1e-3) * unit
    if (error := np.abs(outputs_of(model, sample) - expected).max()) <= allowed:
        return model
    if (other := with_stand_ins(model, function, _sign_of(model.labels))) is not None:
        other_error = np.abs(outputs_of(other, sample) - expected).max()
        if other_error <= allowed or not function.is_lifted:
            return other
        model = other if other_error < error else model
    if model.labels is not None:  # the support vectors are the rows nearest to a change of label
        both = outputs_of(model, vectors), function.evaluate(vectors, None, np.transpose)
        if np.array_equal(*(estimator._scores(each.T, False).argmax(axis=0) for each in both)):
            return model
    raise ValueError(
        "This polynomial kernel's values are so large that LIBSVM's predictions would be lost "
        "in rounding. Scale the features."
    )


def to_estimator(
    model: LibsvmModel, n_features: int | None, zero_based: bool, keeps_order: bool = False
) -> Any:
    """Its classes are sorted unless it `keeps_order`, which tied votes then follow."""
    if model.labels is not None and len(model.labels) < 2:
        raise ValueError(f"This model has only the class {model.labels[0]}, so it is no SVM.")
    if model.labels is not None and not keeps_order:
        model = in_order(model, np.argsort(model.labels))
    estimator = ESTIMATORS[model.svm_type](kernel=kernel_name(model.kernel_type), **model.settings)
    formula, sign = formula_of(estimator, float), _sign_of(model.labels)
    vectors, width = _vectors_of(model, n_features, zero_based)
    coefficients, intercepts = sign * model.coefficients, -sign * model.rho
    table = np.zeros((1, 1), np.intp) if model.labels is None else pair_table(len(model.labels))
    ends = np.cumsum(model.counts).tolist()
    parts = [
        Part(np.arange(start, stop), np.ascontiguousarray(coefficients[:, start:stop]), outputs)
        for start, stop, outputs in zip([0, *ends], ends, table, strict=False)
        if start < stop
    ]
    is_precomputed = model.kernel_type == "precomputed"
    estimator.support_vectors_ = np.empty((0, 0)) if is_precomputed else as_configured(vectors)
    if formula == formulas.LINEAR:
        vectors, parts = summed_vectors(vectors, parts, len(intercepts), None), []
    estimator._expansion = Expansion(formula, vectors, parts, intercepts, tolerance=0.0)
    estimator._gamma = float(model.settings.get("gamma", 0))
    estimator.n_features_in_, estimator.n_support_ = width, model.counts.astype(np.int32)
    estimator.dual_coef_, estimator.intercept_ = coefficients, intercepts
    if model.labels is not None:
        estimator.classes_, estimator.probability = model.labels, model.has_probabilities
        estimator.probA_, estimator.probB_ = model.prob_a, model.prob_b
    elif not model.is_regressor:
        estimator.offset_ = model.rho
    elif model.has_probabilities:
        estimator.probA_ = model.prob_a
    return estimator


def _vectors_of(model: LibsvmModel, n_features: int | None, zero_based: bool) -> tuple[Any, int]:
    """As an expansion holds them, and the width of the rows that it takes."""
    vectors, is_precomputed = model.vectors, model.kernel_type == "precomputed"
    if is_precomputed:
        columns = vectors[:, :1].toarray().ravel().astype(np.intp) - 1
    else:
        columns = vectors.indices - (not zero_based)
        if columns.min(initial=0) < 0:
            raise ValueError("This model has a feature of index 0. Pass zero_based=True.")
    least = int(columns.max(initial=0)) + 1
    width = least if n_features is None else n_features
    if not checks.COUNT.holds(width) or width < least:
        raise ValueError(f"This model needs at least {least:,} features, not {width!r}.")
    vectors = columns if is_precomputed else checks.canonical(with_columns(vectors, columns, width))
    return vectors, int(width)


def pairs_in_order(order: Indices) -> Indices:
    """The old place of each pair, once the classes are taken in this order."""
    first, second = (order[each] for each in np.triu_indices(len(order), 1))
    return pair_table(len(order))[first, second - (second > first)]


def in_order(model: LibsvmModel, order: Indices) -> LibsvmModel:
    """The same classifier with `labels[order]`. A pair whose classes swap changes its sign."""
    assert model.labels is not None
    first, second = np.triu_indices(len(order), 1)
    signs, pairs = np.where(order[first] < order[second], 1.0, -1.0), pairs_in_order(order)
    old_owners = np.repeat(np.arange(len(order)), model.counts)
    moved = np.argsort(np.argsort(order)[old_owners], kind="stable")
    old_owners, owners = old_owners[moved], np.repeat(np.arange(len(order)), model.counts[order])
    ranks = np.arange(len(order) - 1)[:, None]
    old_others = order[ranks + (ranks >= owners)]
    coefficients = model.coefficients[old_others - (old_others > old_owners), moved]
    coefficients[(ranks >= owners) != (old_others > old_owners)] *= -1
    has = model.has_probabilities
    return dataclasses.replace(
        model,
        coefficients=coefficients,
        vectors=model.vectors[moved],
        rho=signs * model.rho[pairs],
        counts=model.counts[order],
        labels=model.labels[order],
        prob_a=model.prob_a[pairs] if has else model.prob_a,
        prob_b=signs * model.prob_b[pairs] if has else model.prob_b,
    )
