"""LIBSVM's model files."""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from widemargin.recipe import TableModel
from widemargin.storage.libsvm.convert import from_estimator, to_estimator
from widemargin.storage.libsvm.text import read_model, write_model


def save_libsvm(model: Any, path: str | os.PathLike[str], *, zero_based: bool = False) -> None:
    """Write a fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM as a model for LIBSVM's `svm-predict`.

    Column 0 becomes index 1, as in LIBSVM's data files, or with `zero_based` index 0. A model that
    the format cannot hold is a ValueError that says why.
    """
    if isinstance(model, TableModel):
        raise ValueError(
            "A LIBSVM model cannot hold a model from `widemargin train`, which has preprocessing. "
            "Use widemargin.save or to_onnx, or train with `widemargin svm-train`."
        )
    check_is_fitted(model)
    write_model(from_estimator(getattr(model, "best_estimator_", model), zero_based), path)


def load_libsvm(
    path: str | os.PathLike[str], *, n_features: int | None = None, zero_based: bool = False
) -> Any:
    """Read a LIBSVM model as a fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM.

    The file does not hold C, ν or ε, which keep their defaults, or `support_` and `certificate_`.
    `classes_` is sorted, so a tied vote goes to the lowest label. If the model has probabilities,
    `predict` follows them. A regressor's Laplace scale is `probA_`.

    Parameters
    ----------
    path : path
    n_features : int or None, default=None
        The width of the rows to predict or, under a precomputed kernel, the number of training
        rows. The file does not state it, so the default is the least that its vectors allow.
    zero_based : bool, default=False
        Whether column 0 is index 0, rather than index 1.
    """
    return to_estimator(read_model(path), n_features, zero_based)
