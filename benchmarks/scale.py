"""Large fits: n_centers beside scikit-learn, millions of rows, and a Dask cluster.

Run `python -m benchmarks.scale --help`. Each measurement has a fresh process of its own.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import click
import numpy as np
import psutil
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import widemargin
from benchmarks.data import load
from benchmarks.results import record
from benchmarks.ridge import peak_megabytes
from benchmarks.timing import seconds_of

CENTERS = 1000
# The data, whether its columns are left raw, and C or, for regression, alpha.
PUBLIC = [
    ("ijcnn1", True, {"C": 32}),
    ("codrna", False, {"C": 10}),
    ("kin40k", False, {"alpha": 0.1}),
]
GENERATED = [("made-binary", False, {"C": 1}), ("made-regression", False, {"alpha": 0.1})]
CHUNK_ROWS = 20_000
MODELS = {
    "SVC": lambda: widemargin.SVC(n_centers=CENTERS),
    "SVR": lambda: widemargin.SVR(n_centers=CENTERS),
    "OneClassSVM": lambda: widemargin.OneClassSVM(nu=0.1, n_centers=CENTERS),
    "KernelRidge": lambda: widemargin.KernelRidge(kernel="rbf", n_centers=CENTERS),
    "exact": widemargin.SVC,
    "LinearSVC": widemargin.LinearSVC,
}


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident_megabytes():
    return psutil.Process().memory_info().rss / 2**20


def made_rows(chunk, n_features):
    return np.random.default_rng(chunk).normal(size=(CHUNK_ROWS, n_features))


def made_targets(X, name):
    """A curved function of five columns, with noise that is derived from a sixth."""
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + X[:, 3] + (X[:, 4] ** 2 - 1) / 2
    y = y + 0.3 * np.sin(1e4 * X[:, 5])
    return y if name in ("SVR", "KernelRidge") else y > 0


@click.group()
def main():
    """Measure n_centers and Dask."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)


def _beside_peer(name, raw, params, folder, is_ours, repeats):
    is_regression = "alpha" in params
    case = SimpleNamespace(data=name, raw=raw, classes=None, rows=None, is_regression=is_regression)
    X, y, X_test, y_test = load(case, folder)
    gamma = 1 / (X.shape[1] * X.var())
    if is_ours:
        kind = widemargin.KernelRidge if is_regression else widemargin.SVC
        model = kind(kernel="rbf", gamma=gamma, n_centers=CENTERS, **params).fit(X, y)
    else:
        features = Nystroem(gamma=gamma, n_components=CENTERS, random_state=0)
        model = make_pipeline(features, (Ridge if is_regression else LinearSVC)(**params))
    times = [seconds_of(model.fit, X, y)]
    while len(times) < repeats and sum(times) < 10:
        times.append(seconds_of(model.fit, X, y))
    assert not is_ours or model.certificate_.converged
    return min(times), model.score(X_test, y_test)


@main.command()
@click.option("--data", "folder", type=click.Path(exists=True), help="The public data sets.")
@click.option("--repeats", default=5, show_default=True)
def centers(folder, repeats):
    """Beside Nystroem followed by LinearSVC or Ridge."""
    click.echo("| data | seconds | score | peer's seconds | peer's score | ratio |")
    for name, raw, params in PUBLIC if folder else GENERATED:
        (ours, score), (theirs, peer_score) = (
            apart(_beside_peer, name, raw, params, folder, is_ours, repeats)
            for is_ours in (True, False)
        )
        record("scale centers", name, ours, "scikit-learn", theirs)
        click.echo(
            f"| {name} {params} | {ours:.3g} | {score:.4f} | {theirs:.3g} | {peer_score:.4f} "
            f"| {theirs / ours:.1f}× |"
        )


def _many_rows(name, n_rows):
    X = np.empty((n_rows, 20))
    for chunk, first in enumerate(range(0, n_rows, CHUNK_ROWS), start=1):
        X[first : first + CHUNK_ROWS] = made_rows(chunk, 20)[: n_rows - first]
    y, X_test = made_targets(X, name), made_rows(0, 20)
    model, before = MODELS[name](), resident_megabytes()
    model.fit(X[:12_000], y[:12_000])  # compiles
    seconds = seconds_of(model.fit, X, y)
    assert model.certificate_.converged
    score = model.score(X_test, made_targets(X_test, name)) if hasattr(model, "score") else np.nan
    return seconds, peak_megabytes() - before, np.max(model.n_iter_), score


@main.command()
@click.option("--model", "names", multiple=True, default=["SVC"], type=click.Choice(list(MODELS)))
@click.option("--rows", "sizes", multiple=True, default=[500_000, 5_000_000], show_default=True)
def rows(names, sizes):
    """Time, and memory beyond the input, on generated rows of 20 features."""
    click.echo("| model | rows | seconds | MB | passes | score |")
    for name in names:
        for n_rows in sizes:
            seconds, megabytes, passes, score = apart(_many_rows, name, n_rows)
            cost = f"{seconds:.1f} | {megabytes:,.0f} | {passes}"
            click.echo(f"| {name} | {n_rows:,} | {cost} | {score:.4f} |")


def local_cluster(n_workers):
    """Of one-thread processes, on the loopback address alone. The tests use it too."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=50,
    )


def _dask_rows(n_rows, n_features):
    import dask.array as da

    def make(block_id):
        return made_rows(block_id[0], n_features)

    chunks = (CHUNK_ROWS,) * -(-n_rows // CHUNK_ROWS), (n_features,)
    return da.map_blocks(make, chunks=chunks, meta=np.empty((0, 0)))[:n_rows].persist()


def _on_workers(name, n_workers, n_rows, n_features):
    with local_cluster(n_workers) as cluster, cluster.get_client():
        X = _dask_rows(n_rows, n_features)
        y = made_targets(X, name).compute()
        model = MODELS[name]().set_params(n_jobs=1)
        model.fit(X[:12_000], y[:12_000])  # compiles, here and on the workers
        before = resident_megabytes()
        seconds = seconds_of(model.fit, X, y)
        assert model.certificate_.converged
        vectors = getattr(model, "support_vectors_", np.empty(0))
        megabytes = peak_megabytes() - before, vectors.nbytes / 2**20, X.nbytes / 2**20
        return seconds, megabytes, model.certificate_.dual


@main.command()
@click.option("--model", "name", default="exact", type=click.Choice(list(MODELS)))
@click.option("--rows", "n_rows", default=110_000, show_default=True)
@click.option("--features", default=200, show_default=True)
@click.option("--workers", "counts", multiple=True, default=[1, 2], show_default=True)
def workers(name, n_rows, features, counts):
    """One fit on clusters of one-thread worker processes.

    The growth of the driver's peak memory includes the scheduler, and the model's support vectors.
    """
    click.echo(
        "| workers | seconds | speed-up | driver's growth, MB | support vectors, MB | X, MB "
        "| dual objective |"
    )
    first = None
    for count in counts:
        seconds, megabytes, dual = apart(_on_workers, name, count, n_rows, features)
        first, sizes = first or seconds, " | ".join(f"{each:,.0f}" for each in megabytes)
        click.echo(f"| {count} | {seconds:.1f} | {first / seconds:.2f}× | {sizes} | {dual:.7g} |")


def _round_trips(n_workers, n_features):
    from widemargin.rows.cluster import ClusterShards

    with local_cluster(n_workers) as cluster, cluster.get_client() as client:
        shards = ClusterShards(_dask_rows(CHUNK_ROWS, n_features), client, np.float32)
        tile = np.arange(0, CHUNK_ROWS, CHUNK_ROWS // 640)
        changed = shards[tile]

        def exchange():
            shards.exchange(np.shares_memory, shards.blocks, changed)
            return shards[tile]

        return np.median([seconds_of(exchange) for _ in range(15)])


@main.command("round")
@click.option("--features", default=100, show_default=True)
def round_cost(features):
    """The messages of an exact fit's round, without its arithmetic."""
    click.echo("| workers | ms |")
    for count in (1, 2, 4, 8):
        click.echo(f"| {count} | {1e3 * apart(_round_trips, count, features):.1f} |")


if __name__ == "__main__":
    main()
