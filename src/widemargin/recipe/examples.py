"""From a data file to training examples: features, targets, and what shapes the folds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from widemargin.recipe import folds
from widemargin.recipe.cells import factorise, loosely, with_columns
from widemargin.recipe.columns import listing, plan_columns, require_columns
from widemargin.recipe.dates import as_dates, as_days, find_habits
from widemargin.recipe.options import Recipe
from widemargin.recipe.preprocess import as_compared
from widemargin.recipe.scores import CLASSIFICATION, OUTLIERS, REGRESSION
from widemargin.recipe.source import (
    LABEL,
    is_dense,
    numbered_table,
    refuse_named_target,
    refuse_precomputed,
)
from widemargin.recipe.targets import Target, check_default, find_classes, guess_task
from widemargin.runtime.arrays import Indices, take_rows
from widemargin.tables import Data, Table


@dataclass(frozen=True)
class Examples:
    X: Any  # a DataFrame of the features, or a sparse matrix
    y: NDArray[Any]  # codes of classes, numbers, or zeros for outlier detection
    layout: folds.Layout

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> "Examples":
        return Examples(take_rows(self.X, rows), self.y[rows], self.layout.take(rows))


@dataclass
class Reading:
    """What the recipe made of the file."""

    task: str
    target: str | None
    classes: NDArray[Any] | None
    kinds: dict[str, str] | None  # None for sparse rows
    set_aside: dict[str, str]
    source: dict[str, Any]  # how to read further files alike
    notes: list[str]
    n_unlabelled: int = 0


def gather(data: Data, recipe: Recipe) -> tuple[Examples, Reading]:
    if not len(data):
        raise ValueError("The data has no rows.")
    refuse_precomputed(data)
    reading, y, rows = _read_target(data, recipe)
    replace(recipe, target=reading.target).check(reading.task)
    X, groups, times = _read_features(data, recipe, reading, rows)
    compared = X if reading.kinds is None else as_compared(X, reading.kinds)
    copies = folds.twins(compared if times is None else with_columns(compared, {"": times}))
    units = copies if groups is None else _group_units(groups, copies, reading)
    strata = y if reading.task == CLASSIFICATION else np.zeros(len(y), np.intp)
    return Examples(X, y, folds.Layout(strata, units, times)), reading


def _read_target(data: Data, recipe: Recipe) -> tuple[Reading, NDArray[Any], Indices]:
    """Also gives the rows that have a target."""
    task, name, classes, notes = recipe.implied_task, recipe.target, None, []
    refuse_named_target(data, name)
    if not isinstance(data, Table):
        name = None if task == OUTLIERS and data.labels is None else LABEL
    else:
        name = target_name(list(data.frame), recipe)
    target = None if name is None else Target.of(data, name)
    if target is not None and isinstance(data, Table) and recipe.target is None:
        check_default(target)

    y: NDArray[Any]
    if target is None or task == OUTLIERS:
        task, y, rows = OUTLIERS, np.zeros(len(data), np.intp), np.arange(len(data))
    else:
        task = task or guess_task(target)
        if task == REGRESSION and recipe.task is None and not target.is_numeric:
            raise ValueError(
                f"The target {name!r} holds classes, but --model ridge, --epsilon and the metrics "
                "r2, rmse and mae are for predicting numbers."
            )
        if task == CLASSIFICATION:
            classes, y = find_classes(target)
            if recipe.task is None and target.is_numeric and len(classes) > 2:
                notes.append(
                    f"The {len(classes)} numbers in {name!r} were taken for classes. If they are "
                    "amounts, pass --task regression."
                )
        else:
            y = target.numbers()
            if not np.fmax.reduce(y) > np.fmin.reduce(y):
                raise ValueError(f"The target {name!r} never varies, so there is nothing to learn.")
        is_known = y >= 0 if task == CLASSIFICATION else ~np.isnan(y)
        rows = np.flatnonzero(is_known)
        if len(rows) < len(data):
            notes.append(_unlabelled_note(data, target.name, is_known))
    reading = Reading(task, name, classes, None, {}, {}, notes, len(data) - len(rows))
    return reading, y[rows], rows


def target_name(columns: list[str], recipe: Recipe) -> str | None:
    """By default, the last column that no other option names."""
    if recipe.target is not None or recipe.implied_task == OUTLIERS:
        return recipe.target
    others = (*recipe.drop, *recipe.keep, recipe.group, recipe.time)
    return next((name for name in reversed(columns) if name not in others), columns[-1])


def _unlabelled_note(data: Data, target: str, is_known: NDArray[np.bool_]) -> str:
    count = int((~is_known).sum())
    return (
        f"Left out {count:,} row{'s' * (count > 1)} with no {target!r}, "
        f"{'the first ' * (count > 1)}at {data.place(int(is_known.argmin()))}."
    )


def _read_features(
    data: Data, recipe: Recipe, reading: Reading, rows: Indices
) -> tuple[Any, Indices | None, Any]:
    """The features, groups and times of the rows. Fills in `reading`."""
    roles = {recipe.group: "groups the folds", recipe.time: "orders the folds"}
    roles |= dict.fromkeys(recipe.drop, "dropped")
    aside = {name: why for name, why in roles.items() if name is not None}
    groups = times = None
    if isinstance(data, Table):
        table = data.frame
    else:
        reading.source = {"format": "libsvm", "zero_based": data.zero_based}
        if data.qids is not None and recipe.group in (None, "qid"):
            groups, recipe = pd.factorize(data.qids[rows])[0], replace(recipe, group=None)
            aside.pop("qid", None)
            reading.notes.append("Rows with the same qid share a fold.")
        if not is_dense(data.X):
            if aside or recipe.keep:
                raise ValueError("Sparse data has no columns to --drop, --keep, --group or --time.")
            if not data.X.count_nonzero():
                raise ValueError("Every feature is zero, so there is nothing to learn from.")
            return sp.csr_array(data.X)[rows], groups, None
        table = numbered_table(data.X, data.zero_based)
    require_columns([*aside, *recipe.keep], table.columns)
    if recipe.group is not None:
        groups = _read_groups(table[recipe.group].iloc[rows])
    if recipe.time is not None:
        times = _read_times(table[recipe.time], data, recipe, rows)

    reading.set_aside = {name: why for name, why in aside.items() if name not in recipe.keep}
    unused = [name for name in table.columns if name in reading.set_aside or name == reading.target]
    table = table.drop(columns=unused)
    dates = {name: own for name in table if (own := find_habits(table[name], recipe.day_first))}
    table = with_columns(
        table, {name: as_dates(table[name], dates[name], data.place) for name in dates}
    )
    reading.notes += [
        f"Among the dates in {name!r}, read {listing(own['gaps'], 3)} as gaps."
        for name, own in dates.items()
        if own["gaps"]
    ]
    table = table.iloc[rows] if len(rows) < len(table) else table
    kinds, reasons = plan_columns(table, recipe.keep, keep_constant=reading.task == OUTLIERS)
    reading.kinds, reading.set_aside = kinds, reading.set_aside | reasons
    if not kinds:
        why = "; ".join(f"{name!r}: {why}" for name, why in list(reading.set_aside.items())[:8])
        advice = f" Set aside: {why}. Use --keep to bring one back."
        raise ValueError(
            f"No column is left to learn from.{advice if why else ' The file has only its target.'}"
        )
    if isinstance(data, Table):
        reading.source = {
            "format": "table",
            "kinds": {name: data.kinds[name] for name in kinds},
            "target_kind": data.kinds.get(reading.target or "", "text"),
            "dates": {name: own for name, own in dates.items() if name in kinds},
            "notations": {
                name: list(own)
                for name, own in data.notations.items()
                if name in kinds or name == reading.target
            },
        }
    # Coded categories, and numbers copied into one block, are what each fold splits soonest.
    coded = {name: table[name].astype("category") for name in kinds if kinds[name] == "category"}
    return with_columns(table[list(kinds)], coded).copy(), groups, times


def _read_groups(column: pd.Series) -> Indices:
    """Rows whose group is unknown make one more, since they might belong together."""
    cells, spellings = factorise(column)
    groups, names = pd.factorize(np.array(list(map(loosely, spellings)), object)[cells])
    if len(names) < 2:
        raise ValueError(f"--group {column.name!r} has one value, so no group can be held out.")
    return groups


def _read_times(column: pd.Series, data: Data, recipe: Recipe, rows: Indices) -> Any:
    if column.dtype.kind in "fiu":
        times = column.to_numpy(float)[rows]
    elif habits := find_habits(column, recipe.day_first):
        times = as_days(as_dates(column, habits, data.place))[rows]
    else:
        raise ValueError(
            f"--time {column.name!r} needs numbers, or dates, but it has "
            f"{listing(column.dropna().unique()[:3].tolist())}."
        )
    if (is_gap := np.isnan(times)).any():
        place = data.place(int(rows[is_gap.argmax()]))
        raise ValueError(f"{place}: the row has no {column.name!r}, which --time needs.")
    if not np.ptp(times):
        raise ValueError(f"--time {column.name!r} has one value, so no row is later than another.")
    return times


def _group_units(groups: Indices, copies: Indices, reading: Reading) -> Indices:
    units = folds.join(groups, copies)
    if np.bincount(units).max() <= max(len(units) / 2, np.bincount(groups).max()):
        return units
    reading.notes.append(
        "Identical rows link most of the groups, so the folds follow groups alone."
    )
    return groups
