"""KernelRidge and Perceptron beside scikit-learn's, in time and in peak memory."""

import os
import sys

import click
import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from benchmarks.results import record

PEER_MODULES = {"KernelRidge": "sklearn.kernel_ridge", "Perceptron": "sklearn.linear_model"}
RESIDUAL = 1e-6
_ROWS_AT_ONCE = 1000


def peak_megabytes():
    """Of the whole process so far, with its imports and its data."""
    import resource  # Windows has none, and can still run the other groups

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def residual(model, X, y):
    """‖(K + αI)c − y‖ / ‖y‖ in float64, by scikit-learn's kernels. A perceptron has none."""
    if not hasattr(model, "dual_coef_"):
        return np.nan
    c = model.dual_coef_
    chunks = (X[start : start + _ROWS_AT_ONCE] for start in range(0, len(c), _ROWS_AT_ONCE))
    settings = {"metric": model.kernel, "gamma": model.gamma, "filter_params": True}
    fitted = np.concatenate([pairwise_kernels(chunk, X, **settings) @ c for chunk in chunks])
    return float(np.linalg.norm(fitted + model.alpha * c - y) / np.linalg.norm(y))


def measure(case, run, ours, with_peers):
    """Print the case's line, and return its ratio. `run` times a contestant."""
    own = run(ours)
    if own is None or not own.counts:
        raise click.ClickException(f"{case.name}: widemargin's answer failed its check: {own}")
    violation = "" if np.isnan(own.violation) else f"{own.violation:.1e}"
    line = f"| {case.name} | {_cost(own)} | {violation} | {own.score:.4f} | |"
    name, theirs = _peer(case, run, ours) if with_peers else (None, None)
    if theirs is None or not theirs.counts:
        click.echo(line)
        return None
    record(case.group, case.name, own.seconds, name, theirs.seconds)
    ratio = theirs.seconds / own.seconds
    click.echo(f"{line} {name} | {_cost(theirs)} | {theirs.score:.4f} | {ratio:.1f}× |")
    return ratio


def _cost(timing):
    return f"{timing.seconds:.3g} ({timing.megabytes:,.0f} MB)"


def _peer(case, run, ours):
    params = {"n_jobs": -1} if case.estimator == "Perceptron" else {}
    peer = ours._replace(name="scikit-learn", module=PEER_MODULES[case.estimator], params=params)
    if timing := run(peer):
        return peer.name, timing
    os.environ["OPENBLAS_CORETYPE"] = "Haswell"  # its AVX-512 Cholesky crashes on large matrices
    try:
        return f"{peer.name} on AVX2", run(peer)
    finally:
        del os.environ["OPENBLAS_CORETYPE"]
