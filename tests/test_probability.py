import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import clusters
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, recall_score
from sklearn.svm import SVC as Reference

from widemargin import SVC, NuSVC
from widemargin.solvers.coupling import class_probabilities
from widemargin.solvers.platt import fit_sigmoid


@pytest.mark.parametrize("model", [SVC, NuSVC])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_predict_is_the_most_probable_and_margins_are_untouched(model, n_classes):
    X, y = clusters(400, n_classes=n_classes)
    fitted = model(probability=True, random_state=0).fit(X, y)
    probabilities = fitted.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(fitted.predict(X), probabilities.argmax(axis=1))
    assert_allclose(np.exp(fitted.predict_log_proba(X)), probabilities)
    assert_array_equal(fitted.decision_function(X), model().fit(X, y).decision_function(X))
    assert_array_equal(fitted.predict_proba(X[7:8]), probabilities[7:8])


@pytest.mark.parametrize(("n_rows", "C", "gamma"), [(600, 1, 0.2), (600, 100, 2), (5000, 10, 1)])
def test_log_loss_matches_calibration_on_cold_refits(n_rows, C, gamma):
    X, y = clusters(n_rows + 4000, spacing=1)
    train, test = slice(n_rows), slice(n_rows, None)
    ours = SVC(C=C, gamma=gamma, probability=True, random_state=0)
    cold = CalibratedClassifierCV(Reference(C=C, gamma=gamma), ensemble=False)
    losses = [
        log_loss(y[test], m.fit(X[train], y[train]).predict_proba(X[test])) for m in (ours, cold)
    ]
    assert losses[0] <= 1.02 * losses[1]


@pytest.mark.parametrize("seed", range(6))
def test_probability_never_falls_with_the_margin_even_on_noise(seed):
    X, y = clusters(40, spacing=0, seed=seed)
    model = SVC(C=100, probability=True, random_state=seed).fit(X, y)
    ordered = model.predict_proba(X)[np.argsort(model.decision_function(X)), 1]
    assert (np.diff(ordered) >= 0).all()


def test_seed_decides_the_folds():
    X, y = clusters(200, spacing=1)
    slopes = [SVC(probability=True, random_state=s).fit(X, y).probA_[0] for s in (1, 1, 2)]
    assert slopes[0] == slopes[1] != slopes[2]


def test_class_weights_keep_a_rare_class():
    X, y = clusters(6000, spacing=1)
    kept = (y == 0) | (np.arange(6000) % 30 == 0)
    recalls = [
        recall_score(y, SVC(class_weight="balanced", **extra).fit(X[kept], y[kept]).predict(X))
        for extra in ({}, {"probability": True, "random_state": 0})
    ]
    assert recalls[1] >= recalls[0] - 0.03 > 0.6


def test_few_distinct_rows_give_their_frequencies():
    X = np.repeat([[0.0], [1.0]], 1000, axis=0)
    y = np.r_[np.arange(1000) < 100, np.arange(1000) < 800]
    model = SVC(probability=True, random_state=0).fit(X, y)
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.1, 0.8], atol=0.01)


@pytest.mark.parametrize("y", [[0, 1], [0, 0, 0, 1], [0, 0, 1, 1, 2, 2]], ids=str)
def test_classes_smaller_than_the_folds(y):
    X = np.array(y)[:, None] * 5.0 + np.arange(len(y))[:, None] / 10
    model = SVC(C=10, probability=True, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), y)


def test_availability():
    X, y = clusters(30)
    assert not hasattr(SVC(), "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        SVC().fit(X, y).set_params(probability=True).predict_proba(X)


@pytest.mark.parametrize("scale", [1e-4, 1, 300])
def test_sigmoid_is_the_weighted_maximum_likelihood(scale):
    rng = np.random.default_rng(0)
    signs, weights = np.repeat([1.0, -1.0], [30, 71]), rng.random(101)
    values, targets = signs + rng.normal(size=101), np.where(signs > 0, 31 / 32, 1 / 73)

    def loss(point):
        logit = -(point[0] * values + point[1])
        return -weights @ (targets * log_expit(logit) + (1 - targets) * log_expit(-logit))

    A, B = fit_sigmoid(scale * values[None], signs, weights[None], (30.0, 71.0))
    assert_allclose([A * scale, B], minimize(loss, [0, 0]).x, atol=1e-4)


def test_coupling_recovers_consistent_probabilities():
    truth = np.random.default_rng(0).dirichlet(np.ones(5), size=20)
    first, second = np.triu_indices(5, 1)
    logits = np.log(truth[:, first] / truth[:, second]).T
    assert_allclose(class_probabilities(logits, 5), truth, atol=1e-9)
    assert_allclose(class_probabilities(logits[:1], 2)[:, 0], expit(logits[0]))


@pytest.mark.parametrize("C", [1e-4, 0.005, 0.02])
@pytest.mark.parametrize("n_rows", [100, 102, 150])
def test_small_c_keeps_its_accuracy(C, n_rows):
    X, y = clusters(n_rows, n_classes=2 + (n_rows == 150), spacing=3)
    plain = SVC(C=C).fit(X, y).score(X, y)
    assert SVC(C=C, probability=True, random_state=0).fit(X, y).score(X, y) >= plain - 0.05 > 0.7


@pytest.mark.parametrize("seed", range(5))
def test_two_classes_of_one_row_in_the_same_fold(seed):
    X, y = [[0], [4], [5], [6], [7], [12]], [0, 1, 1, 1, 1, 2]
    shares = SVC(probability=True, random_state=seed).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
