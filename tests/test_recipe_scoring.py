"""Folds that leak nothing, and scores that agree with scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics

from widemargin.recipe import folds, scores

seeded = settings(max_examples=30, deadline=None, derandomize=True)


@seeded
@given(st.integers(0, 1000), st.integers(2, 60), st.booleans())
def test_no_unit_and_no_future_is_on_both_sides(seed, n_units, has_times):
    rng = np.random.default_rng(seed)
    times = rng.integers(30, size=120) if has_times else None
    layout = folds.Layout(rng.integers(3, size=120), rng.integers(n_units, size=120), times)
    splits = folds.folds(layout, seed)
    assert splits
    for train, test in splits:
        assert not set(layout.units[train]) & set(layout.units[test])
        assert times is None or times[train].max() < times[test].min()
    if not has_times:
        assert sorted(np.concatenate([test for _, test in splits])) == list(range(120))


def test_folds_and_samples_keep_a_rare_class():
    strata = np.repeat([0, 1, 2], [9000, 990, 10])
    for _, test in folds.folds(folds.Layout(strata, np.arange(10_000), None), seed=0):
        assert np.bincount(strata[test]).tolist() == [1800, 198, 2]
    assert np.bincount(strata[folds.sample(strata, 2000, seed=0)]).tolist() == [1800, 198, 10]


@pytest.mark.parametrize("wrap", [pd.DataFrame, sp.csr_array])
def test_identical_rows_are_found_unless_they_repeat_by_nature(wrap):
    rng = np.random.default_rng(0)
    distinct = rng.normal(size=(30, 8)) * (rng.random((30, 8)) < 0.6)
    picks = rng.integers(30, size=300)
    assert folds.twins(wrap(distinct[picks])).tolist() == pd.factorize(picks)[0].tolist()
    assert len(set(folds.twins(wrap(rng.integers(2, size=(300, 2)).astype(float))))) == 300
    assert len(set(folds.twins(wrap(np.vstack([distinct + 1, np.zeros((100, 8))]))))) == 130


def test_a_copy_joins_its_groups():
    units = folds.join(np.array([0, 0, 1, 1, 2]), np.array([0, 1, 1, 2, 3]))
    assert len(set(units[:4])) == 1
    assert units[4] != units[0]


@seeded
@given(st.integers(0, 1000), st.integers(2, 4))
def test_class_scores(seed, n_classes):
    rng = np.random.default_rng(seed)
    truth, predicted = rng.integers(n_classes, size=(2, 200))
    margins = rng.integers(9, size=200).astype(float)
    answers = scores.Answers(truth, predicted, margins)
    labels = list(range(n_classes))
    summary = scores.summarise("classification", answers, scores.always(1, truth), labels)
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
        "f1_macro": metrics.f1_score(truth, predicted, average="macro"),
    }
    if n_classes == 2:
        expected["roc_auc"] = metrics.roc_auc_score(truth, margins)
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert summary["baseline"]["accuracy"] == np.mean(truth == 1)
    assert summary["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    table = pd.DataFrame(summary["per_class"])[["precision", "recall"]]
    assert_allclose(table.T, metrics.precision_recall_fscore_support(truth, predicted)[:2])


def test_regression_scores_and_the_standard_error_of_a_mean():
    truth, predicted = np.random.default_rng(0).normal(size=(2, 50))
    answers = scores.Answers(truth, predicted, np.zeros(50))
    assert scores.headline("regression", answers) == pytest.approx(
        {
            "r2": metrics.r2_score(truth, predicted),
            "rmse": metrics.root_mean_squared_error(truth, predicted),
            "mae": metrics.mean_absolute_error(truth, predicted),
        }
    )
    error = scores.standard_errors("regression", answers, np.arange(50))["mae"]
    assert error == pytest.approx(np.abs(truth - predicted).std(ddof=1) / 50**0.5)
