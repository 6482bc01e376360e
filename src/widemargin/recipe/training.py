"""The whole recipe: tune, score on rows that the search never saw, and fit on everything."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin.recipe import folds, scores
from widemargin.recipe.columns import listing
from widemargin.recipe.examples import Examples, Reading, gather
from widemargin.recipe.learner import Learner
from widemargin.recipe.model import TableModel
from widemargin.recipe.options import Recipe
from widemargin.recipe.scores import METRICS, OUTLIERS, Answers
from widemargin.recipe.targets import FEW_OF_A_CLASS, rare_class
from widemargin.runtime.arrays import Indices
from widemargin.tables import Data

MOST_NESTED_ROWS = 2000
_MOST_NESTED_PAIRS = math.comb(30, 2)
_MOST_HELD_OUT_ROWS = 20_000
_N_BLOCKS = 20  # for the standard error
_LEAST_SECONDS = 0.01

Announce = Callable[[str], object]


class Clock:
    def __init__(self, seconds: float | None) -> None:
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def share(self, fraction: float) -> float | None:
        """That much of the time left, as a `time_limit`."""
        return None if self.left == math.inf else max(_LEAST_SECONDS, fraction * self.left)


class Trial(NamedTuple):
    """A model's answers on rows that neither it nor its search saw."""

    rows: Indices
    answers: Answers
    trivial: Answers


def train(data: Data, recipe: Recipe | None = None, announce: Announce = str) -> TableModel:
    """Train on a file's data. `announce` is told of each step as it begins."""
    recipe = recipe or Recipe()
    clock = Clock(recipe.time_limit)
    examples, reading = gather(data, recipe)
    learner = Learner(recipe, reading, examples, *_choose_aims(recipe, reading, examples))
    splits = folds.folds(examples.layout, recipe.seed)
    is_small = len(examples) <= MOST_NESTED_ROWS and learner.n_pairs <= _MOST_NESTED_PAIRS
    is_nested = is_small or not splits
    # A fold may lack a class, or a fit run out of time. What matters of that is in the notes.
    with warnings.catch_warnings(action="ignore"):
        method = _nested if is_nested else _hold_out
        model, trials = method(learner, splits, clock, announce)
    if trials:
        model.held_out = _summarise(learner, trials, is_nested)
    model.training |= {"n_unlabelled": reading.n_unlabelled, "class_weight": learner.class_weight}
    model.notes = [*reading.notes, *model.notes, *_cautions(model, examples)]
    return model


def _choose_aims(recipe: Recipe, reading: Reading, examples: Examples) -> tuple[str, Any]:
    """The metric and the class weights."""
    metric = recipe.metric or METRICS[reading.task][0]
    weights = None if recipe.class_weight == "none" else recipe.class_weight
    if reading.classes is None:
        return metric, None
    if metric == "roc_auc" and len(reading.classes) > 2:
        raise ValueError(
            f"--metric roc_auc needs two classes, and there are {len(reading.classes)}."
        )
    if (rare := rare_class(examples.y)) is None:
        return metric, weights
    changes = []
    if recipe.metric is None:
        metric = "balanced_accuracy"
        changes.append("the metric is balanced accuracy (see --metric)")
    if recipe.class_weight is None and metric != "accuracy":
        weights = "balanced"
        changes.append("each class weighs the same (see --class-weight)")
    if changes:
        reading.notes.append(
            f"Class {reading.classes.tolist()[rare]!r} is only {np.mean(examples.y == rare):.2%} "
            f"of the rows, so {' and '.join(changes)}."
        )
    return metric, weights


def _nested(
    learner: Learner, splits: list[folds.Split], clock: Clock, announce: Announce
) -> tuple[TableModel, list[Trial]]:
    """Repeat the search without each fold. The model comes first, in case time runs out."""
    examples = learner.examples
    announce(f"Tuning on {len(examples):,} rows")
    choice = learner.choose(examples, clock.share(1 / (len(splits) + 2)))
    model = learner.fit(examples, choice, clock.share(0.5))
    trials: list[Trial] = []
    for done, (train_rows, test_rows) in enumerate(splits):
        start = time.monotonic()
        announce(f"Tuning again without fold {done + 1} of {len(splits)}, to score on it")
        some, share = examples.take(train_rows), 1 / (len(splits) - done)
        choice = learner.choose(some, clock.share(0.7 * share))
        trials.append(_try(learner.fit(some, choice, clock.share(share)), examples, test_rows))
        if done + 1 < len(splits) and clock.left < time.monotonic() - start:
            learner.reading.notes.append(
                f"The time limit left room to score {done + 1} of the {len(splits)} folds."
            )
            break
    return model, trials


def _hold_out(
    learner: Learner, splits: list[folds.Split], clock: Clock, announce: Announce
) -> tuple[TableModel, list[Trial]]:
    """Tune and fit without one part, score on it, and fit again with it."""
    examples = learner.examples
    by_size = sorted(splits, key=lambda split: len(split[1]))  # a large group can swell a fold
    train_rows, test_rows = (
        by_size[len(splits) // 2] if examples.layout.times is None else splits[-1]
    )
    if len(test_rows) > _MOST_HELD_OUT_ROWS:
        chosen = np.random.default_rng(learner.recipe.seed).permutation(test_rows)
        test_rows = np.sort(chosen[:_MOST_HELD_OUT_ROWS])
    some = examples.take(train_rows)
    announce("Tuning")
    choice = learner.choose(some, clock.share(0.35))
    announce(f"Fitting {len(some):,} rows, to score on {len(test_rows):,} others")
    start = time.monotonic()
    model = learner.fit(some, choice, clock.share(0.6))
    needed = (time.monotonic() - start) * (len(examples) / len(some)) ** 2
    trials = [_try(model, examples, test_rows)]
    lacks_a_class = len(np.unique(some.layout.strata)) <= examples.layout.strata.max()
    if needed < clock.left or lacks_a_class:
        announce(f"Fitting all {len(examples):,} rows")
        whole = learner.fit(examples, choice, clock.share(0.9))
        if _has_converged(whole) or lacks_a_class or clock.left == math.inf:
            return whole, trials
    learner.reading.notes.append("The time limit left no room to refit with the held-out rows.")
    return model, trials


def _try(model: TableModel, examples: Examples, rows: Indices) -> Trial:
    test = examples.take(rows)
    answers = model.answer(model.preprocessor.transform(test.X), test.y)
    return Trial(rows, answers, scores.always(model.trivial, test.y))


def _summarise(learner: Learner, trials: list[Trial], is_nested: bool) -> dict[str, Any]:
    task, classes, metric = learner.reading.task, learner.reading.classes, learner.metric
    answers = Answers.joined(trial.answers for trial in trials)
    trivial = Answers.joined(trial.trivial for trial in trials)
    layout = learner.examples.layout.take(np.concatenate([trial.rows for trial in trials]))
    if layout.times is None:
        blocks = folds.deal(layout, _N_BLOCKS, learner.recipe.seed + 2)
    else:
        blocks = folds.periods(layout.times, _N_BLOCKS)
    summary = scores.summarise(task, answers, trivial, [] if classes is None else classes.tolist())
    errors = scores.standard_errors(task, answers, blocks)
    return {
        "method": "nested cross-validation" if is_nested else "hold-out",
        "n_folds": len(trials),
        "metric": metric,
        "score": summary.get(metric, math.nan),
        "spread": errors.get(metric, math.nan),
        **summary,
        "standard_errors": errors,
    }


def _has_converged(model: TableModel) -> bool:
    return model.certificate_ is None or model.certificate_.converged


def _cautions(model: TableModel, examples: Examples) -> list[str]:
    notes = []
    if model.classes is not None:
        few = model.classes[np.bincount(examples.y) < FEW_OF_A_CLASS].tolist()
        if few:
            notes.append(f"Too few rows to learn or score well: class {listing(few)}.")
    if model.task == OUTLIERS and model.training["n_rows"] < len(examples):
        notes.append(f"The model learned from a random sample of the {len(examples):,} rows.")
    if model.training["search_cut_short"]:
        notes.append("The time limit cut the search short.")
    if not _has_converged(model):
        notes.append("The fit stopped short of the optimum. The certificate says by how much.")
    if (held_out := model.held_out) is None:
        return [
            *notes,
            "There is no score: too few distinct rows, groups or times to hold any out.",
        ]
    if model.task != OUTLIERS:
        gain = held_out["score"] - held_out["baseline"].get(model.metric, math.nan)
        if (-gain if model.metric in scores.LOWER_IS_BETTER else gain) <= 2 * held_out["spread"]:
            notes.append("The model is not clearly better than the trivial baseline.")
    for row in held_out.get("per_class", ()):
        if row["recall"] == 0 and row["n_rows"] >= FEW_OF_A_CLASS:
            notes.append(f"No held-out row of class {row['label']!r} was recognised.")
    return notes
