"""widemargin evaluate"""

import click

from widemargin.cli.common import (
    Command,
    echo_json,
    json_option,
    note,
    note_unseen,
    progress,
)
from widemargin.cli.reading import (
    Loader,
    Reader,
    loader_options,
    model_argument,
    reader_options,
    target_option,
    with_usable_target,
)


@click.command(cls=Command)
@model_argument
@click.argument("data")
@target_option
@loader_options
@reader_options
@json_option
def evaluate(loader: Loader, data: str, target: str | None, reader: Reader, as_json: bool) -> None:
    """Score a model on DATA, which holds the true values.

    DATA may be larger than memory, since only its targets and predictions are kept.
    """
    with progress() as announce:
        announce("Scoring")
        from widemargin.cli.display import line, show_scores

        model = loader.load(target)
        pieces = reader.stream(data, **model.read_options(with_target=True))
        summary = model.evaluate(with_usable_target(pieces, model, target))
    note_unseen(summary["unseen"])
    if summary["is_training_data"]:
        note(
            f"{data} seems to hold the rows that the model was trained on, so these scores flatter "
            f"it{'; `widemargin inspect` shows those on unseen rows' if model.held_out else ''}"
        )
    if as_json:
        return echo_json(summary)
    skipped = summary["n_unlabelled"]
    left_out = f", leaving out {skipped:,} with no {model.target}" if skipped else ""
    line("rows", f"{summary['n_rows']:,}{left_out}")
    show_scores(summary, model.metric)
