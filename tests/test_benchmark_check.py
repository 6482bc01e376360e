"""The benchmark counts a time only if its own check accepts the answer."""

import numpy as np
import pytest
from samples import MODELS, clusters
from sklearn import svm

from benchmarks import report
from benchmarks.cases import Case
from benchmarks.verify import kkt_violation


@pytest.mark.parametrize("name", [model.__name__ for model in MODELS])
def test_check_tells_a_solved_model_from_an_unsolved_one(name):
    X, y = clusters(200, n_classes=3)
    case = Case("", "", "", name, {} if name in ("SVC", "SVR") else {"nu": 0.5})
    solved, rough = (getattr(svm, name)(tol=tol).fit(X, y) for tol in (1e-4, 0.5))
    assert kkt_violation(case, solved, X, y) <= 1.1e-4
    assert 0.05 < kkt_violation(case, rough, X, y) < np.inf


def test_the_manuals_table_is_that_of_the_results():
    assert report.table() in (report.DOCS / "benchmarks.md").read_text("utf-8")
