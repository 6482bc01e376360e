"""Files of every format version still open, whole. Run this file to store any that are missing."""

import json
from pathlib import Path

import numpy as np
import pytest
from storage_cases import CASES, assert_same, fitted, outputs_of, rows_of
from storage_tables import TRAINED, answers_of, trained

from widemargin.storage import archive, load, save
from widemargin.storage.values import Reader

FOLDER = Path(__file__).parent / "models"
STORED = sorted(FOLDER.glob("*/*.wm"))
CURRENT = FOLDER / f"v{archive.VERSION}"


def predictions(model, name):
    found = outputs_of(model, rows_of(name)) if name in CASES else answers_of(model, name)
    return {method: values[::5].tolist() for method, values in found.items()}


def contents(path):
    """Every leaf of a file, by its place."""
    with path.open("rb") as stream:
        root, arrays = archive.read_archive(stream)

    def leaves(node, place):
        if isinstance(node, dict) and node.get("type") == "array":
            yield place, Reader({}, arrays).read(node)
        elif isinstance(node, dict | list):
            for key in node if isinstance(node, dict) else range(len(node)):
                yield from leaves(node[key], f"{place}/{key}")
        else:
            yield place, node

    return dict(leaves(root, ""))


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_file_predicts_as_it_did_and_loses_nothing(path, tmp_path):
    model = load(path)
    found = predictions(model, path.stem)
    for method, expected in json.loads(path.with_name("expected.json").read_text())[
        path.stem
    ].items():
        if np.array(expected).dtype.kind == "f":
            # Another processor sums in another order, and the lifted model's terms cancel.
            tolerance = 1e-6 if path.stem == "svc-lifted" else 1e-10
            np.testing.assert_allclose(found[method], expected, rtol=0, atol=tolerance)
        else:
            assert found[method] == expected
    if path.parent == CURRENT:
        save(model, tmp_path / "again.wm")
        old, new = contents(path), contents(tmp_path / "again.wm")
        assert_same({place: new[place] for place in old}, old)


def test_every_case_has_a_file_of_the_current_version():
    assert {*CASES, *TRAINED} <= {path.stem for path in STORED if path.parent == CURRENT}


if __name__ == "__main__":
    CURRENT.mkdir(parents=True, exist_ok=True)
    index = CURRENT / "expected.json"
    expected = json.loads(index.read_text()) if index.exists() else {}
    for name in {*CASES, *TRAINED} - expected.keys():
        model = fitted(name) if name in CASES else trained(name)
        save(model, CURRENT / f"{name}.wm")
        expected[name] = predictions(model, name)
    lines = (f"{json.dumps(name)}: {json.dumps(expected[name])}" for name in sorted(expected))
    index.write_text("{\n" + ",\n".join(lines) + "\n}\n")
