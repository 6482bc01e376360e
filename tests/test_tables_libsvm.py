"""The LIBSVM text reader, against scikit-learn's and against Python's float."""

import bz2
import re

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from widemargin.tables import DataError, SparseRows, iter_data, libsvm, read_data, source

CLEAN = "+1 1:0.5 3:-2\n-1\n2.5 2:1e-3\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def read(path, content, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_data(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", " \t "),
        "# about: 1:2\n\n" + CLEAN.replace("\n", "# née 4:5\n  \n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        bz2.compress(CLEAN.encode()),
    ],
    ids=range(9),
)
def test_same_as_the_clean_file(path, content):
    rows = read(path, content)
    assert rows.X.toarray().tolist() == [[0.5, 0, -2], [0, 0, 0], [0, 0.001, 0]]
    assert rows.labels.tolist() == [1, -1, 2.5]
    assert (rows.qids, rows.zero_based, rows.precomputed) == (None, False, False)


@pytest.mark.parametrize("zero_based", [False, True])
def test_matches_scikit_learn_whole_and_in_pieces(path, monkeypatch, zero_based):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    rng = np.random.default_rng(0)
    X = sp.random(300, 40, density=0.1, rng=rng, format="csr")
    qids = rng.integers(0, 10**18, 300)
    dump_svmlight_file(X, rng.normal(size=300), str(path), zero_based=zero_based, query_id=qids)
    X, labels, qids = load_svmlight_file(path, query_id=True)
    pieces = list(iter_data(path))
    assert len(pieces) > 5
    for parts in (pieces, [read_data(path)]):
        assert (sp.vstack([part.X for part in parts]) != X).nnz == 0
        assert np.array_equal(np.concatenate([part.labels for part in parts]), labels)
        assert np.array_equal(np.concatenate([part.qids for part in parts]), qids)
        assert parts[-1].place(-1) == f"{path}, line 300"
        assert all(part.zero_based == zero_based for part in parts)


def test_numbers_are_correctly_rounded(path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-30, 30, 2000)
    texts = [
        f"{value:.{digits}{style}}"
        for value in values
        for digits, style in ("6g", "9f", (15, "e"), (25, "g"))
    ]
    texts += ["9007199254740993", "1e23", "4.9e-324", "1e-400", "-0", "+.5", "5.", "1E+2", "0e999"]
    texts += ["+2.2250738585072011e-308", "1.7976931348623157e308", "0." + "0" * 400 + "1e400"]
    rows = read(path, "".join(f"{text} 1:{text}\n" for text in texts))
    expected = np.array([float(text) for text in texts]).tobytes()
    assert rows.X.data.tobytes() == rows.labels.tobytes() == expected


def test_width_and_base_follow_training(path):
    assert read(path, "1 2:5\n", n_features=4).X.toarray().tolist() == [[0, 5, 0, 0]]
    assert read(path, "1 2:5\n", zero_based=True).X.toarray().tolist() == [[0, 0, 5]]
    assert read(path, "1\n-1\n", n_features=3).X.shape == (2, 3)
    with pytest.raises(DataError, match="line 2: index 0"):
        read(path, "1 2:5\n1 0:5\n", zero_based=False)


def test_rows_without_labels(path):
    rows = read(path, "1:2 2:3\n2:4\n")
    assert rows.labels is None
    assert rows.X.toarray().tolist() == [[2, 3], [0, 4]]


def test_precomputed_kernels(path):
    assert read(path, "1 0:1 1:4 2:0\n-1 0:2 1:0 2:9\n").precomputed
    assert not read(path, "1 0:1 1:4 2:0\n-1 0:1 1:0 2:9\n").precomputed
    assert read(path, "1 0:? 1:4 2:1\n").X.toarray().tolist() == [[0, 4, 1]]


def test_rows_inside_another_file():
    rows = libsvm.parse_libsvm(b"0.5 2:3\r\n-1 1:4", "model", first_line=9)
    assert (rows.X.toarray().tolist(), rows.place(1)) == ([[0, 3], [4, 0]], "model, line 10")


def test_content_outweighs_the_name(tmp_path):
    assert isinstance(read(tmp_path / "rows.csv", CLEAN), SparseRows)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cat 1:2", "character 1: the label 'cat' is not a number"),
        ("1,2 1:2", "several labels"),
        ("1 2:1 1:1", "character 7: indices must rise"),
        ("1 2:1 2:1", "indices must rise"),
        ("1 -1:2", "expected index:value, but found '-1:2'"),
        ("1 1:2 3", "expected index:value"),
        ("1 1:", "the value in '1:' is not"),
        ("1 1:nan", "not a finite number"),
        ("1 1:0,5", "the value in '1:0,5'"),
        ("1 1:1e", "the value in"),
        ("1 1:1e999", "too large"),
        ("1e999 1:1", "too large"),
        ("1 268435457:1", "over the limit"),
        ("1 " + "9" * 40 + ":1", "over the limit"),
        ("1 qid:x 1:1", "must be qid:N"),
        ("1:2", "no label, though line 1 has one"),
    ],
)
def test_refusals(path, line, message):
    with pytest.raises(DataError, match=f"line 4.*{re.escape(message)}"):
        read(path, CLEAN + line + "\n" + CLEAN)
