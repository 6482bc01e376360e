"""A bad model file is refused with its reason, and never reaches the compiled loops."""

import copy
import json
import os
import pickle
import subprocess
import sys
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from storage_cases import BINARY, CASES, X, assert_same, fitted, outputs_of, rows_of
from storage_tables import TRAINED, answers_of, trained

from widemargin.gram.compiled import CompiledGram
from widemargin.rows.stored import StoredRows
from widemargin.storage import ModelFileError, archive, load, save

ROUNDS = int(os.environ.get("WIDEMARGIN_FUZZ_ROUNDS", "40"))
ODD_VALUES = [None, True, -1, 0, 1, 2, 3, 2**31, 2**63, 10**400, -0.5, 1e308, "", "dot", [], {}]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.wm"
    save(fitted("svc"), path)
    return path


def unpack(path):
    with path.open("rb") as stream:
        return archive.read_archive(stream)


def pack(path, node, arrays):
    """With sound checksums, so that only the later checks can catch it."""
    with path.open("wb") as stream:
        archive.write_archive(stream, node, arrays)


def rewrite(path, change=lambda _: None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        document, content = json.loads(old.read("model.json")), old.read("arrays.bin")
    change(document)
    with zipfile.ZipFile(path, "w", compression) as new:
        new.writestr("model.json", json.dumps(document))
        new.writestr("arrays.bin", content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n", "is not a widemargin model"),
        (pickle.dumps([1]), "looks like a pickle"),
        (b"svm_type c_svc\n", "is a LIBSVM model"),
    ],
)
def test_other_files(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=f"model.wm {message}"):
        load(path)


def test_other_archives(path):
    np.savez(path.with_suffix(".npz"), X)
    with pytest.raises(ModelFileError, match="is not a widemargin model"):
        load(path.with_suffix(".npz"))
    rewrite(path, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ModelFileError, match="compressed"):
        load(path)


def test_truncation(path):
    content = path.read_bytes()
    for length in [*range(1, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ModelFileError, match="truncated"):
            load(path)


def test_a_flipped_bit_is_caught_or_harmless(path):
    content, n_refused = path.read_bytes(), 0
    # All of the archive's own headers, and a sample of what lies between them.
    places = [*range(50), *range(50, len(content), 29), *range(len(content) - 160, len(content))]
    for place in places:
        changed = bytearray(content)
        changed[place] ^= 1 << place % 8
        path.write_bytes(changed)
        try:
            assert_same(load(path), fitted("svc"))
        except ModelFileError:
            n_refused += 1
    assert n_refused > len(places) / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: own.update(version=archive.VERSION + 1), "newer than .* Upgrade"),
        (lambda own: own["model"].update(type="QuantumSVC"), "'QuantumSVC', which .* upgrade"),
        (lambda own: own["model"].update(type="os.system"), "malformed"),
        (lambda own: own["model"].update(predict=1), "the field 'predict'"),
        (lambda own: own["model"]["parameters"].update(speed=1), "the parameter 'speed'"),
        (lambda own: own["model"].pop("probA_"), "SVC lacks probA_"),
        (lambda own: own["model"].update(n_features_in_=4), "one value per feature"),
        (lambda own: own["arrays"][0].update(shape=[2**20, 2**20]), "its arrays need"),
        (lambda own: own["arrays"][0].update(dtype="|O"), "not a type of array"),
        (lambda own: own.update(model=[1]), "damaged"),
        (lambda own: own.update(model=[{"type": "array", "index": 0}] * 9), "used too often"),
    ],
)
def test_newer_or_inconsistent(path, change, message):
    rewrite(path, change)
    with pytest.raises(ModelFileError, match=message):
        load(path)


def test_w_must_fill_a_polynomial_feature_space(path):
    save(fitted("svc-lifted"), path)
    node, arrays = unpack(path)
    index = node["function"]["vectors"]["index"]
    arrays[index] = arrays[index][:, 1:]
    pack(path, node, arrays)
    with pytest.raises(ModelFileError, match="feature space"):
        load(path)


def test_endless_nesting(path):
    with zipfile.ZipFile(path, "w") as new:
        new.writestr("model.json", "[" * 10**6)
        new.writestr("arrays.bin", "")
    with pytest.raises(ModelFileError, match="damaged"):
        load(path)


@pytest.mark.parametrize("limit", ["MOST_DOCUMENT_BYTES", "MOST_ARRAY_BYTES"])
def test_limits_hold_both_ways(path, limit, monkeypatch):
    content = path.read_bytes()
    monkeypatch.setattr(archive, limit, 100)
    with pytest.raises(ModelFileError, match=r"too large.* the limit is 100\."):
        load(path)
    with pytest.raises(ValueError, match="too large"):
        save(fitted("svr"), path)
    assert path.read_bytes() == content
    assert [each.name for each in path.parent.iterdir()] == ["model.wm"]


CAPPED = """
import resource, sys, psutil
from widemargin.storage import ModelFileError, load
cap = psutil.Process().memory_info().data + 2**26
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for path in sys.argv[1:]:
    try:
        load(path)
    except ModelFileError as error:
        print(error)
"""


def hollow(path, sizes):
    """An archive whose members are holes of these sizes, which take no room on the disk."""
    with path.open("wb") as stream, zipfile.ZipFile(stream, "w") as new:
        for name, size in zip(("model.json", "arrays.bin"), sizes, strict=True):
            new.writestr(name, "")
            new.getinfo(name).file_size = new.getinfo(name).compress_size = size
            new.start_dir = stream.seek(size, os.SEEK_CUR)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")
def test_limits_hold_under_a_memory_cap(path):
    paths = [path.with_name(name) for name in ("document", "arrays", "bomb")]
    hollow(paths[0], [archive.MOST_DOCUMENT_BYTES + 1, 0])
    hollow(paths[1], [0, archive.MOST_ARRAY_BYTES + 1])
    with zipfile.ZipFile(paths[2], "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        new.writestr("model.json", bytes(archive.MOST_DOCUMENT_BYTES))
        new.writestr("arrays.bin", "")
    rewrite(path, lambda document: document["arrays"][0].update(shape=[2**30]))
    command = [sys.executable, "-c", CAPPED, *paths, path]
    result = subprocess.run(command, capture_output=True, text=True)
    paths[1].unlink()
    assert result.returncode == 0, result.stderr
    reasons = "limit is 134,217,728", "limit is 68,719,476,736", "compressed", "its arrays need"
    for reason, line in zip(reasons, result.stdout.splitlines(), strict=True):
        assert reason in line


def _slots(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _slots(node[key])


def _mutate(node, arrays, generator):
    def pick(options):
        return options[generator.integers(len(options))]

    slots, index = list(_slots(node)), generator.integers(len(arrays))
    (parent, key), (other_parent, other_key), array = pick(slots), pick(slots), arrays[index]
    match generator.integers(6):
        case 0:
            parent[key] = copy.deepcopy(pick(ODD_VALUES))
        case 1:
            parent[key] = copy.deepcopy(other_parent[other_key])
        case 2:
            del parent[key]
        case 3 if array.size and array.dtype.kind in "if":
            arrays[index] = array.astype(array.dtype.kind + "8")
            arrays[index].flat[generator.integers(array.size)] = pick([-1, 0, 3, 40, 2**31 - 1])
        case 4 if array.ndim and array.size:
            shapes = array[1:], array[..., 1:], array.T, array[None], array[0, ...], array[:0]
            arrays[index] = pick([*shapes, array.repeat(2, axis=-1), array.repeat(2, axis=0)])
        case 5 if array.dtype.kind in "if":
            arrays[index] = array.astype(pick(["i1", "u8", "f2", "f4", "f8", "i8", "U3", "?"]))


@pytest.fixture
def faults(monkeypatch):
    """The calls in which the compiled loops would have left their arrays. None is carried out."""
    faults = []

    def guard(kind, name, is_sound):
        original = getattr(kind, name)

        def guarded(*args):
            if not is_sound(*args):
                faults.append(name)
                raise AssertionError
            return original(*args)

        monkeypatch.setattr(kind, name, guarded)

    def within(places, count):
        return places.dtype == np.intp and set(places.tolist()) <= set(range(count))

    def can_fill(gram, rows, columns, out):
        return within(rows, len(gram._left[0].dense)) and len(out) == len(rows)

    def can_accumulate(gram, rows, weights, columns, sums):
        return within(rows, len(gram._left[0].dense)) and weights.shape == (len(sums), len(rows))

    def can_pack(gram, rows):
        places, n_dense = gram._layout.places, gram._layout.n_dense
        return rows.shape[1] == (n_dense if places is None else len(places))

    guard(CompiledGram, "fill", can_fill)
    guard(CompiledGram, "accumulate", can_accumulate)
    guard(CompiledGram, "_pack", can_pack)
    guard(StoredRows, "times", lambda rows, v: v.shape[-1] == rows.n_columns)
    return faults


@pytest.mark.parametrize("name", [*CASES, *TRAINED])
def test_fuzz(name, path, faults):
    save(fitted(name) if name in CASES else trained(name), path)
    original, original_arrays = unpack(path)
    generator, n_refused = np.random.default_rng(list(name.encode())), 0
    for _ in range(ROUNDS):
        node, arrays = copy.deepcopy(original), list(original_arrays)
        with np.errstate(all="ignore"):
            for _ in range(generator.integers(1, 3)):
                _mutate(node, arrays, generator)
        pack(path, node, arrays)
        try:
            model = load(path)
        except ModelFileError:
            n_refused += 1
            continue
        # Other numbers make another model, which may fail in Python like any other.
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            outputs_of(model, rows_of(name)) if name in CASES else answers_of(model, name)
            if name == "perceptron-kernel":
                model.partial_fit(rows_of(name), BINARY)
    assert n_refused
    assert not faults
