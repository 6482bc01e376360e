"""The search's own metrics against scikit-learn's scorers."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from widemargin.tuning import metrics
from widemargin.tuning.scoring import Scoring
from widemargin.tuning.stages import Stage

LABELS = [[0, 1], [-1, 1], [1, 2], [False, True], ["no", "yes"], [2.0, 5.0, 7.0], list("abcd")]


class Guesser(ClassifierMixin, BaseEstimator):
    def __init__(self, classes, shares):
        self.classes_, self.shares = classes, shares

    def predict(self, _):
        return self.classes_[self.shares.argmax(axis=1)]

    def decision_function(self, _):
        return np.round(self.shares[:, 1], 1)  # with ties

    def predict_proba(self, _):
        return self.shares


def outcome(score):
    with warnings.catch_warnings(action="ignore"):
        try:
            return score()
        except ValueError:
            return np.inf


@pytest.mark.parametrize("name", [*metrics.FOR_CLASSES, *metrics.FOR_TWO_CLASSES])
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(LABELS), st.sampled_from([1, 2, 5, 40]), st.integers(0, 10**6))
def test_metrics_of_classes(name, labels, n_rows, seed):
    random, classes = np.random.default_rng(seed), np.array(labels)
    y, weights = random.choice(classes, n_rows), random.choice([0, 0.5, 1, 3], n_rows)
    model = Guesser(classes, random.dirichlet(np.ones(len(classes)), n_rows))
    stage, rows = Stage(None, y, weights, True, None, y), np.arange(n_rows)
    assert_allclose(
        outcome(lambda: Scoring(name, classes, True).of_model(model, None, stage, rows)),
        outcome(lambda: get_scorer(name)(model, None, y, sample_weight=weights)),
        rtol=1e-10,
    )


class Echo(BaseEstimator):
    def predict(self, X):
        return X


@pytest.mark.parametrize("name", metrics.FOR_AMOUNTS)
@pytest.mark.parametrize("shape", [(1,), (2,), (30,), (30, 2)])
@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.filterwarnings("ignore:R.2 score is not well-defined")
def test_metrics_of_amounts(name, shape, spread):
    random = np.random.default_rng(0)
    y, outputs = 2 + spread * random.random(shape), random.random(shape)
    stage = Stage(None, y, weights := random.random(len(y)), True, None, y)
    score = Scoring(name).of_outputs(outputs, stage, np.arange(len(y)))
    assert_allclose(score, get_scorer(name)(Echo(), outputs, y, sample_weight=weights), rtol=1e-13)
