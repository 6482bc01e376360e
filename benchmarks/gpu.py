"""python -m benchmarks.gpu [--data DIR] [--device NAME] [--scale SHARE] [--part NAME]..."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import click
import joblib
import numpy as np
import torch
from sklearn.datasets import make_classification

from benchmarks.cases import Case
from benchmarks.data import Data, load
from benchmarks.pretend_gpu import traffic
from benchmarks.timing import run_times
from widemargin import SVC
from widemargin.gram.devices import find_device

_ROOT = Path(__file__).parents[1]
_THREADS = 1, 2, 4, 8, 16
_PATIENCE = 5  # seconds; nothing is run again after taking this long in all
_AGREEMENT = 0.05  # of the margin, between two fits that each stop at tol=1e-3
_PREDICTED_ROWS, _GEMM_SIDE = 100_000, 16_384


def best_of(work, repeats=3):
    return min(run_times(work, repeats, _PATIENCE))


def _made(n_rows, n_features, n_classes):
    X, y = make_classification(
        n_rows + n_rows // 10, n_features, n_informative=12, n_classes=n_classes, random_state=0
    )
    return Data(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


@cache
def problems(folder, scale):
    """The name, data and C of a wide problem and of a tall one."""
    wide, tall = round(60_000 * scale), round(500_000 * scale)
    if folder:
        case = Case("gpu", "fashion", "fashion", "SVC", {}, raw=True, rows=wide)
        first = f"Fashion-MNIST, {wide:,} rows", load(case, folder), 10
    else:
        first = f"generated, {wide:,} × 784", _made(wide, 784, 10), 10
    return first, (f"generated, {tall:,} × 50", _made(tall, 50, 2), 1)


def timed_fit(data, **params):
    """The model and its seconds, after a small fit has loaded the compiled code."""
    model = SVC(decision_function_shape="ovo", **params).fit(data.X[:4000], data.y[:4000])
    seconds = best_of(lambda: model.fit(data.X, data.y))
    if not model.certificate_.converged:
        raise click.ClickException(f"{model} did not converge: {model.certificate_}")
    return model, seconds


def run_tests(*_):
    files = sorted(_ROOT.glob("tests/test_device*.py"))
    if subprocess.run([sys.executable, "-m", "pytest", *files], cwd=_ROOT, check=False).returncode:
        raise click.ClickException("The tests failed, so nothing was timed.")


def time_fits(cases, device, _):
    click.echo(
        "| fit | device, s | CPU path, s | ratio | accuracy of each |\n|---|---|---|---|---|"
    )
    for name, data, C in cases:
        ours, seconds = timed_fit(data, C=C, device=device)
        host, baseline = timed_fit(data, C=C)
        apart = np.abs(ours.decision_function(data.X_test) - host.decision_function(data.X_test))
        if apart.max() > _AGREEMENT:
            raise click.ClickException(f"{name}: decision values differ by {apart.max():.3g}.")
        scores = ", ".join(f"{each.score(data.X_test, data.y_test):.4f}" for each in (ours, host))
        ratio = baseline / seconds
        click.echo(f"| {name} | {seconds:.3g} | {baseline:.3g} | {ratio:.2f}× | {scores} |")


def gemm_rate(device, width, side):
    """Multiply-adds a second, in true float32."""
    rows, out = torch.rand(side, width, device=device), torch.empty(side, side, device=device)

    def multiply():
        for _ in range(10):
            torch.mm(rows, rows.T, out=out)
        out[0, 0].item()  # waits for the device

    return 10 * side * side * width / best_of(multiply, repeats=5)


def time_prediction(cases, device, scale):
    name, data, C = cases[0]
    model = SVC(C=C, device=device).fit(data.X, data.y)
    rows = np.resize(data.X_test, (round(_PREDICTED_ROWS * scale), data.X.shape[1]))
    peak = gemm_rate(device, rows.shape[1], round(_GEMM_SIDE * scale**0.5))
    click.echo(
        f"{name}: {len(model.support_):,} support vectors. GEMM: {peak / 5e8:,.0f} GFLOP/s\n"
    )
    click.echo(f"| predict {len(rows):,} rows | s | share of the GEMM rate |\n|---|---|---|")
    for kind, X in ("array", rows), ("tensor on the device", torch.from_numpy(rows).to(device)):
        seconds = best_of(lambda X=X: model.predict(X), repeats=5)
        share = rows.size * len(model.support_) / seconds / peak
        click.echo(f"| {kind} | {seconds:.3g} | {share:.0%} |")


def time_threads(cases, *_):
    click.echo("| CPU path | threads | s | speed-up |\n|---|---|---|---|")
    counts = [count for count in _THREADS if count <= joblib.cpu_count()]
    for name, data, C in cases:
        times = [timed_fit(data, C=C, n_jobs=count)[1] for count in counts]
        for count, seconds in zip(counts, times, strict=True):
            click.echo(f"| {name} | {count} | {seconds:.3g} | {times[0] / seconds:.2f}× |")


def count_traffic(cases, *_):
    click.echo(
        "| fit | rounds | waits a round | MB fetched a round | MB sent a round, rows apart |"
    )
    click.echo("|---|---|---|---|---|")
    for name, data, C in cases:
        counts = traffic(SVC(C=C), data.X, data.y)
        totals = counts["waits"], counts["fetched"] / 1e6, (counts["sent"] - data.X.nbytes) / 1e6
        cells = " | ".join(f"{total / counts['tiles']:.2f}" for total in totals)
        click.echo(f"| {name} | {counts['tiles']} | {cells} |")


_PARTS = {
    "tests": run_tests,
    "fit": time_fits,
    "predict": time_prediction,
    "threads": time_threads,
    "traffic": count_traffic,
}


@click.command()
@click.option("--data", type=click.Path(exists=True), help="A folder that holds fashion.npz.")
@click.option("--device", default="cuda", show_default=True, help="cpu is PyTorch's CPU device.")
@click.option("--scale", type=click.FloatRange(0.01, 1), default=1.0, help="A share of the rows.")
@click.option(
    "--part",
    "parts",
    type=click.Choice(list(_PARTS)),
    multiple=True,
    default=list(_PARTS)[:-1],
    help="By default all but traffic, which needs no GPU.",
)
def main(data, device, scale, parts):
    """Run the device's tests, and time it beside the CPU path."""
    try:
        found = find_device("cpu:0" if device == "cpu" else device)
    except ValueError as error:
        raise click.ClickException(str(error)) from error
    name = torch.cuda.get_device_name(found) if found.type == "cuda" else f"the {found} device"
    click.echo(f"PyTorch {torch.__version__} on {name}, beside {joblib.cpu_count()} cores")
    for part in parts:
        click.echo()
        _PARTS[part](problems(data, scale), found, scale)


if __name__ == "__main__":
    main()
