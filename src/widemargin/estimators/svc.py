"""Support vector classification."""

import decimal
import math
from typing import Any, ClassVar

import numpy as np

from widemargin import checks
from widemargin.estimators.centers import N_CENTERS
from widemargin.estimators.classifier import KernelClassifier
from widemargin.estimators.common import store_parameters
from widemargin.estimators.labels import Labels
from widemargin.estimators.machine import NU
from widemargin.estimators.pairs import Pair
from widemargin.gram.base import Gram
from widemargin.solvers.dual import problems
from widemargin.solvers.dual.solve import Solution
from widemargin.solvers.outcome import Stop


class SVC(KernelClassifier):
    """C-support vector classification, solved exactly, with a certificate.

    Minimises ½‖w‖² + C Σξᵢ subject to yᵢ(wᵀφ(xᵢ) + b) ≥ 1 − ξᵢ, for each pair of classes.

    Parameters
    ----------
    C : float, default=1.0
        The cost of slack. `float("inf")` asks for a hard margin, and raises a ValueError if the
        classes cannot be separated.
    kernel : str, Kernel or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "precomputed", a value from
        `widemargin.kernels`, or a function from two sets of rows to their kernel matrix.
    degree : int, default=3
        Of the "poly" kernel.
    gamma : "scale", "auto" or float, default="scale"
        Of a kernel given by name. "scale" is 1 / (n_features × X.var()), "auto" 1 / n_features.
    coef0 : float, default=0.0
        Of the "poly" and "sigmoid" kernels.
    shrinking : bool, default=True
        Whether to set aside rows that are unlikely to move. It changes speed, not the optimum.
    probability : bool, default=False
        Whether to calibrate `predict_proba` on held-out folds. `predict` then follows it.
    tol : float, default=1e-3
        The largest KKT violation allowed. The relative duality gap is also brought under 10 × tol.
    cache_size : "auto" or float, default="auto"
        Memory for kernel rows, in MB. "auto" is a share of what is free. It changes no result.
    class_weight : dict or "balanced", default=None
        Multiplies the weights of each class's rows.
    verbose : bool, default=False
        Whether to show progress, on standard error.
    max_iter : int, default=-1
        The most steps for each pair of classes, or -1 for no limit.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Whether `decision_function` has a column for each class or each pair.
    break_ties : bool, default=False
        Whether `predict` breaks tied votes by confidence, rather than by the order of classes.
    random_state : int, RandomState or None, default=None
        Seeds the calibration folds. Nothing else is random.
    n_jobs : int or None, default=None
        The number of threads. None is all cores not already in use, and negative numbers count
        as in joblib. It changes no result.
    time_limit : float or None, default=None
        Seconds after which the search stops, with a usable model and a ConvergenceWarning.
    warm_start : bool, default=False
        Whether to start from the last fit, matching rows by position. It changes speed, not the
        optimum.
    device : str or torch.device, default="cpu"
        Where kernel values are computed. "cuda", or any `torch.device`, needs PyTorch.
    n_centers : int or None, default=None
        If set, the fit is the optimum in the span of this many rows, in time linear in the rows.
        The centres stand in for the support vectors, `dual_coef_` has a row for each pair of
        classes, `max_iter` counts passes over the rows, and the relative duality gap is brought
        under tol / 10.

    Attributes
    ----------
    certificate_ : Certificate
        How close the fit is to the optimum.
    classes_, class_weight_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in X, by class.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    n_support_ : ndarray of shape (n_classes,)
    dual_coef_ : ndarray or sparse matrix of shape (n_classes − 1, n_SV)
        yᵢαᵢ, laid out as in scikit-learn.
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features)
        For the linear kernel only.
    intercept_, n_iter_ : ndarray of shape (n_pairs,)
    margin_ : float
        1/‖w‖, for two classes only.
    slack_ : ndarray of shape (n_samples,)
        ξ of each training row, for two classes only.
    probA_, probB_ : ndarray of shape (n_pairs,)
        Platt's parameters, or empty without `probability`.
    fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Notes
    -----
    b is the mean over the free support vectors, or the middle of its feasible range if there are
    none. A fit that a limit cuts short keeps the last point of its search or, if that is worse,
    the fit to a subsample that it began with. Beyond `time_limit`, each problem still gets its
    starting gradient, one round and its certificate, and an easy one of up to 700 rows is solved
    whole. Beside the cache, a fit holds a float32 copy of X, and for each thread a tile of a few
    MB, or up to 400 MB on the hardest problems. In calibration a weighted row is held out whole,
    while copies of a row are dealt singly.

    Far from the origin, a polynomial kernel's values can be too large for float64 to tell the rows
    apart. The fit then moves to the feature map, and its certificate is that of w, which
    `dual_coef_` has too few digits to rebuild. That needs rows × features × the smaller of the two
    to be under 2e9; beyond it, the fit warns. Likewise, under the linear kernel `coef_` is the
    solver's own w, and more exact than `dual_coef_ @ support_vectors_`. Centring X avoids all this.

    Examples
    --------
    >>> from widemargin import SVC
    >>> model = SVC(kernel="linear", C=float("inf")).fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> model.support_.tolist(), round(model.margin_, 9), model.certificate_.converged
    ([1, 2], 1.0, True)
    """

    _rules: ClassVar = {**KernelClassifier._rules, "C": checks.COST, "n_centers": N_CENTERS}

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        device: Any = "cpu",
        n_centers: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    C: float

    @property
    def _cost(self) -> float:
        return float(self.C)

    @property
    def _soft_nu(self) -> float | None:
        return None if math.inf == self.C else 0.0

    def _pose(self, pair: Pair, gram: Gram) -> problems.Problem:
        if math.inf == self.C:
            return problems.hard_margin(pair.rows, pair.signs, gram)
        return problems.soft_margin(pair.rows, pair.signs, self._cost * pair.weights)

    def _margin_of(self, pair: Pair, solution: Solution) -> float:
        is_beyond_float64 = (
            solution.stop == Stop.PRECISION and solution.certificate.primal == math.inf
        )
        if solution.stop == Stop.CEILING or is_beyond_float64:
            raise ValueError(
                f"Classes {pair.labels[0]} and {pair.labels[1]} are not separable with this "
                "kernel: their convex hulls in feature space touch or nearly touch, so they cannot "
                "be separated by a hard margin (C=inf). Use a finite C, or scale the columns "
                "if their units differ widely."
            )
        return 1.0


class NuSVC(KernelClassifier):
    """ν-support vector classification, solved exactly, with a certificate.

    Its other parameters and its attributes are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. At most this share of the weight lies inside the margin, and at least this share
        belongs to support vectors. A ν above twice the smaller class's share of a pair's weight is
        refused. So is one whose w is under 1e-6 of the data's radius or, under the linear kernel
        on columns whose ranges differ over 1,000-fold, of the narrowest.
    """

    _rules: ClassVar = {**KernelClassifier._rules, "nu": NU}
    _cost = 1.0

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        device: Any = "cpu",
    ) -> None:
        store_parameters(self, locals())

    nu: float

    @property
    def _soft_nu(self) -> float:
        return float(self.nu)

    def _check_labels(self, labels: Labels) -> None:
        totals = np.bincount(labels.codes + 1, labels.weights)[1:]
        limit = 2 * totals.min() / (totals.min() + totals.max())
        if self.nu > limit * (1 + 1e-13):
            shown = (
                decimal.Context(6, decimal.ROUND_DOWN)
                .create_decimal(repr(float(limit)))
                .normalize()
            )
            raise ValueError(
                f"The specified nu is infeasible: nu={self.nu}, but the largest that classes "
                f"{labels.classes[totals.argmin()]} and {labels.classes[totals.argmax()]} allow "
                f"is {shown}, twice the smaller one's share of their weight. Lower nu, or use "
                "class_weight='balanced'."
            )

    def _pose(self, pair: Pair, gram: Gram) -> problems.Problem:
        return problems.nu_margin(pair.rows, pair.n_positive, pair.weights, float(self.nu), gram)

    def _margin_of(self, pair: Pair, solution: Solution) -> float:
        margin = abs(problems.half_spread(solution.offsets))  # negative if the kernel is indefinite
        if solution.stop in (Stop.MAX_ITER, Stop.TIME_LIMIT) and not margin > 0:
            return 1.0  # cut short before it found a margin; any scale predicts the same
        if solution.stop == Stop.CEILING or not margin > 0:
            raise ValueError(
                f"nu={self.nu} is too small for classes {pair.labels[0]} and {pair.labels[1]}: "
                "they overlap so much that the optimum is the trivial w = 0. Raise nu, or use a "
                "more flexible kernel."
            )
        return margin
