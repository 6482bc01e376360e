"""python -m benchmarks.automatic --data DIR: SVCCV() beside SVCCV on LIBSVM's classic grid."""

import warnings

import click
import numpy as np

from benchmarks.cases import Case
from benchmarks.data import load
from benchmarks.timing import seconds_of
from widemargin import SVCCV

_STANDARDISED = ("spam", "pendigits", "shuttle", "codrna", "covtype20k", "letter")
_AS_PUBLISHED = ("phishing", "usps", "ijcnn1", "w8a", "a9a", "fashion", "sms", "news20")
_CLASSIC = {"Cs": 2.0 ** np.arange(-5, 16, 2), "gammas": 2.0 ** np.arange(-15, 4, 2)}
_MOST_ROWS = 5000


@click.command()
@click.option("--data", required=True, type=click.Path(exists=True, file_okay=False))
def main(data):
    """Print each set's seconds and test accuracy under both searches."""
    warnings.simplefilter("ignore")  # shuttle has classes with fewer rows than folds
    click.echo("| set | automatic (s) | accuracy | grid (s) | accuracy |\n" + "|---" * 5 + "|")
    lines = []
    for name in (*_STANDARDISED, *_AS_PUBLISHED):
        X, y, X_test, y_test = load(Case("", name, name, "SVC", {}, name in _AS_PUBLISHED), data)
        if name == "fashion":  # into the range that the classic grid is meant for
            X, X_test = X / 255, X_test / 255
        rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
        X, y, line = X[rows], y[rows], []
        SVCCV(Cs=[1000], gammas=[0.01]).fit(X[:1500], y[:1500])  # loads the compiled code
        for search in SVCCV(), SVCCV(**_CLASSIC):
            line += [seconds_of(search.fit, X, y), 100 * search.score(X_test, y_test)]
        lines.append(line)
        click.echo(f"| {name} | " + " | ".join(f"{value:.2f}" for value in line) + " |")
    click.echo("| mean | " + " | ".join(f"{value:.2f}" for value in np.mean(lines, 0)) + " |")


if __name__ == "__main__":
    main()
