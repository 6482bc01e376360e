"""LinearSVC's contest, in which an answer counts by its objective."""

import importlib.util

import click
import numpy as np

from benchmarks.contestant import OURS, Contestant

OUR_EXCESS, PEER_EXCESS = 1e-4, 1e-3  # over the best known objective
_TOLERANCES = (1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-5, 1e-6)
_LONGEST_PEER_RUN = 60


def _peer_ladders(case):
    """Each solver of each peer, as contestants with ever tighter tolerances."""
    solvers = []
    for dual in (True, False) if case.params["loss"] == "squared_hinge" else (True,):
        kind = "dual" if dual else "primal"
        if importlib.util.find_spec("liblinear"):
            for name, threaded in (("multi-core", True), ("one-core", False)):
                params = {"dual": dual, "threaded": threaded}
                solvers.append((f"{name} LIBLINEAR {kind}", "benchmarks.multicore", params))
        params = {"dual": dual, "max_iter": 10**8, "random_state": 0}
        solvers.append((f"scikit-learn {kind}", "sklearn.svm", params))
    for name, module, params in solvers:
        tolerances = _TOLERANCES if params["dual"] else _TOLERANCES[2:]
        yield [
            Contestant(f"{name}, tol {tol:g}", module, np.float64, {**params, "tol": tol}, 0)
            for tol in tolerances
        ]


def _fastest_peer(case, run, optimum):
    """A solver is timed at the loosest tolerance that counts."""
    best = None
    for ladder in _peer_ladders(case):
        last_objective = np.inf
        for peer in ladder:
            timing = run(peer, 1.5 * best[1].seconds + 2 if best else _LONGEST_PEER_RUN)
            if timing is None or (best and timing.seconds > best[1].seconds):
                break
            if timing.objective < optimum * (1 - OUR_EXCESS):
                raise click.ClickException(f"{case.name}: {peer.name} beat the certified optimum.")
            if timing.objective <= optimum * (1 + PEER_EXCESS):
                best = peer, timing
                break
            if timing.objective == last_objective and timing.seconds > 1:  # at its iteration limit
                break
            last_objective = timing.objective
    return best


def contest(case, run, with_peers):
    """Our timing, with its excess objective as the violation, and the fastest peer with its own.

    `run` times a contestant, given a limit in seconds.
    """
    ours, tight = run(OURS, None), run(OURS._replace(params={"tol": 1e-8}), None)
    optimum = min(ours.objective, tight.objective)
    excess = ours.objective / optimum - 1
    ours = ours._replace(violation=excess, counts=excess <= OUR_EXCESS)
    return ours, _fastest_peer(case, run, optimum) if with_peers else None
