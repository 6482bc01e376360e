"""widemargin inspect"""

import click

from widemargin.cli.common import Command, echo_json, json_option
from widemargin.cli.reading import load_table_model, model_argument


@click.command(cls=Command)
@model_argument
@json_option
def inspect(model_path: str, as_json: bool) -> None:
    """Show a model's columns, parameters, held-out scores and certificate."""
    from widemargin.cli.display import show_model

    (echo_json if as_json else show_model)(load_table_model(model_path).describe())
