"""widemargin report"""

import click

from widemargin.cli.common import (
    Command,
    echo_json,
    json_option,
    printable,
    progress,
    refuse_misnaming,
    refuse_overwriting,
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
@click.option(
    "-o", "--output", default="report.html", show_default=True, metavar="FILE", help="The page."
)
@target_option
@loader_options
@reader_options
@json_option
def report(
    loader: Loader, data: str, output: str, target: str | None, reader: Reader, as_json: bool
) -> None:
    """Write one self-contained web page on how a model does on DATA."""
    refuse_overwriting(output, loader.model_path, data)
    refuse_misnaming(output, "a web page", ".html", ".htm")
    with progress() as announce:
        announce("Reading")
        from widemargin.plot.report import render_report
        from widemargin.runtime.files import atomic_write

        model = loader.load(target)
        whole = reader.read(data, **model.read_options(with_target=True))
        (rows,) = with_usable_target([whole], model, target)
        announce("Scoring and drawing")
        names = [click.format_filename(path, shorten=True) for path in (loader.model_path, data)]
        summary = model.evaluate(rows)
        page = render_report(model, rows, summary, *names)
    with atomic_write(output) as file:
        file.write(page)
    if as_json:
        return echo_json({**summary, "output": output})
    click.echo(f"Wrote {printable(output)}", err=True)
