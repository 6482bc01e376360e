"""Seeded data, and a way to treat the five kernel models alike."""

import numpy as np

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM

MODELS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def clusters(n_rows, n_features=4, n_classes=2, spacing=1.5, seed=0):
    """Overlapping Gaussian classes of equal size, in random order."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % n_classes
    centres = rng.normal(size=(n_classes, n_features))
    centres *= spacing / np.linalg.norm(centres, axis=1, keepdims=True)
    centres[1] = -centres[0]
    return rng.normal(size=(n_rows, n_features)) + centres[y], y


def wave(n_rows, n_features=3, noise=0.2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] / 2 + noise * rng.normal(size=n_rows)


def scores(model, X):
    """The model's real-valued output."""
    return getattr(model, "decision_function", model.predict)(X)
