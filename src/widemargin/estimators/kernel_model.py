"""What every estimator with a kernel does alike: checking its rows, and predicting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin import checks, formulas
from widemargin.estimators.cluster import shards_of
from widemargin.estimators.common import Portable, as_configured, forget_fit
from widemargin.estimators.expansion import Expansion
from widemargin.estimators.kernel_choice import formula_of, is_function
from widemargin.gram.devices import Device, find_device, on_host
from widemargin.kernels.values import GammaResolver
from widemargin.rows.shards import gathered
from widemargin.runtime.arrays import Floats, count_rows, read_only


class KernelModel(Portable):
    """A subclass's fit runs inside `_fitting`, and sets `_expansion`."""

    _rules: ClassVar[dict[str, checks.Rule]]
    _expansion: Expansion
    _normalises = False  # whether rows are scaled to length 1 first

    kernel: Any
    coef0: float
    cache_size: float | str
    verbose: bool | int
    n_jobs: int | None
    time_limit: float | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed
        tags.input_tags.sparse = not self._is_precomputed
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_expansion")

    @property
    def coef_(self) -> Any:
        """The weight vectors w, of shape (n_outputs, n_features). For the linear kernel only."""
        check_is_fitted(self)
        if self._expansion.formula != formulas.LINEAR:
            raise AttributeError("coef_ is only available when using a linear kernel")
        coef = self._expansion.vectors
        if sp.issparse(coef):
            coef = as_configured(coef.copy())
            coef.data.flags.writeable = False
            return coef
        return read_only(coef)

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    @property
    def _threads(self) -> int | None:
        return self.n_jobs

    @property
    def _device(self) -> Device | None:
        """Where kernel values are computed, if not in our own loops."""
        return find_device(getattr(self, "device", "cpu"))

    def _training_rows(self, X: Any) -> Any:
        """Checked rows, which stay on their cluster if they are on one."""
        if (shards := shards_of(self, X)) is None:
            return KernelModel._check_rows(self, X, reset=True)
        if self._is_precomputed:
            raise ValueError(
                "A precomputed kernel cannot be fitted on a cluster. Compute it first."
            )
        return shards

    def _kernel_input(self, X: Any) -> Any:
        """Checked training rows, in this process."""
        return KernelModel._check_rows(self, X, reset=True)

    def _as_kernel_sees(self, X: Any) -> Any:
        """The rows that `_formula` applies to."""
        return X

    def _formula(self, resolve: GammaResolver) -> formulas.Formula:
        return formula_of(self, resolve)

    @property
    def _is_reduced(self) -> bool:
        return getattr(self, "n_centers", None) is not None

    def _check_rows(self, X: Any, reset: bool) -> Any:
        X = on_host(gathered(X))
        formula = None if reset else self._expansion.formula  # `kernel` may have been set since
        if is_function(self.kernel) if reset else isinstance(formula, formulas.Function):
            return self._check_objects(X, reset)
        if not (self._is_precomputed if reset else isinstance(formula, formulas.Precomputed)):
            return checks.canonical(checks.validated(self, X, reset, **checks.lean_row_format(X)))
        if sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        X = checks.validated(self, X, reset, dtype=[np.float64, np.float32], order="C")
        if reset and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X

    def _check_objects(self, X: Any, reset: bool) -> Any:
        """A kernel function may take any sequence of objects, so only numbers are checked."""
        try:
            array = X if sp.issparse(X) else np.asarray(X)
            is_numeric = array.ndim == 2 and array.dtype.kind in "biuf"
        except ValueError:  # sequences of different lengths
            is_numeric = False
        if is_numeric:
            checked = validate_data(self, X, reset=reset, accept_sparse="csr")
            return X if hasattr(X, "iloc") else checked
        if not count_rows(X):
            raise ValueError("X has 0 samples, but at least 1 is required.")
        return X if hasattr(X, "shape") else list(X)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the parameters. If the fit then fails, the estimator stays as it was."""
        checks.check_parameters(self, self._rules)
        find_device(getattr(self, "device", "cpu"))  # also where this fit will not use it
        with forget_fit(self):
            yield

    def _evaluate(self, X: Any, finish: Callable[[Floats], NDArray[Any]]) -> NDArray[Any]:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        wanted = getattr(self, "device", "cpu")
        if self._expansion.reads_in_place(X, wanted):
            validate_data(self, X, reset=False, skip_check_array=True)
        elif self._expansion.is_dense_linear and not self._normalises:
            X = checks.for_dense_weights(self, on_host(gathered(X)))
        else:
            X = self._check_rows(X, reset=False)
        return self._expansion.evaluate(X, self._threads, finish, wanted)
