"""One self-contained HTML page about a dataset."""

from importlib.resources import files

import jinja2

from pgmiss import __version__
from pgmiss.db.query import Cursor
from pgmiss.report import charts
from pgmiss.report.data import ReportData


def render(cursor: Cursor, name: str, subject: object = None) -> str:
    """The page. `cursor` must be in a snapshot. No subject is named but `subject`."""
    data = ReportData(cursor, name, subject)
    template = files(__name__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        data=data, dataset=data.dataset, charts=charts.draw_all(data), version=__version__
    )
