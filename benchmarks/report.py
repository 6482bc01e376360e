"""python -m benchmarks.report: rewrite the manual's table and chart from the file of results."""

import re
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
TITLES = {
    "svc": "SVC fit",
    "large": "SVC fit, 60,000 images",
    "predict": "SVC predict",
    "family": "Regression, ν, one-class and text fits",
    "family-predict": "Their predictions",
    "unseen": "Other sets, costs and kernels",
    "awkward": "Awkward shapes",
    "svc, avx2": "SVC fit, AVX2 alone",
    "svc, one-core": "SVC fit, one core",
    "linear-svc": "SVC fit, linear kernel",
    "linear": "LinearSVC fit",
    "ridge": "KernelRidge fit",
    "tune": "SVCCV search",
    "tune-regression": "SVRCV and KernelRidgeCV searches",
    "scale centers": "Fits with 1,000 centres",
    "small": "Iris, digits and one row",
    "bundled": "Every model, on scikit-learn's small sets",
    "workflows": "Loops of small fits",
    "width 100": "Every model and input, 100 rows",
    "width 10000": "The same, 10,000 rows",
    "width 100000": "The same, 100,000 rows",
    "width files": "Saving and loading",
    "reading": "Reading data files",
    "startup": "A whole script, on digits",
    "commands": "Whole commands",
    "commands libsvm": "Whole commands, beside LIBSVM's",
}


def groups():
    results = pd.read_csv(DOCS / "benchmarks.csv")
    results["ratio"] = results.peer_seconds / results.seconds
    by_name = dict(list(results.groupby("group")))
    return {name: by_name[name] for name in sorted(by_name, key=list(TITLES).index)}


def _times(ratio, is_bound):
    digits = 3 if ratio < 0.1 else 2 if ratio < 1.5 else 1
    return f"{'over ' if is_bound else ''}{ratio:.{digits}f}×"


def table():
    lines = ["| task | group | cases | geometric mean | worst case |", "|---|---|--:|--:|---|"]
    for name, own in groups().items():
        mean = _times(statistics.geometric_mean(own.ratio), own.peer_gave_up.any())
        worst = own.loc[own.ratio.idxmin()]
        lines.append(
            f"| {TITLES[name]} | `{name}` | {len(own)} | **{mean}** "
            f"| {_times(worst.ratio, worst.peer_gave_up)}, {worst.case} |"
        )
    return "\n".join(lines) + "\n"


def chart():
    shown = groups()
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, own in enumerate(shown.values()):
        for gave_up, marker, label in (False, "o", "a case"), (True, ">", "peer stopped early"):
            ratios = own.ratio[own.peer_gave_up == gave_up]
            style = {"color": "#0072b2", "alpha": 0.5, "linewidths": 0, "marker": marker}
            axes.scatter(ratios, np.full(len(ratios), place), 24, label=label, **style)
        mean = statistics.geometric_mean(own.ratio)
        axes.scatter(mean, place, 150, "#d55e00", marker="|", label="geometric mean")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Times faster than the fastest peer", ylim=(len(shown), -1))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(shown)), [TITLES[name] for name in shown])
    axes.grid(color="0.9")
    axes.set_axisbelow(True)
    handles = axes.get_legend_handles_labels()[0][:3]
    figure.legend(handles=handles, loc="outside upper right", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    page = DOCS / "benchmarks.md"
    page.write_text(re.sub(r"(?m)(^\|.*\n)+", lambda _: table(), page.read_text("utf-8")), "utf-8")
    chart().savefig(DOCS / "figures" / "speed.png", dpi=110)
