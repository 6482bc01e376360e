"""Saving and loading models in our own format, which docs/api.md defines."""

import os
import zipfile
from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.recipe import TableModel
from widemargin.runtime.files import atomic_write
from widemargin.storage import estimators, functions, pipelines, tables, tuned
from widemargin.storage.archive import ModelFileError, Refusal, read_archive, write_archive
from widemargin.storage.records import NotData, name_of
from widemargin.storage.values import Reader, Writer

_RECORDS = [
    *functions.RECORDS,
    *estimators.RECORDS,
    *pipelines.RECORDS,
    *tuned.RECORDS,
    *tables.RECORDS,
]
BY_KIND = {record.kind: record for record in _RECORDS}
_BY_NAME = {record.name: record for record in _RECORDS}
_SEARCHES = {record.kind for record in tuned.RECORDS}
_MODELS = {record.kind for record in estimators.MODELS}
# What the ZIP reader, the JSON parser and our own checks raise on input of the wrong form.
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file, which holds data and no code.

    `model` is any widemargin estimator, alone or in a Pipeline behind scikit-learn's scalers, or a
    model made by `widemargin train`. Anything else is a ValueError that names it. An existing
    file is replaced only by a complete new one.

    A `cv` splitter, a `scoring` function, a pipeline's `memory` and a `RandomState` that is not
    MT19937 are loaded as placeholders: prediction works, and whatever needs them fails until they
    are set again. A pandas Series or Index becomes an array, and a `torch.device` its name. After
    `set_output`, tables pass between steps as pandas DataFrames.
    """
    writer = Writer(BY_KIND)
    try:
        _check_model(model)
        node = writer.write(model)
    except NotData as error:
        raise ValueError(
            f"{error}: a model file holds widemargin's estimators and kernels, the preprocessing "
            "of `widemargin train` and scikit-learn's scalers, but no other code."
        ) from None
    with atomic_write(path, "wb") as stream:
        write_archive(stream, node, writer.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, without running any code from the file.

    A file that is truncated, damaged, too large or from a newer release is a `ModelFileError`.
    """
    with Path(path).open("rb") as stream:
        try:
            node, arrays = read_archive(stream)
            model = Reader(_BY_NAME, arrays).read(node)
            _check_model(model)
        except Refusal as reason:
            raise ModelFileError(f"{path} {reason}.") from None
        except _DAMAGE as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            shown = " ".join(fault.split())[:200].rstrip(".") or "it ends early"
            raise ModelFileError(f"{path} is damaged: {shown}.") from error
    return model


def _check_model(model: Any) -> None:
    """That one of our estimators, fitted, lies inside."""
    kind = type(model)
    if kind is TableModel:
        return _check_model(model.estimator)
    if kind is Pipeline:
        return _check_model(model.steps[-1][1])
    if kind not in _MODELS and kind not in _SEARCHES:
        raise NotData(f"{kind.__module__}.{name_of(model)} cannot be saved as a model")
    check_is_fitted(model)
    if kind in _SEARCHES:
        _check_model(model.best_estimator_)
