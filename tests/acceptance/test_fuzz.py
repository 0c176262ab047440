"""Seeded mutations of valid input. Each must be read, or refused with one of our own errors."""

import json
import random
import re

import psycopg
import pytest

import pgmiss
from pgmiss.ingest.formats.redcap import branching
from pgmiss.ingest.parsing import units
from pgmiss.ingest.readings import Target
from tests.support import exports
from tests.support.data import KEYS
from tests.support.environment import LONG

PIECES = [
    *"\"',;\t\n\r\\/.:-+()[]{}<>=%&|*^$ \0\ufeffé",
    "1e999",
    "9" * 30,
    "NaN",
    "null",
    "-1",
    "0",
    "2024-02-30",
    "13/13/13",
]
PIECES += [
    "24:00",
    "and",
    "or",
    "not",
    "\\ud800",
    "\\u0000",
    "[]",
    "{}",
    "true",
    "0000-01-01",
    "9999-12-31",
    "+99:99",
]


def mutated(text, rng):
    parts = re.findall(r"\w+|\W", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(parts))
        parts[at : at + rng.randint(0, 1)] = rng.choice(
            [[""], [rng.choice(PIECES)], [rng.choice(parts)], [parts[at] * 2]]
        )
    return "".join(parts)


def mutations(text, quick):
    rng = random.Random(text)
    return (mutated(text, rng) for _ in range(quick * (40 if LONG else 1)))


TABLE = 'id;day;x;kind\n1;13/01/2024 9:05 PM;1.234,5;"a;b"\n1;14/01/2024 10:00;<3;b\n2;15/01/2024 0:00;NA;\n'
FEED = "id,day,end_time,variable,value,unit\n1,2024-01-13 09:00,2024-01-13 10:00,x,1.5,kg\n1,2024-01-14 09:00,,x,2,lb\n"
ANSWERS = [
    {"linkId": "1", "answer": [{"valueCoding": {"code": "a", "display": "A"}}]},
    {"linkId": "2", "answer": [exports.quantity(2, "m")]},
]
RESPONSE = {
    "resourceType": "QuestionnaireResponse",
    "subject": {"reference": "Patient/1"},
    "authored": "2024-01-01",
    "item": ANSWERS,
}
DICTIONARY = exports.DICTIONARY.format("[base_arm_1][sex] = '0'")
FILES = {
    "table.csv": (TABLE, KEYS | {"censored": "limit"}),
    "skipping.csv": (TABLE, KEYS | {"skip_bad_rows": True, "repeats": "last"}),
    "feed.csv": (FEED, KEYS | {"kind": "readings", "level": ["*"], "timezone": "Europe/Oslo"}),
    "clock.csv": ("id,day,question,answer\n1,23:10,a,1\n1,23:20,b,x\n", KEYS | {"kind": "surveys"}),
    "rows.jsonl": ('{"id": 1, "day": "2024-01-01", "a": {"b": 1.5}, "c": [1]}\n{"id": 2, "day": "2024-01-02", "d": "x"}', KEYS | {"skip_bad_rows": True}),
    "fhir.json": (exports.bundle(exports.observation("a", "29463-7", exports.quantity(70, "kg"))), {"level": ["*"], "skip_bad_rows": True}),
    "answers.ndjson": (json.dumps(RESPONSE), {}),
    "export.xml": (f"<HealthData>{exports.record('StepCount', 9, 'count', '01 08:00')}{exports.record('SleepAnalysis', 'Asleep', '', '01 01:00', '01 02:00')}</HealthData>", {"timezone": "UTC"}),
    "redcap.csv": (exports.EVENTS, {"events": exports.DAYS}),
    "dictionary.csv": (DICTIONARY, {"events": exports.DAYS}),
    "settings.toml": ('kind = "visits"\nsubject = "id"\ntime = "day"\nmax_gap = "3 days"\ncensored = "limit"\n[variables.x]\nlower = 1.5\nmissing_codes = [-1]\n', {}),
}  # fmt: skip


@pytest.mark.parametrize("name", FILES)
def test_mutated_files_are_read_or_refused(db, csv, name):
    text, options = FILES[name]
    faults = {}
    for content in [text, *mutations(text, 15)]:
        file = changed = csv(content, name)
        if name in ("redcap.csv", "dictionary.csv"):
            file = changed if name == "redcap.csv" else csv(exports.EVENTS)
            options["dictionary"] = changed if name == "dictionary.csv" else csv(DICTIONARY)
        elif name == "settings.toml":
            file, options["settings"] = csv(TABLE), changed
        try:
            preview = db.dry_run("d", file, **options)
            assert content != text or not preview.problems
        except pgmiss.InputError:
            assert content != text
        except Exception as error:
            faults[repr(error)[:120]] = content
    assert faults == {}


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (
            "set_variable('d', 'x', skip_if => %s)",
            """not (kind in ('a', 'b') or "y" between -1.5 and 2) and [y] is not null""",
        ),
        ("schedule('d', 'train', %s)", "*/15 1-5,7 1,15 jan-jun mon-fri"),
        ("representative(array[1, 2, 3], %s)", "trimmed_mean:0.2"),
        ("set_dataset('d', step => %s)", "1 day 2 hours"),
        ("set_dataset('d', timezone => %s)", "Europe/Oslo"),
    ],
)
def test_mutated_sql_arguments_are_accepted_or_refused(db, sql, csv, call, text):
    db.load(
        "d", csv("id,day,x,y,kind\n1,2024-01-01 10:00,,1,a\n1,2024-01-03 10:00,2,3,b\n"), **KEYS
    )
    faults = {}
    for content in [text, *mutations(text, 25)]:
        try:
            sql(f"select pgmiss.{call}", content.replace("\0", ""))
        except psycopg.Error as error:
            if content == text or not (error.sqlstate or "").startswith("PM"):
                faults[str(error)[:120]] = content
        assert len(sql("table pgmiss.d_cells")) >= 6
    assert faults == {}


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (branching.parse, "([a] = '1' or [b(2)] <> \"\") and 3 < [first_arm_1][c]"),
        (lambda text: units.parse(units.from_ucum(text)), "10*3/uL"),
        (units.parse, "mL/(min*kg^2)"),
        (Target.parse, "steps@watch:count"),
    ],
)
def test_mutated_branching_logic_units_and_mappings_are_parsed_or_refused(parse, text):
    parse(text)
    refused = 0
    for content in mutations(text, 300):
        try:
            parse(content)
        except (pgmiss.InputError, branching.UnsupportedError):
            refused += 1
    assert refused
