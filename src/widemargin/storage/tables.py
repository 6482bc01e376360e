"""The part of the format that holds a model from `widemargin train`."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from widemargin import checks
from widemargin.checks import NONE, Rule
from widemargin.recipe import SparsePreprocessor, TableModel, TablePreprocessor
from widemargin.storage.archive import require
from widemargin.storage.estimators import CLASSES
from widemargin.storage.records import (
    INTEGER,
    INTEGERS,
    NUMBER,
    TEXT,
    VECTOR,
    Estimator,
    Record,
    are_places,
    instance,
    sequence_of,
)

_DICT = instance(dict)


def _by_column(rule: Rule) -> Rule:
    return Rule(
        lambda value: isinstance(value, dict) and all(map(rule.holds, value.values())),
        f"for each column {rule.wording}",
    )


def _entries(**rules: Rule) -> Rule:
    return Rule(
        lambda value: (
            isinstance(value, dict)
            and value.keys() == rules.keys()
            and all(rule.holds(value[name]) for name, rule in rules.items())
        ),
        f"a dict of {', '.join(rules)}",
    )


_TABLE_PREPROCESSOR = {
    "kinds_": _by_column(checks.one_of("number", "date", "category", "text")),
    "calendars_": _by_column(_entries(first=NUMBER, last=NUMBER, cycles=sequence_of(NUMBER))),
    "scaling_": _entries(
        **dict.fromkeys(("fills", "medians", "knees", "centres", "scales"), VECTOR),
        **dict.fromkeys(("gappy", "tailed"), INTEGERS),
    ),
    "levels_": _by_column(sequence_of(TEXT)),
    "vocabularies_": _by_column(_entries(words=sequence_of(TEXT), idf=VECTOR)),
    "novelties_": _by_column(NUMBER),
    "origins_": INTEGERS,
}
_SPARSE_PREPROCESSOR = {"n_features_in_": checks.COUNT, "scaled_": INTEGERS, "spreads_": VECTOR}
_TABLE_MODEL = {
    "task": checks.one_of("classification", "regression", "outliers"),
    "preprocessor": instance(TablePreprocessor, SparsePreprocessor) | NONE,
    "estimator": instance(BaseEstimator),
    "target": TEXT | NONE,
    "classes": CLASSES | NONE,
    "metric": TEXT,
    "threshold": NUMBER,
    "unit": NUMBER,
    "trivial": NUMBER | NONE,
    "source": _DICT,
    "set_aside": _by_column(TEXT),
    "training": _DICT,
    "notes": sequence_of(TEXT),
    "held_out": _DICT | NONE,
    "cv_results_": _DICT | NONE,
    "best_params_": _DICT | NONE,
    "best_index_": INTEGER | NONE,
}


def _check_table_preprocessor(own: Any) -> None:
    scaling, kinds = own.scaling_, own.kinds_
    by_kind = {"date": own.calendars_, "category": own.levels_, "text": own.vocabularies_}
    for kind, fitted in by_kind.items():
        named = [name for name in kinds if kinds[name] == kind]
        require(list(fitted) == named, f"the {kind} columns are miscounted")
    width = list(kinds.values()).count("number")
    width += sum(1 + 2 * len(calendar["cycles"]) for calendar in own.calendars_.values())
    require(
        all(len(scaling[name]) == width for name in ("fills", "centres", "scales"))
        and len(scaling["tailed"]) == len(scaling["medians"]) == len(scaling["knees"])
        and are_places(scaling["tailed"], width)
        and are_places(scaling["gappy"], width)
        and list(own.novelties_) in ([], [*own.levels_, *own.vocabularies_])
        and are_places(own.origins_, len(kinds))
        and all(len(each["words"]) == len(each["idf"]) for each in own.vocabularies_.values()),
        "the preprocessing does not match its columns",
    )


def _check_sparse_preprocessor(own: Any) -> None:
    is_sound = len(own.scaled_) == len(own.spreads_) and are_places(own.scaled_, own.n_features_in_)
    require(is_sound, "the preprocessing does not match its columns")


def _check_table_model(model: Any) -> None:
    codes = getattr(model.estimator, "classes_", None)
    require((codes is None) == (model.classes is None), "the estimator does not suit the task")
    if (own := model.preprocessor) is None:
        return
    width = max(len(own.origins_), 1) if isinstance(own, TablePreprocessor) else own.n_features_in_
    require(width == model.estimator.n_features_in_, "the preprocessing does not fit the estimator")
    if codes is not None:
        require(np.array_equal(codes, np.arange(len(model.classes))), "the classes are miscounted")


RECORDS = [
    Estimator(
        "TablePreprocessor", TablePreprocessor, _TABLE_PREPROCESSOR, _check_table_preprocessor
    ),
    Estimator(
        "SparsePreprocessor", SparsePreprocessor, _SPARSE_PREPROCESSOR, _check_sparse_preprocessor
    ),
    Record("TableModel", TableModel, _TABLE_MODEL, _check_table_model),
]
