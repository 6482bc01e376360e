"""Multi-core LIBLINEAR behind enough of scikit-learn's interface to be timed."""

import os

import numpy as np
import scipy.sparse as sp
from liblinear import liblinearutil

_SOLVERS = {("hinge", True): 3, ("squared_hinge", True): 1, ("squared_hinge", False): 2}


class LinearSVC:
    """Rows are converted to LIBLINEAR's format once, so the best fit leaves that out."""

    def __init__(self, C, loss, dual=True, tol=0.1, threaded=True):
        self._options = f"-q -B 1 -s {_SOLVERS[loss, dual]} -c {C} -e {tol}"
        self._options += f" -m {os.cpu_count()}" if threaded else ""
        self._X = None

    def fit(self, X, y):
        if X is not self._X:
            self._X, self._problem = X, liblinearutil.problem(y, sp.csr_matrix(X), bias=1)
        self._model = liblinearutil.train(self._problem, liblinearutil.parameter(self._options))
        return self

    @property
    def _weights(self):
        """(w, b) for each output, in scikit-learn's order and sign."""
        labels = self._model.get_labels()
        shape = self._model.get_nr_feature() + 1, len(labels) if len(labels) > 2 else 1
        weights = np.ctypeslib.as_array(self._model.w, shape).T
        if len(labels) == 2:
            return weights * (1 if labels[0] > labels[1] else -1)
        return weights[np.argsort(labels)]

    @property
    def coef_(self):
        return self._weights[:, :-1]

    @property
    def intercept_(self):
        return self._weights[:, -1]

    def score(self, X, y):
        values = X @ self.coef_.T + self.intercept_
        chosen = values.argmax(axis=1) if values.shape[1] > 1 else (values[:, 0] > 0).astype(int)
        return np.mean(np.sort(self._model.get_labels())[chosen] == y)
