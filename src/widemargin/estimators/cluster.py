"""Dask input: rows that stay on the workers for a fit, and predictions that are lazy."""

import copy
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, TypeVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin import checks
from widemargin.gram.devices import on_host
from widemargin.rows.shards import Shards, is_dask
from widemargin.runtime.arrays import Matrix

Method = TypeVar("Method", bound=Callable[..., Any])
_IS_EAGER = ContextVar("is_eager", default=False)  # a metric needs its predictions in memory


def aligned_on_dask(method: Method) -> Method:
    """Make a method evaluate its Dask arguments together. Only X, on a cluster, stays lazy."""
    signature = inspect.signature(method)

    @wraps(method)
    def dispatch(*arguments: Any, **keywords: Any) -> Any:
        if not any(map(is_dask, (*arguments, *keywords.values()))):
            return method(*arguments, **keywords)
        from widemargin.rows.aligned import evaluate_together  # these import Dask
        from widemargin.rows.lazy import free_to_wait

        given = signature.bind(*arguments, **keywords).arguments
        X = given.pop("X")
        with free_to_wait():
            lazy = {name: each for name, each in given.items() if is_dask(each)}
            X, evaluated = evaluate_together(X, lazy)
            before = _IS_EAGER.set(True)
            try:
                return method(X=X, **given | evaluated)
            finally:
                _IS_EAGER.reset(before)

    return dispatch  # type: ignore[return-value]


def shards_of(model: Any, X: Any) -> Shards | None:
    """The checked rows of a Dask collection, on its cluster. None for other input, or no client."""
    if not is_dask(X):
        return None
    from widemargin.rows.cluster import ClusterShards  # these import Dask
    from widemargin.rows.lazy import current_client

    if (client := current_client()) is None:
        return None
    shards = ClusterShards(X, client, _check_partition)
    validate_data(model, _one_row(X, shards.shape[1]), skip_check_array=True)
    return shards


def _check_partition(X: Any) -> Matrix:
    if not X.shape[0]:  # its columns may have any type
        return np.empty(X.shape)
    form = {**checks.ROW_FORMAT, "dtype": [np.float64, np.float32]}
    return checks.canonical(check_array(X, input_name="X", **form))


def _one_row(X: Any, width: int) -> Any:
    """Zeros, under the names of X's columns."""
    if not hasattr(X, "columns"):
        return np.zeros((1, width))
    import pandas as pd  # slow to import, unless Dask already has

    return pd.DataFrame(np.zeros((1, width)), columns=X.columns)


class Classifier(ClassifierMixin):
    @aligned_on_dask
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return _score(accuracy_score, self.predict(X), y, sample_weight)


class Regressor(RegressorMixin):
    @aligned_on_dask
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        return _score(r2_score, self.predict(X), y, sample_weight)


def _score(metric: Callable[..., float], predicted: Any, y: Any, weights: Any) -> float:
    return metric(on_host(y), on_host(predicted), sample_weight=on_host(weights))


def lazy_on_dask(method: Method) -> Method:
    """Make a method of X return a lazy result when X is a Dask collection."""

    @wraps(method)
    def dispatch(model: Any, X: Any) -> Any:
        if not is_dask(X):
            return method(model, X)
        from widemargin.rows.lazy import map_rows, whole_rows  # imports Dask

        check_is_fitted(model)
        frozen = copy.copy(model)  # the model may be fitted again before the result is computed
        function = partial(_call, frozen, method.__name__)
        X = whole_rows(X)
        width = X.shape[1] if X.shape[1] >= 0 else model.n_features_in_
        example = function(_one_row(X, width))
        lazy = map_rows(function, X, example)
        return np.asarray(lazy.compute(), example.dtype) if _IS_EAGER.get() else lazy

    return dispatch  # type: ignore[return-value]


def _call(model: Any, name: str, X: Any) -> Any:
    return getattr(model, name)(X)
