"""Values of C that have a meaning."""

from typing import Any

import numpy as np

from widemargin import checks
from widemargin.estimators.labels import encode_labels
from widemargin.estimators.linear import INTERCEPT_SCALING


def c_from_lambda(lam: float, m: float) -> float:
    """The C at which an SVM minimises (1/m) Σ loss + λ‖w‖², which is 1 / (2λm).

    Parameters
    ----------
    lam : float
        λ, the weight of the penalty.
    m : float
        The number of training rows, or their total weight.

    Examples
    --------
    >>> from widemargin import c_from_lambda
    >>> c_from_lambda(0.01, 200)
    0.25
    """
    checks.check_value("c_from_lambda", "lam", lam, checks.POSITIVE)
    checks.check_value("c_from_lambda", "m", m, checks.POSITIVE)
    return 0.5 / float(lam) / float(m)


def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The C above which an L1-penalised classifier stops being empty.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    loss : "squared_hinge" or "log", default="squared_hinge"
        That of `LinearSVC`, or of logistic regression.
    fit_intercept, intercept_scaling
        As in `LinearSVC`. A penalised intercept counts as a weight, and a free one does not.
    """
    checks.check_value("l1_min_c", "loss", loss, checks.one_of("squared_hinge", "log"))
    checks.check_value("l1_min_c", "fit_intercept", fit_intercept, checks.BOOLEAN)
    checks.check_value("l1_min_c", "intercept_scaling", intercept_scaling, INTERCEPT_SCALING)
    X = checks.check_rows(X)
    labels = encode_labels(y, np.ones(X.shape[0]), None)
    steepest = 0.0
    for code in range(len(labels.classes) == 2, len(labels.classes)):
        # Under either loss, these are proportional to the rows' slopes in the empty model.
        slopes = 2.0 * (labels.codes == code) - 1
        if fit_intercept and intercept_scaling == np.inf:
            slopes -= slopes.mean()
        elif fit_intercept:
            steepest = max(steepest, abs(slopes.sum()) * intercept_scaling)
        steepest = max(steepest, np.abs(X.T @ slopes).max())
    if not steepest:
        raise ValueError(
            "Ill-posed l1_min_c calculation: no column is correlated with y, so the model is "
            "empty at every C."
        )
    return float((0.5 if loss == "squared_hinge" else 2.0) / steepest)
