"""The manual as a site: `make docs`. The reference pages are generated from the source."""

from pygments.lexers.special import TextLexer
from pygments.lexers.sql import PsqlRegexLexer

import pgmiss
from pgmiss.settings import SCOPES
from pgmiss.settings.definition import KINDS

project = "pgmiss"
release = pgmiss.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]

# Every link must resolve. Other libraries' names cannot, since the build uses no network.
nitpicky = True
nitpick_ignore_regex = [("py:.*", r"(?!pgmiss\.\w+(\.\w+)?$).*")]
myst_heading_anchors = 3
myst_enable_extensions = ["deflist"]
# `name` in a docstring is code, as it is in Markdown.
default_role = "code"
# Typographic dashes would turn --option into something that cannot be pasted.
smartquotes = False

autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
python_use_unqualified_type_names = True

html_theme = "furo"
html_title = f"pgmiss {release}"
html_show_copyright = False


def _entry(setting):
    """One setting, as an item of a definition list."""
    names = f"`{setting.name}`"
    # `variables` is a mapping of mappings, which the command line takes only in a file.
    names += "" if setting.name == "variables" else f", `{setting.flag}`"
    facts = {
        "Takes": ", ".join(f"`{each}`" for each in setting.choices) or setting.form.described,
        "Default": setting.default,
        "Only for": setting.kinds != KINDS and " and ".join(setting.kinds),
        "In SQL": setting.sql_name != setting.name and f"`{setting.sql_name}`",
        "A change invalidates": ", ".join(setting.invalidates),
        "Saved with the settings": not setting.remembered and "no",
    }
    listed = " ".join(f"**{label}:** {fact}." for label, fact in facts.items() if fact)
    return f"{names}\n: {setting.help}\n\n  {listed}\n"


def _list_settings(app, name, source):
    for scope, settings in SCOPES.items() if name == "reference/settings" else ():
        before, after = source[0].split(f"<!-- settings: {scope} -->")
        source[0] = before + "\n".join(map(_entry, settings.values())) + after


def _link_to_front_page(app, name, source):
    """The README is outside this folder, and the front page includes it."""
    if name != "index":
        source[0] = source[0].replace("../README.md)", "index.md)")


def _escape_asterisks(app, context, lines):
    """Help is plain text, which sphinx-click reads as reStructuredText."""
    lines[:] = [line.replace("*", r"\*") for line in lines]


def _show_examples_as_code(app, context, lines):
    """sphinx-click marks each line of a help's unwrapped paragraph with a bar."""
    for at in reversed(range(len(lines))):
        if lines[at].startswith("| "):
            first = not lines[at - 1].startswith("| ")
            lines[at : at + 1] = [".. code:: sh", ""] * first + [f"   {lines[at][2:]}"]


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.add_lexer("sql", PsqlRegexLexer)
    app.connect("source-read", _list_settings)
    app.connect("source-read", _link_to_front_page)
    app.connect("sphinx-click-process-description", _show_examples_as_code)
    app.connect("sphinx-click-process-options", _escape_asterisks)
