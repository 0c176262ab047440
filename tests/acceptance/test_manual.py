"""The manual's examples run, and print what it shows. PGMISS_REWRITE_MANUAL=1 updates the pages."""

import doctest
import inspect
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import click
import pytest

import pgmiss
from tests.support.environment import ROOT
from tests.support.examples import Page, parse_only, same_output

REWRITE = bool(os.environ.get("PGMISS_REWRITE_MANUAL"))
PAGES = [Page(path) for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]]
FIRST_PAGES = [page for page in PAGES if page.has_code and not page.continues]


def public_api():
    """Each exported function and class, and each public method that pgmiss gives those."""
    for name in pgmiss.__all__:
        yield name, (exported := getattr(pgmiss, name))
        for part, member in vars(exported).items() if inspect.isclass(exported) else ():
            if inspect.isfunction(member) and not part.startswith("_"):
                yield f"{name}.{part}", member


@pytest.fixture
def reader(monkeypatch, new_database):
    """Gives a reader's shell: `reader(folder)` enters that folder, with a database of its own."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name, value in {"COLUMNS": "100", "MPLBACKEND": "agg", "PGTZ": "UTC"}.items():
        monkeypatch.setenv(name, value)

    def enter(folder, template="installed"):
        url = new_database(template)
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("PGMISS_DATABASE_URL", url)
        return urlsplit(url).path.lstrip("/")

    return enter


@pytest.mark.parametrize("first", FIRST_PAGES, ids=lambda page: page.path.stem)
def test_examples_print_what_the_page_shows(first, reader, tmp_path, capfd):
    """Each page that continues `first` gets a copy of its files and database."""
    database = reader(tmp_path / "first")
    outdated = first.run(capfd, REWRITE)
    for page in PAGES:
        if page.continues == first.path:
            reader(shutil.copytree(tmp_path / "first", tmp_path / page.path.stem), database)
            outdated += page.run(capfd, REWRITE)
    if outdated:
        pytest.fail("\n".join([*outdated, "If that is right, run with PGMISS_REWRITE_MANUAL=1."]))


def test_every_public_function_documents_its_parameters_and_has_an_example():
    """Each is under Parameters or, in a short docstring, named in backticks."""
    lacking = {}
    for name, public in public_api():
        text = inspect.cleandoc(public.__doc__ or "")
        listed = re.findall(r"^(\*{0,2}\w[\w, *]*?)(?: : .*)?\n    \S", text, re.MULTILINE)
        named = {"self", *re.findall(r"\w+", " ".join(listed + re.findall(r"`\w+`", text)))}
        # Users construct no other class themselves.
        called = inspect.isfunction(public) or public is pgmiss.Imputer
        parameters = inspect.signature(public).parameters.keys() if called else set()
        if missing := sorted(parameters - named) if text else ["a docstring"]:
            lacking[name] = missing
        elif called and ">>>" not in text:
            lacking[name] = ["an example"]
    assert lacking == {}


def test_docstring_examples_print_what_they_show(reader, tmp_path):
    """Each has `pgmiss`, a `db` of its own, the trained dataset `clinic` and public.visits."""
    template = reader(tmp_path / "first")
    db, visits = pgmiss.connect(), pgmiss.make_cohort(60, 6)
    db.load("clinic", visits, kind="visits", subject="patient", time="seen_on").train("linear")
    assert db.psql("-c", "create table public.visits as table pgmiss_data.clinic") == 0
    runner, failures = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    for name, public in public_api():
        if ">>>" in (text := inspect.cleandoc(public.__doc__ or "")):
            reader(tmp_path / name, template)
            db = pgmiss.connect()
            names = {"pgmiss": pgmiss, "db": db, "clinic": db.dataset("clinic")}
            example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
            runner.run(example, out=failures.append)
    assert runner.tries
    assert not failures, "".join(failures)


def test_no_page_is_left_out():
    assert {page.continues for page in PAGES} <= {None, *(page.path for page in FIRST_PAGES)}


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("mean  -2.41", "mean -2.43\n", True),
        ("mean 0.3", "mean 0.29", True),
        ("a | b\n--+--", "a  |  b\n---+---", True),
        ("took 1.2 s", "took 31.0 s", True),
        ("mean -2.41", "mean -2.44", False),
        ("mean 0.3", "mean 0.39", False),
        ("mean -0.41", "mean 0.41", False),
        ("1,600 rows", "1,601 rows", False),
        ("2024-03-04", "2024-03-05", False),
        ("release 0.3.0", "release 0.4.0", False),
        ("observed", "imputed", False),
        ("1.5\n2.5", "1.5", False),
    ],
)
def test_only_rounding_and_what_varies_may_differ(shown, printed, same):
    assert same_output(shown, printed, varies=r"took \S+") is same


def test_a_wrong_number_is_reported_and_can_be_rewritten(tmp_path, capfd):
    path = tmp_path / "page.md"
    path.write_text("Six.\n\n```python\nprint(2 * 3)\n```\n\n```text\n5\n```\n\nDone.\n")
    [diff] = Page(path).run(capfd)
    assert "-5\n+6" in diff
    Page(path).run(capfd, rewrite=True)
    assert path.read_text().endswith("```text\n6\n```\n\nDone.\n")


@pytest.mark.parametrize("note", ["check: 2 + 2 == 5", "fails"])
def test_rewriting_does_not_excuse_a_broken_claim(note, tmp_path, capfd):
    (path := tmp_path / "page.md").write_text(f"<!-- {note} -->\n```python\npass\n```\n")
    with pytest.raises(AssertionError, match=r"page\.md:2"):
        Page(path).run(capfd, rewrite=True)


def test_a_command_that_is_not_run_must_still_parse():
    with pytest.raises(click.NoSuchOption):
        parse_only(["schedule", "set", "clinic", "train", "0 2 * * *", "--time-zone", "UTC"])
