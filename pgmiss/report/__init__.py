"""One self-contained HTML page about a dataset."""

from importlib.resources import files

import jinja2

from pgmiss import __version__
from pgmiss.db.query import Cursor
from pgmiss.report import charts
from pgmiss.report.facts import Facts


def render(cursor: Cursor, name: str, subject: object = None) -> str:
    """`cursor` must be in a snapshot. Without a `subject`, none is named."""
    facts = Facts(cursor, name, subject)
    template = files(__name__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        facts=facts, about=facts.about, charts=charts.draw_all(facts), version=__version__
    )
