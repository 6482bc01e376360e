"""The column to predict: its task, its classes and their weights."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widemargin.recipe.cells import as_numbers, factorise, fold_case, match, spell
from widemargin.recipe.columns import IDENTIFIER, RUNNING_NUMBER, judge, listing, require_columns
from widemargin.recipe.scores import CLASSIFICATION, REGRESSION
from widemargin.runtime.arrays import Floats, Indices
from widemargin.tables import Data, Table

MOST_CLASSES = 1000
FEW_OF_A_CLASS = 5
_FEW_VALUES = 10
_UNEVEN = 5  # times as many rows in one class as in another


class Target(NamedTuple):
    name: str
    values: pd.Series  # numbers, if the file has them as such
    data: Data

    @classmethod
    def of(cls, data: Data, name: str) -> "Target":
        if isinstance(data, Table):
            require_columns([name], data.frame.columns)
            return cls(name, data.frame[name], data)
        if data.labels is None:
            raise ValueError("The data has no labels: its lines begin with their first feature.")
        return cls(name, pd.Series(data.labels, name=name), data)

    @property
    def is_numeric(self) -> bool:
        return bool(self.values.dtype.kind in "fiu")

    def numbers(self) -> Floats:
        return as_numbers(self.values, self.data.place)

    def texts(self) -> pd.Series:
        """In the user's own spelling, if the file is a table."""
        return self.data.text(self.name) if isinstance(self.data, Table) else self.values

    def spellings(self) -> tuple[Indices, list[str]]:
        return _factorise_labels(self.texts())


def _factorise_labels(texts: pd.Series) -> tuple[Indices, list[str]]:
    """As `factorise`. A "?" is a gap, unless signs are the labels."""
    cells, spellings = factorise(texts)
    signs = [text for text in spellings[:-1] if not any(map(str.isalnum, text))]
    return factorise(texts.mask(texts == "?")) if signs == ["?"] else (cells, spellings)


def check_default(target: Target) -> None:
    """Nobody chose this column, so refuse one that nobody would."""
    cells, n_rows = target.values.dropna(), len(target.values)
    if 2 * len(cells) < n_rows:
        fault = f"is empty in {n_rows - len(cells):,} of {n_rows:,} rows"
    elif judge(target.name, cells, n_rows)[1] in (IDENTIFIER, RUNNING_NUMBER):
        fault = "looks like an identifier"
    else:
        return
    raise ValueError(
        f"The last column, {target.name!r}, {fault}. Name the column to predict with --target."
    )


def guess_task(target: Target) -> str:
    """Numbers are classes if they are two, a few whole ones, or evenly used codes from 0 or 1."""
    if not target.is_numeric:
        return CLASSIFICATION
    values, counts = np.unique(target.values.dropna().to_numpy(), return_counts=True)
    if len(values) <= 2:
        return CLASSIFICATION
    if (values != np.rint(values)).any() or counts.mean() < 1.5:
        return REGRESSION
    are_codes = values[0] in (-1, 0, 1) and np.ptp(values) == len(values) - 1
    if len(values) <= _FEW_VALUES:
        return CLASSIFICATION if are_codes or counts.mean() >= FEW_OF_A_CLASS else REGRESSION
    is_even = counts.max() <= 3 * counts.min() and counts.mean() >= 2 * FEW_OF_A_CLASS
    return CLASSIFICATION if are_codes and is_even and len(values) < 100 else REGRESSION


def find_classes(target: Target) -> tuple[NDArray[Any], Indices]:
    """The sorted classes, each in its commonest spelling, and each row's code, or −1 for a gap."""
    cells, spellings = target.spellings()
    counts = np.bincount(cells, minlength=len(spellings))
    if target.is_numeric:
        numbers = np.full(len(spellings), np.nan)
        numbers[cells] = target.numbers()
        keys: list[Any] = numbers[:-1].tolist()
    else:
        keys = list(fold_case(spellings[:-1]))
    names = {keys[place]: spellings[place] for place in counts[:-1].argsort(kind="stable")}
    code_of = {key: code for code, key in enumerate(sorted(names))}
    codes = np.array([*map(code_of.get, keys), -1], dtype=np.intp)[cells]
    labels = [names[key] for key in code_of]
    _check_classes(target, labels, int((codes >= 0).sum()))
    are_integers = target.is_numeric and all(
        label == spell(key) and label.lstrip("-").isdigit() for key, label in names.items()
    )
    return np.array([int(label) for label in labels] if are_integers else labels), codes


def _check_classes(target: Target, labels: list[str], n_rows: int) -> None:
    if len(labels) < 2:
        held = f"only {labels[0]!r}" if labels else "no values"
        raise ValueError(f"The target {target.name!r} has {held}, so there is nothing to learn.")
    if len(labels) > MOST_CLASSES or len(labels) > max(_FEW_VALUES, n_rows / 2):
        raise ValueError(
            f"The target {target.name!r} has {len(labels):,} different values in {n_rows:,} rows, "
            f"such as {listing(labels[:2])}: too many for classes. Choose another with --target"
            f"{', or use --task regression' if target.is_numeric else ''}."
        )


def match_classes(texts: pd.Series, classes: NDArray[Any]) -> tuple[list[Any], Indices]:
    """Codes among `classes` followed by the labels that are new, or −1 for a gap."""
    cells, spellings = _factorise_labels(texts)
    labels = classes.tolist()
    codes = match(spellings[:-1], list(map(spell, labels))).tolist()
    strangers = [text for text, code in zip(spellings, codes, strict=False) if code < 0]
    if strangers and (len(strangers) == len(codes) or len(strangers) > MOST_CLASSES):
        raise ValueError(
            f"The labels in {texts.name!r}, such as {listing(strangers[:3])}, are not the model's "
            f"classes, which are {listing(labels)}."
        )
    fresh = iter(range(len(labels), len(labels) + len(strangers)))
    known = [next(fresh) if code < 0 else code for code in codes]
    return labels + strangers, np.array([*known, -1], dtype=np.intp)[cells]


def outlier_marks(texts: pd.Series) -> Indices:
    """1 for the rarer of two labels. With any other number of labels, no row is marked."""
    cells, _ = _factorise_labels(texts)
    counts = np.bincount(cells)
    return ((cells == counts.argmin()) & (len(counts) == 2)).astype(np.intp)


def rare_class(codes: Indices) -> int | None:
    """The rarest class, if another far outnumbers it. Beyond two classes, strays do not count."""
    counts = np.bincount(codes)
    least = min(FEW_OF_A_CLASS, np.sort(counts)[-2])
    rarest = int(np.where(counts >= least, counts, np.inf).argmin())
    return rarest if counts.max() >= _UNEVEN * counts[rarest] else None


def balanced_weights(codes: Indices) -> dict[int, float]:
    """Equal in total for each class, except that a stray row does not count as a whole class."""
    counts = Counter(codes.tolist())
    share = len(codes) / len(counts)
    return {code: share / max(count, min(FEW_OF_A_CLASS, share)) for code, count in counts.items()}


def weights_by_code(given: dict[str, float], classes: NDArray[Any]) -> dict[int, float]:
    labels = classes.tolist()
    weights = dict.fromkeys(range(len(labels)), 1.0)
    for label, weight in given.items():
        if (code := int(match([label], list(map(spell, labels)))[0])) < 0:
            raise ValueError(
                f"--class-weight names {label!r}, but the classes are {listing(labels)}."
            )
        weights[code] = weight
    return weights
