"""widemargin demo"""

import time

import click


@click.command()
def demo() -> None:
    """Train on handwritten digits, and show the accuracy, time and certificate."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from widemargin import SVC

    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    click.echo(f"Training SVC(C=10) on {len(y_train):,} handwritten digits of 8 x 8 pixels.")
    click.echo("The first run after installing also compiles the solver, for a few seconds.\n")
    model = SVC(C=10).fit(X_train, y_train)
    start = time.perf_counter()
    model.fit(X_train, y_train)
    seconds = time.perf_counter() - start

    proof = model.certificate_
    click.echo(f"accuracy         {model.score(X_test, y_test):.2%} on {len(y_test)} unseen digits")
    click.echo(f"fit time         {seconds * 1000:.0f} ms, once compiled")
    click.echo(f"support vectors  {len(model.support_)}")
    click.echo(f"certificate      {'converged' if proof.converged else 'not converged'}")
    click.echo(f"  KKT violation  {proof.kkt_violation:.2g} (tol {model.tol:g})")
    click.echo(f"  primal         {proof.primal:.6f}")
    click.echo(f"  dual           {proof.dual:.6f}")
    click.echo(f"  duality gap    {proof.duality_gap:.2g}")
