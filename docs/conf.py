"""The manual as a site: `make docs`. The reference pages are generated from the source."""

from pygments.lexers.special import TextLexer
from pygments.lexers.sql import PsqlRegexLexer

import pgmiss

project = "pgmiss"
release = pgmiss.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]

# Every link must resolve. Other libraries' names cannot, since the build uses no network.
nitpicky = True
nitpick_ignore_regex = [("py:.*", r"(?!pgmiss\.\w+(\.\w+)?$).*")]
myst_heading_anchors = 3
# `name` in a docstring is code, as it is in Markdown.
default_role = "code"
# Typographic dashes would turn --option into something that cannot be pasted.
smartquotes = False

autodoc_member_order = "bysource"
autodoc_typehints = "none"

html_theme = "furo"
html_title = f"pgmiss {release}"
html_show_copyright = False


def _link_to_front_page(app, name, source):
    """The README is outside this folder, and the front page includes it."""
    if name != "index":
        source[0] = source[0].replace("../README.md)", "index.md)")


def _escape_asterisks(app, context, lines):
    """Help is plain text, which sphinx-click reads as reStructuredText."""
    lines[:] = [line.replace("*", r"\*") for line in lines]


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.add_lexer("sql", PsqlRegexLexer)
    app.connect("source-read", _link_to_front_page)
    app.connect("sphinx-click-process-description", _escape_asterisks)
    app.connect("sphinx-click-process-options", _escape_asterisks)
