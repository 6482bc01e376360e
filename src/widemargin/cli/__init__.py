"""The command line. Commands import the library when they run, so that --help is quick."""

import click

from widemargin import __version__
from widemargin.cli.demo import demo


@click.group(commands=[demo])
@click.version_option(__version__, prog_name="widemargin")
def main() -> None:
    """Fast, certified support vector machines."""
