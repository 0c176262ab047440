"""Runs the examples in the manual's Markdown, and compares what they print with what it shows.

docs/development.md explains the conventions to those who write a page.
"""

import difflib
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import click

import pgmiss
from pgmiss.cli import main

_EXAMPLE = re.compile(
    r"^(?P<notes>(?:<!-- [^\n]* -->\n)*)```(?P<language>[^\n]*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
_LANGUAGES = {"sh", "python", "sql"}
_NOTES = {"not run", "fails", "file", "varies", "check"}
_CONTINUES = re.compile(r"examples\s+continue\s+from\s+the\s+\[[^]]*]\(([^)#]+)")
_IMAGE = re.compile(r"!\[[^]]*]\(([^)]+)\)")
_DECIMAL = re.compile(r"(?<![\w.])(-?\d+\.\d+)(?!\.?\w)")
_TABLE_RULE = re.compile(r"[-+─]{3,}")


def same_output(shown, printed, varies=None):
    """Words and whole numbers must be equal. A decimal may be 2 off in its last digit, since CPUs
    round differently. The widths of columns are ignored, and so is what matches `varies`."""

    def pieces(text):
        lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
        text = _TABLE_RULE.sub("---", "\n".join(lines))
        return _DECIMAL.split(re.sub(varies, "*", text, flags=re.MULTILINE) if varies else text)

    def close(a, b):
        a, b = Decimal(a), Decimal(b)
        # A printed 0.30 may have lost its zero, so the longer of the two sets the precision.
        return abs(a - b) <= Decimal(2).scaleb(min(a.as_tuple().exponent, b.as_tuple().exponent))

    shown, printed = pieces(shown), pieces(printed)
    return shown[::2] == printed[::2] and all(map(close, shown[1::2], printed[1::2]))


def commands(script):
    """Each command of a shell script, as its text and its words. One may span several lines."""
    text = ""
    for line in script.replace("\\\n", "").splitlines(keepends=True):
        text += line
        try:
            words = shlex.split(text, comments=True)
        except ValueError:
            continue  # A quote is still open.
        if words:
            yield text, words
        text = ""
    assert not text, f"a quote is never closed in: {text}"


def parse_only(arguments, command=main):
    """Raises click's error if pgmiss would not take these arguments."""
    if isinstance(command, click.Group) and arguments:
        parse_only(arguments[1:], command.commands[arguments[0]])
    else:
        command.make_context(command.name, list(arguments))


def _pgmiss(arguments):
    """In this process, which saves each command a second of imports."""
    if arguments[0] == "psql":
        # The command itself would replace this process with psql.
        return pgmiss.connect().psql("--no-psqlrc", "--set=ON_ERROR_STOP=1", *arguments[1:])
    try:
        main(arguments, prog_name="pgmiss")
    except SystemExit as ended:
        return ended.code


@dataclass
class Example:
    """A block of code, the comments just above it, and the `text` block just below it."""

    match: re.Match

    @property
    def notes(self):
        found = dict(re.findall(r"<!-- ([^:\n]+?)(?:: (.*))? -->", self.match["notes"]))
        assert found.keys() <= _NOTES, f"unknown note in {self.match['notes']}"
        return found

    def run(self, names):
        """In the current folder, with Python's variables in `names`. Gives the exit status."""
        language, code, notes = self.match["language"], self.match["code"], self.notes
        if "file" in notes:
            Path(notes["file"]).write_text(code, "utf-8")
        elif "not run" in notes:
            for _, words in commands(code) if language == "sh" else ():
                if words[0] == "pgmiss":
                    parse_only(words[1:])
        elif language == "python":
            exec(code, names)
        elif language == "sql":
            Path("example.sql").write_text(code, "utf-8")
            return _pgmiss(["psql", "--file=example.sql"])
        elif language == "sh":
            for text, words in commands(code):
                ours = words[0] == "pgmiss"
                if status := _pgmiss(words[1:]) if ours else subprocess.call(text, shell=True):
                    return status
        else:
            assert self.match["shown"] is None, f"nothing can run {language}"
        return 0


class Page:
    def __init__(self, path):
        self.path, self.text = path, path.read_text("utf-8")
        self.examples = [Example(match) for match in _EXAMPLE.finditer(self.text)]
        self.has_code = any(each.match["language"] in _LANGUAGES for each in self.examples)
        found = _CONTINUES.search(self.text)
        self.continues = (path.parent / found[1]).resolve() if found else None

    def run(self, capfd, rewrite=False):
        """Runs the examples in order, and gives a diff for each whose output is out of date.
        With `rewrite`, it puts the new output and charts in the page instead."""
        names, outdated = {}, []
        for example in self.examples:
            match, notes = example.match, example.notes
            where = f"{self.path}:{self.text.count(chr(10), 0, match.start('code'))}"
            capfd.readouterr()
            status = example.run(names)
            printed, errors = capfd.readouterr()
            assert bool(status) == ("fails" in notes), f"{where}: {printed}{errors}"
            assert eval(notes.get("check", "True"), names), f"{where}: {notes['check']}\n{printed}"
            # Standard error has progress too, so it counts only after a failure.
            printed = _tidy(printed + errors if status else printed)
            shown = match["shown"]
            if shown is not None and not same_output(shown, printed, notes.get("varies")):
                outdated.append((where, match, printed))
        if rewrite:
            self._rewrite(outdated)
            return []
        return [
            "\n".join(difflib.unified_diff(match["shown"].split("\n"), printed.split("\n"), where))
            for where, match, printed in outdated
        ]

    def _rewrite(self, outdated):
        text = self.text
        for _, match, printed in reversed(outdated):
            text = text[: match.start("shown")] + printed + text[match.end("shown") :]
        self.path.write_text(text, "utf-8")
        for image in _IMAGE.findall(text):
            if Path(image).exists():
                shutil.copyfile(image, self.path.parent / image)


def _tidy(printed):
    return "\n".join(line.rstrip() for line in printed.splitlines()).strip("\n") + "\n"
