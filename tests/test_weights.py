"""A weight of k is k copies of the row, and a weight of 0 is no row."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import MODELS, clusters, scores
from sklearn.base import clone
from sklearn.datasets import load_iris

from widemargin import SVC, SVR, NuSVC, NuSVR


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n_rows", [50, 600])
def test_weights_are_copies(model, n_rows):
    X, y = clusters(n_rows, spacing=1)
    weights = np.random.default_rng(0).integers(0, 4, n_rows)
    X[weights == 0] *= 1e3
    settings = {"tol": 1e-7} | ({"class_weight": "balanced"} if model in (SVC, NuSVC) else {})
    weighted = model(**settings).fit(X, y, sample_weight=weights)
    repeated = model(**settings).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(scores(weighted, X), scores(repeated, X), atol=1e-5)
    assert_array_equal(X[weighted.support_], weighted.support_vectors_)
    assert weights[weighted.support_].all()


@pytest.mark.parametrize("model", MODELS)
def test_weightless_rows_may_hold_anything_finite(model):
    X, y = clusters(300)
    junk = np.r_[X, np.full((2, 4), 1e200)], np.r_[y, 0, 1]
    fitted = model().fit(*junk, sample_weight=np.r_[np.ones(300), 0, 0])
    assert_allclose(scores(fitted, X), scores(model().fit(X, y), X), atol=5e-3)


def test_copies_each_keep_to_their_own_bound():
    X, y = clusters(900, n_features=2, n_classes=3)
    X, weights = X.round(), np.random.default_rng(1).choice([1e-9, 0.3, 1, 1e3], 900)
    model = SVC(C=2, gamma=0.5).fit(X, y, sample_weight=weights)
    assert oracle.svc_violation(model, oracle.rbf(X, X, 0.5), y, weights) <= model.tol


@pytest.mark.parametrize("model", [SVC, NuSVC])
def test_class_weight_is_copies(model):
    X, y = clusters(80)
    copies = np.where(y == 1, 2, 1)
    weighted = model(gamma=0.3, class_weight={1: 2}).fit(X, y)
    repeated = model(gamma=0.3).fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-8)


@pytest.mark.parametrize("model", [SVC, NuSVC])
@pytest.mark.parametrize("gone", [0, 1, 2])
def test_a_weightless_class_vanishes(model, gone):
    X, y = clusters(90, n_classes=3)
    without = model().fit(X[y != gone], y[y != gone])
    for fitted in (
        model(class_weight="balanced").fit(X, y, sample_weight=y != gone),
        model(class_weight={gone: 0}).fit(X, y),
    ):
        assert_array_equal(fitted.classes_, without.classes_)
        assert_allclose(fitted.decision_function(X), without.decision_function(X), atol=1e-8)


@pytest.mark.parametrize("model", [SVC(C=0.01), NuSVC(), SVR(), NuSVR()], ids=repr)
def test_copies_count_as_weights_in_a_polynomial_kernels_feature_map(model):
    X, y = load_iris(return_X_y=True)
    X, model = X + 1e4, model.set_params(kernel="poly", degree=2)
    copied = clone(model).fit(np.r_[X, X], np.r_[y, y])
    weighted = clone(model).fit(X, y, np.full(len(y), 2))
    assert copied._expansion.is_lifted
    assert min(copied.score(X, y), weighted.score(X, y)) > 0.9
    np.testing.assert_allclose(copied.predict(X), weighted.predict(X), atol=1e-2)
