"""The options that say how to read a data file and a model, and reading them by those."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import reduce, wraps
from typing import TYPE_CHECKING, Any

import click

from widemargin.cli.common import day_first_option, device_option, jobs_option, note

if TYPE_CHECKING:
    from widemargin.recipe import TableModel
    from widemargin.tables import Data

_OPTIONS = [
    click.option("--encoding", metavar="NAME", help="Of a text file, such as cp1252."),
    click.option("--delimiter", metavar="CHARACTER", help="Between the cells of a row."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether a row names the columns."),
    click.option("--sheet", metavar="NAME", help="Of a workbook."),
    click.option(
        "--text", multiple=True, metavar="COLUMN", help="Read as text, though it looks numeric."
    ),
]


@dataclass(frozen=True)
class Reader:
    """Whatever is None is detected. What the reader noticed goes to standard error."""

    encoding: str | None
    delimiter: str | None
    decimal: str | None
    header: bool | None
    sheet: str | None
    text: tuple[str, ...]

    def read(self, path: str, **options: Any) -> "Data":
        """`options` are those of `read_data`, such as a model's `read_options`."""
        from widemargin.tables import read_data

        return self._checked(read_data(path, **self.options(**options)))

    def stream(self, path: str, **options: Any) -> Iterator["Data"]:
        from widemargin.tables import iter_data

        return map(self._checked, iter_data(path, **self.options(**options)))

    def options(self, **options: Any) -> dict[str, Any]:
        """These, with the user's own."""
        own = {name: value for name, value in vars(self).items() if name != "text"}
        kinds = dict.fromkeys(self.text, "text") | options.get("kinds", {})
        return own | options | {"kinds": kinds or None}

    def _checked(self, data: "Data") -> "Data":
        from widemargin.recipe.columns import require_columns

        if self.text and not hasattr(data, "frame"):
            raise ValueError("LIBSVM text has no named columns to read as --text.")
        require_columns(self.text, getattr(data, "kinds", ()))
        for remark in data.notes:
            note(remark)
        return data


def with_usable_target(
    pieces: Iterable["Data"], model: "TableModel", target: str | None
) -> Iterator["Data"]:
    """The pieces of a file to score on. A `target` that the user named must be of use."""
    from widemargin.recipe.source import refuse_named_target
    from widemargin.recipe.targets import Target

    marks: set[str] = set()
    for data in pieces:
        refuse_named_target(data, target)
        if target is not None and model.task == "outliers" and model.preprocessor is not None:
            cells, spellings = Target.of(data, target).spellings()
            marks.update(spellings[: cells.max() + 1])
            if len(marks) > 2:
                raise ValueError(f"--target {target!r} needs two values, to mark the outliers.")
        yield data


@dataclass(frozen=True)
class Loader:
    """A model's file, and how to run it."""

    model_path: str
    device: str
    n_jobs: int | None
    day_first: bool | None

    def load(self, target: str | None = None) -> "TableModel":
        model = load_table_model(self.model_path)
        model.target = target or model.target
        if self.day_first is not None:
            for habits in model.source.get("dates", {}).values():
                habits["day_first"] = self.day_first
        model.run_on(self.device, self.n_jobs)
        return model


def load_table_model(path: str) -> "TableModel":
    """The model in a file that `train` wrote, or an estimator saved from Python, dressed as one."""
    from widemargin.recipe import TableModel
    from widemargin.storage import load

    return TableModel.around(load(path))


def _bundled(kind: Any, name: str, options: list[Any]) -> Callable[[Any], Any]:
    """Adds the options to a command, and passes them to it as one dataclass of this kind."""

    def decorate(command: Callable[..., None]) -> Any:
        @wraps(command)
        def with_bundle(**arguments: Any) -> None:
            bundle = kind(*(arguments.pop(each.name) for each in fields(kind)))
            command(**arguments, **{name: bundle})

        return reduce(lambda inner, option: option(inner), reversed(options), with_bundle)

    return decorate


reader_options = _bundled(Reader, "reader", _OPTIONS)
loader_options = _bundled(Loader, "loader", [device_option, jobs_option, day_first_option])
model_argument = click.argument("model_path", metavar="MODEL")
target_option = click.option(
    "--target", metavar="COLUMN", help="The true values.  [default: as in training]"
)
