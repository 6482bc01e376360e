"""widemargin predict"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from widemargin.cli.common import (
    Command,
    echo_json,
    json_option,
    note_unseen,
    progress,
    refuse_misnaming,
    refuse_overwriting,
    strict,
)
from widemargin.cli.reading import (
    Loader,
    Reader,
    loader_options,
    model_argument,
    reader_options,
)

if TYPE_CHECKING:
    from widemargin.recipe import TableModel
    from widemargin.tables import Data


@click.command(cls=Command)
@model_argument
@click.argument("data")
@click.option("-o", "--output", metavar="OUT.csv", default="-", help="[default: standard output]")
@click.option("--probabilities", is_flag=True, help="Add each class's probability.")
@click.option(
    "--include", multiple=True, metavar="COLUMN", help="Copy it to the output. Repeatable."
)
@loader_options
@reader_options
@json_option
def predict(
    loader: Loader,
    data: str,
    output: str,
    probabilities: bool,
    include: tuple[str, ...],
    reader: Reader,
    as_json: bool,
) -> None:
    """Write a prediction for each row of DATA, in order, as CSV.

    DATA may be larger than memory. Its columns are matched by name.
    """
    if output != "-":
        refuse_overwriting(output, data, loader.model_path)
        refuse_misnaming(output, "CSV", ".csv")
    from widemargin.tables import write_csv

    model = loader.load()
    n_rows = 0

    def frames(announce: Any) -> Iterator[Any]:
        nonlocal n_rows
        unseen: Counter[str] = Counter()
        for part in reader.stream(data, keep_empty_rows=True, **model.read_options()):
            yield _frame(model, part, probabilities, include)
            n_rows += len(part)
            unseen += model.count_unseen(part)
            announce(f"Predicted {n_rows:,} rows")
        note_unseen({name: count / n_rows for name, count in unseen.items()})

    if output == "-":  # where a spinner would garble the rows
        return _echo_records(frames(str)) if as_json else write_csv(frames(str), output)
    with progress() as announce:
        write_csv(frames(announce), output)
    if as_json:
        echo_json({"n_rows": n_rows, "output": output})
    else:
        click.echo(f"Wrote {n_rows:,} rows to {output}.", err=True)


def _frame(model: "TableModel", data: "Data", probabilities: bool, include: Iterable[str]) -> Any:
    import pandas as pd

    from widemargin.recipe.columns import require_columns
    from widemargin.tables import Table

    columns: dict[str, Any] = model.predictions(data, probabilities)
    if model.task == "outliers":
        columns = {"outlier": columns["prediction"].astype(int), "score": columns["score"]}
    if probabilities and model.classes is not None:
        names = [f"probability_{label}" for label in model.classes.tolist()]
        columns |= dict(zip(names, columns.pop("probabilities").T, strict=True))
    if not isinstance(data, Table):
        if include:
            raise ValueError("LIBSVM text has no named columns to --include.")
        return pd.DataFrame(columns)
    require_columns(include, data.frame.columns)
    if clashes := [name for name in include if name in columns]:
        raise ValueError(f"Cannot --include {clashes[0]!r}: the output has a column of that name.")
    return pd.DataFrame(
        {name: data.text(name, "verbatim").to_numpy() for name in include} | columns
    )


def _echo_records(frames: Iterable[Any]) -> None:
    """One JSON array, written as the rows come."""
    opening = "["
    for frame in frames:
        if records := strict(frame.to_dict("records")):
            click.echo(opening + json.dumps(records, allow_nan=False)[1:-1], nl=False)
            opening = ",\n"
    click.echo("[]" if opening == "[" else "]")
