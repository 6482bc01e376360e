"""What the commands share: errors, options and JSON."""

import atexit
import gc
import io
import json
import math
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from widemargin.runtime.garbage import collection_paused

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
jobs_option = click.option(
    "--jobs", "n_jobs", type=click.IntRange(min=1), metavar="N", help="Threads.  [default: all]"
)
device_option = click.option(
    "--device", default="cpu", metavar="cpu|cuda", help="A GPU needs PyTorch.  [default: cpu]"
)
day_first_option = click.option(
    "--day-first/--month-first", default=None, help="In dates such as 01/02/2024."
)
_PACKED = {".gz", ".bz2", ".xz"}
_ENDINGS = {".wm", ".csv", ".html", ".htm", ".tsv", ".json", ".parquet", ".zip", ".zst", ".pdf"}
_ENDINGS |= {".xlsx", ".xls", ".xlsb", ".ods", ".onnx", *_PACKED}


class Command(click.Command):
    """Reports bad input as one line on standard error, and likewise each warning."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            brief = click.ClickException(f"{_one_line(error.format_message())} See --help.")
            brief.exit_code = error.exit_code  # type: ignore[misc]
            raise brief from error

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta["started"] = time.monotonic()
        if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack the user's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            _load_library()
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: warn(str(message))
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except OSError as error:
            has_place = error.filename is not None and error.strerror
            message = f"{error.filename}: {error.strerror}." if has_place else str(error)
            raise click.ClickException(_one_line(message)) from error
        except MemoryError as error:
            raise click.ClickException(_one_line(f"Out of memory. {error}")) from error
        except (ValueError, ImportError) as error:
            raise click.ClickException(_one_line(str(error))) from error


def _load_library() -> None:
    """The process is ours, so the imports' objects can be kept from the collector for good."""
    if "sklearn" not in sys.modules:
        with collection_paused():
            import_module("widemargin.estimators.svc")
            gc.freeze()
        atexit.register(gc.freeze)


def seconds_running() -> float:
    return float(time.monotonic() - click.get_current_context().meta["started"])


def printable(text: object) -> str:
    """Users' text, with anything that a terminal would act on written as an escape."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def _one_line(message: str) -> str:
    return printable(" ".join(message.splitlines()).strip())


def warn(message: str) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


def echo_json(value: Any) -> None:
    click.echo(json.dumps(strict(value), indent=2, allow_nan=False))


def strict(value: Any) -> Any:
    """As JSON allows it: plain types, and null for NaN and infinity."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def refuse_overwriting(output: str | os.PathLike[str], *inputs: str | os.PathLike[str]) -> None:
    """Check, before any work, that `output` can be written and is none of the `inputs`."""
    path = Path(output)
    if not path.absolute().parent.is_dir():
        raise ValueError(f"{output}: there is no folder {path.parent} to write to.")
    if path.is_dir():
        raise ValueError(f"{output} is a folder. Name a file to write.")
    if path.is_file() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"{output} is an input of this command. Choose another output.")


def refuse_misnaming(output: str, content: str, *endings: str) -> None:
    """Refuse a name that promises another format, and may well be that of a file of the user's."""
    path = Path(output.lower())
    if path.suffix in _PACKED and ".csv" in endings:
        path = Path(path.stem)
    if output == "-" or path.suffix in _ENDINGS - set(endings):
        raise ValueError(
            f"Cannot write {content} to {output!r}. Use a name ending in {endings[0]}."
        )


def note(message: str) -> None:
    click.echo(f"Note: {printable(message)}", err=True)


def note_unseen(shares: dict[str, float]) -> None:
    for name, share in shares.items():
        note(
            f"in {100 * share:.3g}% of the rows, {name!r} has a value that the model does not know"
        )


@contextmanager
def progress() -> Iterator[Any]:
    """A function that shows its argument beside a spinner, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    with Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task("Starting")
        yield lambda step: display.update(task, description=step)
