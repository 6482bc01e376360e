"""Decision regions, with the boundary, the margins and the support vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from matplotlib.colors import to_rgba
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.utils import check_consistent_length, column_or_1d

from widemargin import checks
from widemargin.plot import slack, style
from widemargin.plot.slack import Place
from widemargin.plot.slices import Slice, as_table
from widemargin.recipe import TableModel
from widemargin.runtime.arrays import Floats

_RESOLUTION = checks.number(lambda steps: 2 <= steps <= 2000, "an integer in [2, 2000]", Integral)
_PADDING = 0.08
_FLAT = 2e-3  # where w = 0, the whole plane is on the margin, and a contour would trace noise
_MOST_CLASSES_IN_LEGEND = 30
_BOUNDARY = {"linewidth": 1.3, "linestyle": "solid"}
_MARGIN = {"linewidth": 0.9, "linestyle": "dashed"}
_OUTLIER_NAMES = {Place.ON: "on the boundary", Place.WRONG: "outside the boundary"}
MARGIN_NAMES = {
    Place.ON: "on the margin",
    Place.WITHIN: "inside the margin",
    Place.WRONG: "misclassified",
}


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionRegionDisplay:
    """A classifier's regions in a plane, or an outlier detector's. See `from_estimator`.

    Attributes
    ----------
    grid : list of two ndarrays
        The steps across and up the picture.
    regions : ndarray of shape (n_up, n_across)
        The place in `labels` of the prediction at each node of the grid.
    margins : ndarray of shape (n_up, n_across, n_classes)
        The y·f(x) that each node would have in each class.
    points : ndarray of shape (n_samples, 2)
    codes, places : ndarray of shape (n_samples,)
        Each row's place in `labels`, and where it lies: 0 is clear of the margin, 1 on it, 2 inside
        it and 3 misclassified.
    labels, feature_names : list
    place_names : dict
        The places that get a mark, and their names in the legend.
    is_slice : bool
        Whether the model has more features than the two shown.
    ax_, figure_, legend_
        Set by `plot`, like the rest.
    boundaries_, margins_, scatters_ : list
        The contours, and the points of each shape.
    marks_ : dict
        The marks on the support vectors, by their name in the legend.
    """

    grid: list[Floats]
    regions: NDArray[np.intp]
    margins: Floats
    points: Floats
    codes: NDArray[np.intp]
    places: NDArray[Any]
    labels: list[Any]
    feature_names: list[str]
    place_names: dict[Place, str]
    is_slice: bool = False

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        features: Sequence[Any] | None = None,
        grid_resolution: int = 300,
        ax: Any = None,
        legend: bool = True,
    ) -> Self:
        """Draw a fitted model, and the rows X on top of it.

        Parameters
        ----------
        estimator : classifier or outlier detector
            It may be inside a pipeline or a search, or come from `widemargin train`. It needs a
            `decision_function`.
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Given the training rows, those that get a mark are the support vectors.
        y : array-like of shape (n_samples,), default=None
            The labels. An outlier detector needs none.
        features : pair of int or str, default=None
            The columns to show, if X has more than two. The others are held at their median or
            commonest value. The marks still come from whole rows.
        grid_resolution : int, default=300
        ax : matplotlib Axes, default=None
        legend : bool, default=True

        Notes
        -----
        The darker shade is beyond a class's margin. A row's mark comes from its y·f(x), which is
        the least over the problems that it takes part in. The regions and the crosses follow
        `predict`, which can differ from the sign of y·f(x) with `probability=True` or a tied vote.
        """
        checks.check_value(cls.__name__, "grid_resolution", grid_resolution, _RESOLUTION)
        steps, model = slack.unwrap(estimator)
        X = as_table(X)
        plane = Slice(X, _two_features(features, X.shape[1]))
        if not (is_outlier_detector(model) or is_classifier(model)):
            raise ValueError(
                f"{type(model).__name__} has no decision regions. For regression, use TubeDisplay."
            )
        is_trained = isinstance(estimator, TableModel) and estimator.preprocessor is not None
        judge, rows = (
            estimator if is_trained else TableModel.around(model),
            slack.transform(steps, X),
        )
        labels, names, codes, places = (
            _mark_classes(judge, rows, y) if is_classifier(model) else _mark_outliers(judge, rows)
        )

        def survey(padding: float) -> tuple[Any, ...]:
            grid = plane.axes(grid_resolution, padding)
            nodes = np.column_stack([axis.ravel() for axis in np.meshgrid(*grid)])
            found = [_respond(judge, slack.transform(steps, each)) for each in plane.rows_at(nodes)]
            return grid, *map(np.concatenate, zip(*found, strict=True))

        try:
            grid, regions, margins = survey(_PADDING)
        except ValueError:  # the model may not be defined beyond the data, as chi2 is not below 0
            grid, regions, margins = survey(0)
        display = cls(
            grid=grid,
            regions=regions.reshape(grid_resolution, grid_resolution),
            margins=margins.reshape(grid_resolution, grid_resolution, -1),
            points=plane.points,
            codes=codes,
            places=places,
            labels=labels,
            feature_names=plane.names,
            place_names=names,
            is_slice=X.shape[1] > 2,
        )
        return display.plot(ax=ax, legend=legend)

    def plot(self, ax: Any = None, *, legend: bool = True) -> Self:
        """Draw on `ax`, or in a new figure."""
        self.ax_ = ax = ax or style.new_axes()
        self.figure_ = ax.figure
        self._draw_regions()
        self.scatters_ = style.draw_dots(ax, self.points, self.codes)
        self.marks_ = style.draw_marks(ax, self.points, self.places, self.place_names)
        ax.set(xlim=self._limits(0), ylim=self._limits(1))
        style.label_axes(ax, *self.feature_names)
        if self.is_slice:
            ax.set_title("A slice, with the other features at typical values", fontsize="medium")
        self.legend_ = style.add_legend(ax, self._legend_entries()) if legend else None
        return self

    def _limits(self, axis: int) -> tuple[float, float]:
        """Those of the grid, or beyond it if its edge would cut through points."""
        steps, values = self.grid[axis], self.points[:, axis]
        room = _PADDING / 2 * np.ptp(steps)
        return min(steps[0], np.nanmin(values) - room), max(steps[-1], np.nanmax(values) + room)

    def _draw_regions(self) -> None:
        self.boundaries_: list[Any] = []
        self.margins_: list[Any] = []
        # Predictions change where the best two margins cross or, in a tied vote, the best meets 0.
        second, best = np.moveaxis(np.sort(self.margins)[..., -2:], -1, 0)
        room = np.minimum(best - second, np.abs(best))
        room = np.maximum(room, 1e-9 * (room.max() or 1))
        for code in np.unique(self.regions):
            inside = np.where(self.regions == code, room, -room)  # puts edges between the nodes
            margin, colour = self.margins[..., code], style.colour_of(code)
            self._shade(inside, 0, colour)
            self.boundaries_ += self._outline(inside, 0, style.INK, **_BOUNDARY)
            if Place.WITHIN in self.place_names and np.abs(margin - 1).max() > _FLAT:
                self._shade(margin, 1, colour)
                self.margins_ += self._outline(margin, 1, colour, **_MARGIN)

    def _shade(self, field: Floats, level: float, colour: str) -> None:
        if field.max() > level:
            levels = [level, level + 2 * (field.max() - level)]
            self.ax_.contourf(*self.grid, field, levels, colors=[to_rgba(colour, 0.12)])

    def _outline(
        self, field: Floats, level: float, colour: str, linewidth: Any, linestyle: Any
    ) -> list[Any]:
        if not field.min() < level < field.max():
            return []
        look = {"colors": colour, "linewidths": linewidth, "linestyles": linestyle, "zorder": 4}
        return [self.ax_.contour(*self.grid, field, [level], **look)]

    def _legend_entries(self) -> list[tuple[Any, Any]]:
        entries = [(label, style.dot_key(code)) for code, label in enumerate(self.labels)]
        if len(entries) > _MOST_CLASSES_IN_LEGEND:
            entries = []
        entries.append(("boundary", style.line_key(**_BOUNDARY)))
        if Place.WITHIN in self.place_names:
            entries.append(("margins", style.line_key(**_MARGIN)))
        return entries + list(self.marks_.items())


_Marked = tuple[list[Any], dict[Place, str], NDArray[np.intp], NDArray[Any]]


def _two_features(features: Sequence[Any] | None, width: int) -> Sequence[Any]:
    if features is None and width == 2:
        return 0, 1
    if features is None or isinstance(features, str) or np.size(features) != 2:
        raise ValueError(
            f"A picture shows two features, and X has {width}. Choose them by position or name, "
            "as in features=(0, 1)."
        )
    return features


def _respond(judge: TableModel, rows: Any) -> tuple[NDArray[np.intp], Floats]:
    """The code of each row's prediction, and its margin in each class."""
    answers = judge.answer(rows, truth=np.empty(0), with_margins=False)
    if judge.classes is None:
        return answers.predicted.astype(np.intp), np.outer(answers.margins, [-1.0, 1.0])
    return answers.predicted, slack.class_margins(judge.estimator, rows)


def _mark_outliers(judge: TableModel, rows: Any) -> _Marked:
    model, (codes, margins) = judge.estimator, _respond(judge, rows)
    places, names = np.where(codes, Place.WRONG, Place.CLEAR), _OUTLIER_NAMES
    if judge.preprocessor is not None:  # its threshold is not where the support vectors lie
        return ["inlier", "outlier"], {Place.WRONG: names[Place.WRONG]}, codes, places
    width = slack.edge_width(model, scale=np.abs(model.offset_).max())
    places = np.maximum(places, slack.edge_places(margins[:, 1], width))
    places = slack.by_support(places, slack.support_among(model, rows))
    return ["inlier", "outlier"], names, codes, places


def _mark_classes(judge: TableModel, rows: Any, y: Any) -> _Marked:
    if y is None:
        raise ValueError("A classifier's picture needs the labels y.")
    check_consistent_length(rows, y)
    model, classes = judge.estimator, np.asarray(judge.classes)
    codes = slack.class_codes(classes, column_or_1d(y))
    predicted, margins = _respond(judge, rows)
    places = slack.margin_places(model, margins[np.arange(len(codes)), codes], predicted != codes)
    names = MARGIN_NAMES if slack.has_margin(model) else {Place.WRONG: MARGIN_NAMES[Place.WRONG]}
    return (
        classes.tolist(),
        names,
        codes,
        slack.by_support(places, slack.support_among(model, rows)),
    )
