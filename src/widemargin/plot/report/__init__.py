"""One self-contained HTML page on a model and how it does on some data."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from widemargin import __version__
from widemargin.plot.report import columns, findings, pictures
from widemargin.recipe import TableModel, scores
from widemargin.tables import Data


def render_report(
    model: TableModel, data: Data, summary: dict[str, Any], model_name: str, data_name: str
) -> str:
    """The page, given the `summary` from `model.evaluate(data)`.

    It runs no script and loads nothing, and all users' text in it is escaped.
    """
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {
        "thousands": "{:,}".format,
        "score": lambda value, metric: scores.format_score(metric, value),
        "metric_name": scores.metric_name,
    }
    rows, is_seen = model.transform(data), summary["is_training_data"]
    trusted = model.held_out if is_seen and model.held_out else summary
    return environment.get_template("page.html").render(
        version=__version__,
        model_name=model_name,
        data_name=data_name,
        facts=model.describe(),
        summary=summary,
        trusted=trusted,
        is_seen=is_seen,
        metrics=scores.metrics_in(summary, model.metric),
        classes=findings.class_tables(trusted),
        margins=pictures.margins(model, data, rows),
        unusual=findings.most_unusual(model, data),
        tuning=pictures.tuning(model),
        importance=columns.ranking(model, data, rows),
    )
