"""Small fits that between them reach every compiled function, with each type that it takes."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin import SVC, SVCCV, SVR, KernelRidge, LinearSVC, LinearSVR, NuSVC, Perceptron
from widemargin.runtime.arrays import aligned
from widemargin.tables import read_data


def rehearse(announce: Callable[[str], object] = str) -> None:
    """Compile everything now, into Numba's cache on disk."""
    if not getattr(aligned, "stats").cache_path:  # noqa: B009
        raise ValueError("No folder for compiled code is writable. Set NUMBA_CACHE_DIR to one.")
    with tempfile.TemporaryDirectory() as folder:
        announce("Compiling the readers")
        for text in ("1 qid:1 1:0.5\n", 'size,name\n0.5,"a, b"\n1.5,c\n'):
            (path := Path(folder, "rows")).write_text(text)
            read_data(path)
    with warnings.catch_warnings(
        action="ignore"
    ):  # whether these fits converge is beside the point
        for model, X, y in _fits():
            announce(f"Compiling {type(model).__name__}")
            model.fit(X, y).predict(X)
            model.predict(X[:1])


def _fits() -> list[tuple[Any, Any, Any]]:
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(1500, 6))
    pixels = rng.integers(256, size=(1500, 400)).astype(float)
    sparse = sp.random_array((1500, 3000), density=0.01, rng=rng, format="csr")
    wide, square = rng.normal(size=(4000, 300)), dense[:300] @ dense[:300].T
    tall = rng.normal(size=(30_000, 2))
    amounts = dense[:, 0] + rng.normal(size=1500)
    two, three = amounts > 0, np.digitize(amounts, [-0.5, 0.5])
    fits = [
        (SVC(tol=1e-14), dense[:150], two[:150]),
        (SVC(kernel="precomputed"), square, two[:300]),
        (SVC(kernel="precomputed"), square.astype(np.float32), two[:300]),
        (LinearSVC(), sparse[:, :200].toarray(), two),
        (LinearSVC(), sp.vstack([sparse[:, :200]] * 8), np.tile(two, 8)),
        (LinearSVR(), np.asfortranarray(dense), amounts),
        (SVCCV(), dense[:600], two[:600]),
        (SVCCV(Cs=[1, 2]), wide[:600], two[:600]),
        (SVC(), pixels, two),
        (Perceptron(max_iter=8), dense, two),
        (SVR(n_centers=20), tall, tall[:, 0] + rng.normal(size=len(tall))),
        (SVC(tol=1e-9, C=10, cache_size=30), wide, wide[:, 0] > 0),
        (KernelRidge(kernel="rbf", cache_size=20), wide, wide[:, 0]),
        (KernelRidge(kernel="rbf"), wide[:600], wide[:600, 0]),
    ]
    for few in (150, 600):
        fits += [
            (SVC(), dense[:few], three[:few]),
            (SVC(probability=True), dense[:few], three[:few]),
            (NuSVC(), dense[:few], two[:few]),
        ]
    for X in (dense, sparse):
        fits += [
            (SVC(probability=True), X, two),
            (SVC(kernel="linear"), X, two),
            (SVC(n_centers=50), X, two),
            (SVR(), X, amounts),
            (KernelRidge(), X, amounts),
            (LinearSVC(), X, two),
            (LinearSVC(penalty="l1"), X, two),
            (LinearSVC(C=100, multi_class="crammer_singer"), X, three),
            (LinearSVR(), X, amounts),
            (Perceptron(max_iter=2), X, two),
            (Perceptron(kernel="rbf", max_iter=2), X, two),
        ]
    return fits
