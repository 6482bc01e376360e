"""The folds of a search, grouped by the rows that they share."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from widemargin.runtime.arrays import (
    Floats,
    Indices,
    Values,
    count_rows,
    spans,
    sums_by,
    take_rows,
)

_FOLDS_AT_ONCE = 10


class Fold(NamedTuple):
    number: int
    train: Indices
    test: Indices
    leaves_one_out: bool = False  # each row is then predicted by all the others


@dataclass(frozen=True)
class Stage:
    """Checked rows and targets, and the folds that index them."""

    X: Any
    y: NDArray[Any]
    weights: Floats
    is_weighted: bool
    # Splitters and scorers may count on pandas, so they get these instead.
    given_X: Any
    given_y: Any
    folds: list[Fold] = field(default_factory=list)
    preprocessor: Any = None  # fitted, if the rows have been through one
    raw_test: Any = None  # the held-out rows, before it
    measures: dict[Any, Values] = field(default_factory=dict)  # distances, kept for every gamma

    @cached_property
    def fold_weights(self) -> Floats:
        """Each row's weight in each fold's training set, where it may be listed more than once."""
        trains = [fold.train for fold in self.folds]
        return np.array([sums_by(train, self.weights[train], len(self.y)) for train in trains])

    @cached_property
    def total_weights(self) -> Floats:
        """Each row's weight over all the training sets."""
        return self.fold_weights.sum(axis=0)

    @property
    def n_bytes(self) -> int:
        """Of the rows' values."""
        return int(self.X.data.nbytes if sp.issparse(self.X) else getattr(self.X, "nbytes", 0))

    def in_groups_of(self, size: int) -> list["Stage"]:
        return [replace(self, folds=self.folds[span]) for span in spans(len(self.folds), size)]


def split(cv: Any, stage: Stage, groups: Any, is_classifier: bool) -> list[Fold]:
    """A number of folds keeps each group's rows together, if there are groups."""
    if isinstance(cv, Integral) and groups is not None:
        cv = (StratifiedGroupKFold if is_classifier else GroupKFold)(int(cv))
    splitter = check_cv(cv, stage.y, classifier=is_classifier)
    if get_config()["enable_metadata_routing"]:  # the groups may be meant for an outer search
        is_wanted = get_routing_for_object(splitter).consumes("split", ["groups"])
        groups = groups if is_wanted else None
    places = np.arange(len(stage.y))
    folds = [
        Fold(number, places[train], places[test])
        for number, (train, test) in enumerate(splitter.split(stage.given_X, stage.given_y, groups))
    ]
    if not folds or not all(len(fold.train) and len(fold.test) for fold in folds):
        raise ValueError("cv must give at least one split, with rows on both of its sides.")
    return folds


class Stages:
    """All the folds of `whole`. Preprocessed ones are kept for as long as `room` bytes last."""

    def __init__(
        self, whole: Stage, preprocessor: Any, check_rows: Callable[[Any], Any], room: int
    ) -> None:
        self._whole, self._preprocessor, self._check_rows = whole, preprocessor, check_rows
        self._room, self.n_folds = room, len(whole.folds)
        if preprocessor is None:
            self._kept, self._unmade = whole.in_groups_of(_FOLDS_AT_ONCE), []
        else:
            self._kept, self._unmade = [self._preprocess(whole.folds[0])], whole.folds[1:]
        self.first = self._kept[0]
        self.n_copies = 1 if preprocessor is None else self.n_folds  # of the rows

    def batches(self, give_up: Callable[[], bool]) -> Iterator[list[Stage]]:
        while self._unmade and self._room > 0 and not give_up():
            self._kept.append(self._preprocess(self._unmade.pop(0)))
        yield self._kept
        for fold in self._unmade:
            if not give_up():
                yield [self._preprocess(fold)]

    def _preprocess(self, fold: Fold) -> Stage:
        """The fold's rows, through a preprocessor that has seen its training rows alone."""
        whole, own = self._whole, clone(self._preprocessor)
        raw_train, raw_test = (take_rows(whole.X, rows) for rows in (fold.train, fold.test))
        train = own.fit_transform(raw_train, take_rows(whole.given_y, fold.train))
        given = _stack(train, own.transform(raw_test))
        X, rows = self._check_rows(given), np.concatenate([fold.train, fold.test])
        sides = np.split(np.arange(count_rows(X)), [len(fold.train)])
        stage = Stage(
            X,
            whole.y[rows],
            whole.weights[rows],
            whole.is_weighted,
            given,
            take_rows(whole.given_y, rows),
            [Fold(fold.number, sides[0], sides[1])],
            own,
            raw_test,
        )
        self._room -= 2 * stage.n_bytes
        return stage


def _stack(top: Any, bottom: Any) -> Any:
    if sp.issparse(top) or sp.issparse(bottom):
        return sp.vstack([sp.csr_array(top), sp.csr_array(bottom)])
    if hasattr(top, "iloc"):
        return sys.modules["pandas"].concat([top, bottom])
    return top + bottom if isinstance(top, list) else np.concatenate([top, bottom])
