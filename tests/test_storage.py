"""A saved model comes back whole."""

import io
import os
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from storage_cases import BINARY, CASES, LABELS, TARGET, X, assert_same, fitted, outputs_of, rows_of
from storage_tables import TRAINED, answers_of, trained

import widemargin as wm
from widemargin.storage import archive, load, save
from widemargin.storage.native import BY_KIND
from widemargin.storage.values import Reader, Writer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wm"


@pytest.mark.parametrize("name", CASES)
def test_all_state_and_predictions_survive(name, path):
    """This fails when an estimator gains state that the format has no field for."""
    model = fitted(name)
    save(model, path)
    loaded = load(path)
    assert_same(loaded, model)
    assert_same(outputs_of(loaded, rows_of(name)), outputs_of(model, rows_of(name)))


@pytest.mark.parametrize("name", TRAINED)
def test_all_of_a_trained_table_model_survives(name, path):
    model = trained(name)
    save(model, path)
    loaded = load(path)
    assert_same(loaded, model)
    assert_same(answers_of(loaded, name), answers_of(model, name))


def test_every_public_estimator_and_kernel_has_a_record_and_a_case():
    def classes(module):
        found = (getattr(module, name) for name in module.__all__)
        return {
            each for each in found if isinstance(each, type) and issubclass(each, BaseEstimator)
        }

    assert classes(wm) | classes(wm.kernels) <= {
        wm.kernels.Kernel,
        *BY_KIND,
    }
    assert classes(wm) <= {type(model) for model, _, _ in CASES.values()}


@pytest.mark.parametrize("name", ["svc", "nu-svc", "svc-composed", "ridge", "standard-table"])
def test_a_loaded_model_can_be_fitted_again(name, path):
    save(fitted(name), path)
    rows, y = rows_of(name), CASES[name][2]
    for model in load(path), clone(load(path)):
        assert_same(outputs_of(model.fit(rows, y), rows), outputs_of(fitted(name), rows))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_perceptron_carries_on_learning(kernel, path):
    model = wm.Perceptron(kernel=kernel, average=True).partial_fit(X[:25], BINARY[:25], [-2, 7])
    save(model, path)
    assert_same(load(path).partial_fit(X, BINARY), model.partial_fit(X, BINARY))


@pytest.mark.parametrize("form", [pd.Series, pd.Index, pd.array])
def test_parameters_in_pandas_containers(form, path):
    search = wm.SVCCV(Cs=form([1.0, 4.0]), gammas=form([0.5]), cv=2).fit(X, BINARY)
    ridge = wm.KernelRidge(alpha=form([1.0, 4.0])).fit(X, np.c_[TARGET, -TARGET])
    for model, name in (search, "Cs"), (ridge, "alpha"):
        save(model, path)
        assert getattr(load(path), name).tolist() == [1, 4]
        assert_same(load(path).predict(X), model.predict(X))


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.Philox])
def test_a_random_state_with_another_generator_becomes_a_placeholder(kind, path):
    model = wm.SVC(probability=True, random_state=np.random.RandomState(kind(0))).fit(X, BINARY)
    save(model, path)
    assert_same(load(path).predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="was not saved"):
        load(path).fit(X, BINARY)


def test_a_large_model_keeps_its_bits_and_holds_its_vectors_once(path):
    """Beyond 1,000 vectors, predictions use float32 kernel values."""
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(1500, 50))
    model = wm.SVC().fit(rows, generator.integers(2, size=1500))
    save(model, path)
    assert len(model.support_) > 1000
    assert path.stat().st_size < 1.2 * model.support_vectors_.nbytes
    assert_same(load(path).decision_function(rows), model.decision_function(rows))


def test_equal_models_give_equal_files(path):
    save(fitted("svc-sparse"), path)
    content = path.read_bytes()
    save(load(path), path)
    assert path.read_bytes() == content


def test_sparse_coefficients(path):
    save(model := clone(fitted("linear-svc")).fit(X, LABELS).sparsify(), path)
    assert sp.issparse(load(path).coef_)
    assert_same(load(path).predict(X), model.predict(X))


def test_a_parameter_younger_than_the_file_takes_its_default(path):
    save(fitted("svc-sparse"), path)
    with path.open("rb") as stream:
        node, content = archive.read_archive(stream)
    del node["parameters"]["break_ties"]
    with path.open("wb") as stream:
        archive.write_archive(stream, node, content)
    assert load(path).get_params() == fitted("svc-sparse").get_params() | {"break_ties": False}


def test_a_splitter_and_a_scorer_leave_placeholders(path):
    search = wm.SVCCV(Cs=[1, 9], gammas=[1], cv=KFold(2), scoring=make_scorer(accuracy_score))
    save(search.fit(X, BINARY), path)
    save(load(path), path)
    loaded = load(path)
    assert_same(loaded.decision_function(X), search.decision_function(X))
    with pytest.raises(ValueError, match="Scorer, which is code and was not saved"):
        loaded.score(X, BINARY)
    with pytest.raises(ValueError, match="KFold, which is code and was not saved"):
        clone(loaded).set_params(scoring=None).fit(X, BINARY)
    assert loaded.set_params(scoring="accuracy").score(X, BINARY) == search.score(X, BINARY)


def test_a_torch_device_is_kept_by_name(path):
    torch = pytest.importorskip("torch")
    save(model := wm.SVR(device=torch.device("cpu")).fit(X, TARGET), path)
    assert_same(load(path).predict(X), model.predict(X))
    save(model.set_params(device=torch.device("cuda", 99)), path)
    assert load(path).device == "cuda:99"
    np.testing.assert_allclose(load(path).predict(X), wm.SVR().fit(X, TARGET).predict(X), atol=1e-2)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_through_a_pipe(path):
    os.mkfifo(path)
    writer = threading.Thread(target=save, args=(fitted("svc"), path))
    writer.start()
    assert_same(load(path), fitted("svc"))
    writer.join()


class Custom(wm.SVC):
    pass


def dot(left, right):
    return left @ right.T


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(PCA(), wm.SVC()), "PCA cannot be saved"),
        (wm.SVC(kernel=dot), "dot cannot be saved"),
        (wm.KernelRidge(kernel="poly", degree=1.5), "Python function"),
        (sklearn.svm.SVC(), r"sklearn\.svm.*SVC cannot be saved"),
        (wm.SVCCV(Cs=[1], gammas=[1], preprocessor=PCA()), "PCA cannot be saved"),
        (Custom(), "Custom cannot be saved"),
    ],
)
def test_code_is_refused_by_name_and_the_old_file_stays(model, message, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        save(model.fit(X, BINARY), path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVCCV(), make_pipeline(wm.SVC())], ids=str)
def test_unfitted(model, path):
    with pytest.raises(NotFittedError):
        save(model, path)


_DTYPES = st.sampled_from(["?", "u1", "i4", "i8", "f2", "f4", "f8", "U3", "S2", "M8[s]"])
_LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    arrays.arrays(_DTYPES, arrays.array_shapes(min_dims=0, min_side=0)).map(np.transpose),
    arrays.arrays(_DTYPES, ()).map(lambda array: array[()]),
    st.lists(st.text() | st.none()).map(lambda items: np.array(items, object)),
    st.lists(st.floats()).map(np.ma.masked_invalid),
)
_VALUES = st.recursive(
    _LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(_VALUES)
@example([X] * 20)
def test_any_plain_value_survives(value):
    writer, stream = Writer({}), io.BytesIO()
    archive.write_archive(stream, writer.write(value), writer.arrays)
    stream.seek(0)
    node, content = archive.read_archive(stream)
    assert_same(Reader({}, content).read(node), value)
