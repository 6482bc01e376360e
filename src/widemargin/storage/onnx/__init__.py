"""ONNX export. Only the modules below need the onnx package."""

import os
from importlib.util import find_spec
from typing import Any

import numpy as np

from widemargin.runtime.files import atomic_write


def to_onnx(
    model: Any, path: str | os.PathLike[str] | None = None, *, dtype: Any = "float64"
) -> Any:
    """The fitted model, with its scaling, as an ONNX graph that computes in float64.

    Parameters
    ----------
    model : estimator, Pipeline, or a model from `widemargin train`
    path : path or None, default=None
        Where to write it, if anywhere.
    dtype : "float64" or "float32", default="float64"
        The type of the input "X", which has a row for each sample.

    Returns
    -------
    onnx.ModelProto
        A regressor's output is "prediction". The others' are "label", "decision" and, if the
        model has them, "probabilities".

    Notes
    -----
    The graph uses the standard operators of opset 17, since ONNX's own SVM operators are float32
    and lack most kernels. Its metadata has `feature_names` and `classes`, as JSON. It checks no
    input: NaN is a gap in a model from `train`, and gives meaningless labels otherwise. Above 1,000
    support vectors our own `predict` may use float32, so the two can differ by up to `tol`, and the
    exported value is the more exact. Sparse vectors become dense, and an ONNX file holds 2 GB.
    """
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")
    if find_spec("onnx") is None:
        raise ImportError("ONNX export needs the extra 'onnx': pip install 'widemargin[onnx]'")
    from widemargin.storage.onnx.models import convert

    converted = convert(model, np.dtype(dtype))
    if path is not None:
        with atomic_write(path, "wb") as stream:
            stream.write(converted.SerializeToString())
    return converted
